"""PointPillars for inference: its optimised copy, a user's changes, padding and CUDA graphs."""

import math

import pytest
import torch
import torch.nn.functional as F
from sceneops.models import PointPillars
from sceneops.models.pointpillars.serving import ServedAnchorDetector
from torch import nn

from sceneops.export.optimize import optimize
from sceneops.export.state import protecting
from support import lidar
from support.compare import assert_identical
from support.cuda import capture
from support.running import saved_and_loaded
from support.tensors import dtype_name

pytestmark = pytest.mark.usefixtures("no_tf32", "no_grad")
either_encoder = pytest.mark.parametrize("dynamic", [False, True], ids=["hard", "dynamic"])


def small_model(dynamic=False):
    return lidar.seeded_model(dynamic, max_points=4, max_pillars=300, **lidar.SMALL)


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_device=False)


@either_encoder
def test_the_scripted_copy_gives_the_models_maps_and_boxes(dynamic, device):
    model, points = small_model(dynamic), lidar.small_cloud(1400).view(2, 700, 4)
    served = optimize(model)
    assert isinstance(served, ServedAnchorDetector)
    saved = saved_and_loaded(torch.jit.script(served)).to(device)
    assert_close(saved.head_maps(points.to(device)), model.head_maps(points))
    assert_close(saved(points.to(device)), model(points))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=dtype_name)
def test_a_half_copy_takes_and_gives_float32(dtype, device):
    model, points = small_model(), lidar.small_cloud(700)
    served = optimize(model, dtype).to(device)
    tolerance = 20 * torch.finfo(dtype).eps
    assert_close(served.head_maps(points.to(device)), model.head_maps(points), tolerance)
    found, scores, _, _ = served(points.to(device))
    assert found.dtype == torch.float32
    assert_close(scores.amax(), model(points)[1].amax(), tolerance)


def test_one_export_takes_any_batch_and_any_number_of_points():
    served = optimize(small_model())
    sizes = [{0: torch.export.Dim("batch"), 1: torch.export.Dim("points")}]
    example = lidar.small_cloud(600).view(2, 300, 4)
    exported = torch.export.export(served, (example,), dynamic_shapes=sizes).module()
    for batch, n in [(1, 0), (1, 1), (3, 500)]:
        points = lidar.small_cloud(batch * n).view(batch, n, 4)
        assert_identical(exported(points), served(points))


@either_encoder
def test_rows_of_nan_change_no_bit(dynamic, device):
    model, points = small_model(dynamic).to(device), lidar.small_cloud(250).to(device)
    padded = F.pad(points, (0, 0, 0, 774), value=math.nan)
    for network in (model, optimize(model)):
        assert_identical(network(padded), network(points))


def double_the_features(model):
    model.voxel_encoder.pfn_layers[0].register_forward_hook(doubled)


def doubled(module, inputs: tuple[torch.Tensor], output):
    return 2 * output


def add_an_encoder_layer(model):
    model.voxel_encoder.pfn_layers.append(nn.Tanh())


class Wrapped(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, clouds):
        return self.encoder(clouds / 2)


def wrap_the_encoder(model):
    model.voxel_encoder = Wrapped(model.voxel_encoder).eval()


def change_an_activation(model):
    model.backbone.blocks[0][2] = nn.Tanh()


class Mirrored(PointPillars):
    @torch.jit.export
    def head_maps(self, points):
        canvas = self._canvas(points[None]).flip(3)
        return self.bbox_head(self.neck(self.backbone(canvas)))


def subclass(model):
    model.__class__ = Mirrored


@pytest.mark.parametrize(
    "change",
    [double_the_features, add_an_encoder_layer, wrap_the_encoder, change_an_activation, subclass],
)
def test_a_users_changes_count(change):
    model, points = small_model(), lidar.small_cloud(700)
    before = model(points)
    change(model)
    expected = model(points)
    assert not expected[1].allclose(before[1])
    assert bool(model._padded_inputs) == (change is change_an_activation)
    assert_close(torch.jit.script(optimize(model))(points), expected)


def test_a_hook_on_all_modules_counts():
    model, points = small_model(), lidar.small_cloud(700)
    layer = model.voxel_encoder.pfn_layers[0]

    def double_that_layer(module, inputs, output):
        return 2 * output if module is layer else None

    with nn.modules.module.register_module_forward_hook(double_that_layer):
        actual = model(points)
        assert model._for_serving(torch.float32) is model
    double_the_features(model)
    assert_identical(actual, model(points))


def test_the_exporters_own_hook_does_not_count():
    with protecting(small_model()):
        assert small_model().voxel_encoder.can_fold


@either_encoder
def test_a_norm_in_training_mode_learns_its_statistics(dynamic):
    model = small_model(dynamic)
    norm = next(x for x in model.modules() if isinstance(x, nn.BatchNorm1d)).train()
    model(lidar.small_cloud(100))
    assert norm.num_batches_tracked == 1


@pytest.mark.cuda
@either_encoder
@pytest.mark.parametrize("dtype", [None, torch.float16], ids=["eager", "served"])
def test_one_cuda_graph_holds_the_model(dynamic, dtype):
    model, points = small_model(dynamic).cuda(), lidar.small_cloud(700).cuda()
    model = model if dtype is None else optimize(model, dtype)
    with torch.enable_grad():
        graph, results = capture(model, points)
    for scale in (1, math.nan, 0.5):
        points.copy_(scale * lidar.small_cloud(700))
        graph.replay()
        assert_identical(results, model(points))
