"""SECOND and CenterPoint for inference: their optimised copies, a user's changes, CUDA graphs."""

import copy
import functools
import math

import pytest
import torch
import torch.nn.functional as F
from sceneops.models import SECOND, CenterPoint
from torch import nn

from sceneops.export.optimize import optimize
from support import lidar
from support import voxelnet_oracle as oracle
from support.compare import assert_identical
from support.cuda import capture
from support.runner import slow
from support.running import saved_and_loaded
from support.tensors import dtype_name

pytestmark = pytest.mark.usefixtures("no_tf32", "no_grad")
either_model = pytest.mark.parametrize("cls", [SECOND, CenterPoint])
COLUMNS = {SECOND: 4, CenterPoint: 5}
MAX_POINTS, MAX_VOXELS = 2, 300
# Below the best few, the scores of random weights are so close that rounding reorders them.
OPTIONS = {SECOND: {}, CenterPoint: {"candidates": 20, "max_per_task": 4}}


@functools.cache
def shared_model(cls):
    limits = {"max_points": MAX_POINTS, "max_voxels": MAX_VOXELS}
    return lidar.seeded_voxel_model(cls, **limits, **OPTIONS[cls], **lidar.SMALL_VOXELS)


@functools.cache
def served_model(cls, dtype=torch.float32, device="cpu"):
    served = optimize(shared_model(cls), dtype).to(device)
    assert type(served).__name__.startswith("Served")
    return served


def assert_close(actual, expected, tolerance=1e-4):
    options = {"check_device": False, "check_dtype": tolerance == 1e-4}
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, **options)


def ragged_batch(cls):
    """One cloud has too many voxels, one has bad points, and one is empty."""
    clouds = [lidar.small_cloud(n, COLUMNS[cls]) for n in (800, 150, 0)]
    clouds[1][::3, -1] = math.inf
    return nn.utils.rnn.pad_sequence(clouds, batch_first=True, padding_value=math.nan)


@pytest.mark.parametrize(
    ("cls", "plain_maps"), [(SECOND, oracle.second_maps), (CenterPoint, oracle.centerpoint_maps)]
)
def test_the_copy_gives_the_oracles_maps(cls, plain_maps, device):
    points = lidar.small_cloud(800, COLUMNS[cls])
    voxels = oracle.voxel_grid(points, *lidar.SMALL_VOXELS.values(), MAX_POINTS, MAX_VOXELS)
    expected = plain_maps(oracle.Weights(shared_model(cls).state_dict()), *voxels)
    assert_close(served_model(cls, device=device).head_maps(points.to(device)), expected)


@either_model
def test_the_scripted_copy_gives_the_models_boxes(cls, device):
    saved = saved_and_loaded(torch.jit.script(served_model(cls))).to(device)
    batch = ragged_batch(cls)
    for points in (batch, batch[1, :100], batch[0, :0]):
        expected = shared_model(cls)(points)
        assert expected[3].min() > 0
        with torch.jit.optimized_execution(False):
            assert_close(saved(points.to(device)), expected)


def test_centerpoints_options_reach_the_copy(device):
    options = {"classes": ["a", ["b", "c", "d"]], "velocity": False, "min_radius": [2, 0.5]}
    model = lidar.seeded_voxel_model(CenterPoint, max_voxels=300, **options, **lidar.SMALL_VOXELS)
    model.score_threshold, model.max_per_task = 0.3, 3
    points = lidar.small_cloud(600, 5).view(2, 300, 5)
    assert_close(model._for_serving(torch.float32).to(device)(points.to(device)), model(points))


@pytest.mark.parametrize(("cls", "dtype"), [(SECOND, torch.bfloat16), (CenterPoint, torch.float16)])
def test_a_half_copy_takes_and_gives_float32(cls, dtype, device):
    model, served = shared_model(cls), served_model(cls, dtype, device)
    points, tolerance = ragged_batch(cls)[:2], 20 * torch.finfo(dtype).eps
    assert_close(served.head_maps(points.to(device)), model.head_maps(points), tolerance)
    (boxes, scores, _, _), expected = served(points.to(device)), model(points)
    assert boxes.dtype == scores.dtype == torch.float32
    assert_close(scores.amax(1), expected[1].amax(1), tolerance)


@slow
@either_model
def test_one_export_takes_any_batch_and_has_no_size_from_the_data(cls):
    served, batch = served_model(cls), ragged_batch(cls)
    sizes = [{0: torch.export.Dim("batch"), 1: torch.export.Dim("points")}]
    program = torch.export.export(served, (batch,), dynamic_shapes=sizes)
    assert len(program.range_constraints) == 2
    exported = program.module()
    for points in (batch[:1, :0], batch[:2, :200]):
        assert_identical(exported(points), served(points))


def hook_a_sparse_layer(model):
    return model.pts_middle_encoder.conv_input[1].register_forward_hook(lambda *call: 2 * call[-1])


def hook_the_voxels(model):
    return model.pts_voxel_encoder.register_forward_pre_hook(lambda _, inputs: inputs[0] / 2)


def hook_all_modules(_):
    return nn.modules.module.register_module_forward_hook(lambda *call: call[-1])


def change_a_branch(model):
    model.pts_bbox_head.task_heads[1].dim[0].activate = nn.Tanh()


def change_a_padding(model):
    model.pts_bbox_head.task_heads[0].rot[1].padding_mode = "reflect"


def add_a_branch(model):
    model.pts_bbox_head.task_heads[0].iou = nn.Conv2d(64, 1, 1)


def replace_a_method(model):
    model.head_maps = lambda points: CenterPoint.head_maps(model, points / 2)


def subclass(model):
    model.__class__ = type("Mine", (CenterPoint,), {})


@pytest.mark.parametrize(
    "change",
    [
        *(hook_a_sparse_layer, hook_the_voxels, hook_all_modules, change_a_branch),
        *(change_a_padding, add_a_branch, replace_a_method, subclass, nn.Module.double),
    ],
)
def test_a_changed_centerpoint_keeps_its_own_layers(change):
    with torch.device("meta"):
        model = CenterPoint(classes=["a", "b"])
    handle = change(model)
    try:
        assert model._for_serving(torch.float32) is model
    finally:
        if hasattr(handle, "remove"):
            handle.remove()


def test_a_hook_counts_in_the_copy_of_second():
    model, points = copy.deepcopy(shared_model(SECOND)), lidar.small_cloud(300)
    model.middle_encoder.register_forward_hook(lambda *call: 2 * call[-1])
    expected = model(points)
    assert not expected[1].allclose(shared_model(SECOND)(points)[1])
    assert_close(optimize(model)(points), expected)


@pytest.mark.cuda
@either_model
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=dtype_name)
def test_one_cuda_graph_holds_the_copy(cls, dtype):
    served, points = served_model(cls, dtype, "cuda"), ragged_batch(cls).cuda()
    graph, results = capture(served, points)
    for length in (800, 0, 90):
        clouds = lidar.small_cloud(3 * length, COLUMNS[cls]).view(3, length, COLUMNS[cls]).cuda()
        points.copy_(F.pad(clouds, (0, 0, 0, 800 - length), value=math.nan))
        graph.replay()
        assert_identical(results, served(clouds))
