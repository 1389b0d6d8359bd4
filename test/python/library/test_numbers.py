"""Numbers in every spelling under the compiler, and sizes as numbers in a trace or an export."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import sceneops
from library.table import VOXELS, boxes, images, reals
from library.wrappers import WRAPPERS, Function
from sceneops.compat import flownet2, mmcv, pytorch3d, torchvision
from support.compare import assert_identical
from support.running import saved_and_loaded

pytestmark = pytest.mark.usefixtures("fresh_compiler")
every_wrapper = pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)


def numpy_32(value):
    array = np.array(value)
    return array.astype({"f": np.float32, "i": np.int32, "b": bool}[array.dtype.kind])[()]


def builtin(value):
    if isinstance(value, list):
        return torch.Size(value) if isinstance(value[0], int) else tuple(map(int, value))
    return int(value) if value == int(value) else value


SPELLINGS = {
    "numpy_32": numpy_32,
    "numpy_scalars": lambda value: tree_map(lambda x: np.array(x)[()], value),
    "tensors": lambda value: tree_map(torch.tensor, value),
    "builtin": builtin,
}


def compiled(function, fullgraph=True, **options):
    return torch.compile(function, fullgraph=fullgraph, backend="eager", **options)


@every_wrapper
def test_a_whole_graph_takes_every_spelling(wrapper):
    def call_with_each(tensors, spellings):
        return [wrapper.function(*tensors, *numbers) for numbers in spellings]

    tensors = wrapper.make(9)
    spellings = [list(map(spell, wrapper.numbers)) for spell in SPELLINGS.values()]
    expected = wrapper.results(tensors)
    for function in (call_with_each, compiled(call_with_each)):
        for results in function(tensors, spellings):
            assert_identical([x for x in tree_leaves(results) if x is not None], expected)


def test_eager_mode_takes_numpy_vectors_and_tensors_of_no_dimensions():
    points = reals(9, 4)
    found = sceneops.voxelize(points, *map(np.array, VOXELS), np.int64(2), torch.tensor(5))
    assert_identical(found, sceneops.voxelize(points, *VOXELS, 2, 5))


class Suppressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.threshold = torch.tensor(0.0)

    def forward(self, boxes, scores, factor):
        return sceneops.nms(boxes, scores, self.threshold * factor)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_graph_follows_a_changed_number(dynamic):
    module, tensors = Suppressor(), (boxes(30), reals(30))
    fast = compiled(module, dynamic=dynamic)
    for threshold, factor in [(0.125, 1), (0.125, 1), (0.5, 1), (0.5, 0)]:
        module.threshold.fill_(threshold)
        expected = sceneops.nms(*tensors, threshold * factor)
        assert_identical([fast(*tensors, np.float32(factor))], [expected])


def test_numbers_written_inside_a_compiled_function():
    def run(points):
        size, extent = np.array([1.0, 1.0, 1.0]), torch.tensor([-2, -2, -2, 2, 2, 2])
        return sceneops.voxelize(points, size, extent, np.int64(2), torch.tensor(5))

    points = reals(9, 4)
    assert_identical(compiled(run)(points), sceneops.voxelize(points, *VOXELS, 2, 5))


@pytest.mark.parametrize(
    "threshold_of",
    [lambda x, _: x.abs().mean() / 4, lambda _, t: t.add_(0.25), lambda _, t: torch.rand(())],
    ids=["data", "in_place", "random"],
)
def test_a_number_that_the_graph_computes_is_never_frozen(threshold_of):
    def run(boxes, scores, threshold):
        return sceneops.nms(boxes, scores, threshold_of(scores, threshold))

    fast, rows = compiled(run, fullgraph=False), boxes(30)
    for seed in range(3):
        scores, kept = reals(30) / (1 + 3 * seed), []
        for function in (fast, run):
            torch.manual_seed(seed)
            kept.append([function(rows, scores, torch.tensor(0.0))])
        assert_identical(*kept)


def test_modules_built_from_numpy_values_compile_and_script():
    three, maps = np.int64(3), (images(2), images(2))
    for module, tensors in [
        (sceneops.SpatialCorrelationSampler(patch_size=np.array([3, 5])), maps),
        (flownet2.Correlation(three, np.int32(1), three), maps),
        (torchvision.RoIAlign(three, np.float32(0.5), three), WRAPPERS["roi_align"].make(3)),
        (sceneops.Voxelization(*map(np.float32, VOXELS), -1, np.array(-1)), (reals(9, 3),)),
    ]:
        for captured in (compiled(module), torch.jit.script(module)):
            assert_identical([captured(*tensors)], [module(*tensors)])


def with_scores(x):
    return torch.cat([x[:, :2], x[:, :2] + 1], 1), x[:, 3]


def as_map(x):
    return x[None, None]


def one_roi(x):
    return x.new_tensor([[0, 0, 0, 3, 30]])


def padded_nms(x):
    rows, scores = with_scores(x)
    return sceneops.nms_padded(rows[None], scores[None, :, None], 0.5, x.size(0))


def painted(x):
    coors = x.abs().long()
    return sceneops.scatter_pillars(x, coors, x.size(0), x.size(0) + 1, 2 * x.size(0))


# Functions of (N, 4) values. Export keeps the first group's numbers symbolic, as a trace does all.
SIZED = {
    "voxelize": lambda x: sceneops.voxelize(x, *VOXELS, x.size(0), max_voxels=x.size(0)),
    "voxelize_padded": lambda x: sceneops.voxelize_padded(x[None], *VOXELS, 2, x.size(0)),
    "scatter_pillars": painted,
    "knn": lambda x: sceneops.knn(x[None], x[None], x.size(0) - 1),
    "nms_padded": padded_nms,
    "roi_align": lambda x: sceneops.roi_align(as_map(x), one_roi(x), 1, x.size(0), 2, 2, True),
    "knn_points": lambda x: pytorch3d.knn_points(x[None], x[None], K=x.size(0), return_nn=True),
    "torchvision.roi_align": lambda x: torchvision.roi_align(as_map(x), one_roi(x), x.shape),
    "mmcv.RoIAlign": lambda x: mmcv.RoIAlign(x.size(0), pool_mode="max")(as_map(x), one_roi(x)),
    "mmcv.voxelization": lambda x: mmcv.voxelization(x, *VOXELS, 2, x.size(0)),
}
TRACED = SIZED | {
    "correlation": lambda x: sceneops.correlation(as_map(x), as_map(x), 1, (x.size(0), 1)),
    "cost_volume": lambda x: sceneops.cost_volume(as_map(x), as_map(x), x.size(0) // 4),
    "warp": lambda x: sceneops.warp(as_map(x), as_map(x).expand(1, 2, -1, -1), x.size(0) / 32),
    "voxel_size": lambda x: sceneops.voxelize_dynamic(x, [x.size(0) / 32, 1, 1], VOXELS[1]),
    "list_of_boxes": lambda x: torchvision.roi_align(as_map(x), [x.abs()], 2, 1, x.size(0)),
    "mmcv.Correlation": lambda x: mmcv.Correlation(1, x.size(0) // 4)(as_map(x), as_map(x)),
    "mmcv.nms": lambda x: mmcv.nms(*with_scores(x), 0.5, max_num=x.size(0) - 4),
    "mmcv.batched_nms": lambda x: mmcv.batched_nms(
        *with_scores(x), x[:, 2], {"iou_threshold": 0.5, "max_num": x.size(0) // 4}
    ),
}


def as_tuple(results):
    return (results,) if torch.is_tensor(results) else tuple(results)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("function", TRACED.values(), ids=TRACED)
def test_a_trace_keeps_sizes_that_serve_as_numbers_live(function, device):
    seen, unseen = reals(4, 4).to(device), reals(40, 4).to(device)
    traced = saved_and_loaded(torch.jit.trace(lambda x: as_tuple(function(x)), seen))
    assert_identical(traced(unseen), as_tuple(function(unseen)))


@pytest.mark.parametrize("function", SIZED.values(), ids=SIZED)
def test_an_export_keeps_sizes_that_serve_as_numbers_live(function):
    seen, unseen = reals(6, 4), reals(40, 4)
    shapes = (({0: torch.export.Dim.DYNAMIC},),)
    module = Function(lambda x: as_tuple(function(x)))
    program = torch.export.export(module, (seen,), dynamic_shapes=shapes)
    assert_identical(program.module()(unseen), module(unseen))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("max_voxels", lambda x: sceneops.Voxelization(*VOXELS, 2, x.size(0))(x)),
        ("max_displacement", lambda x: flownet2.Correlation(4, 1, x.size(0))(as_map(x), as_map(x))),
    ],
)
def test_a_trace_refuses_a_size_that_it_could_not_follow(name, function):
    with pytest.raises(TypeError, match=f"{name} must not be a tensor or a tensor's size"):
        torch.jit.trace(function, reals(4, 4))


def test_a_float_option_may_be_a_traced_size():
    def pooled(images, rois):
        return sceneops.roi_align(images, rois, images.size(0), 2, 2, 1, True)

    rois, images = torch.tensor([[0.0, 0, 0, 2, 2]]), torch.rand(2, 1, 8, 8)
    traced = torch.jit.trace(pooled, (images[:1], rois))
    for _ in range(3):  # TorchScript optimises after the first calls.
        assert traced(images, rois).equal(pooled(images, rois))
