"""Both of torch's exporters write standard operators, with which onnxruntime gives our results."""

import pytest
import torch
from torch.export import Dim

import sceneops
from library.wrappers import Function
from sceneops.compat import mmcv, torchvision

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def crowd(n):
    """With ties, an inverted box, and coordinates that a shift for each label would round."""
    corners = torch.rand(n, 2) * 20 + 1e5
    boxes = torch.cat([corners, corners + torch.rand(n, 2) * 30], 1)
    boxes[:1] = boxes[:1].roll(2, 1)
    return boxes, torch.randint(-9, 9, (n,)).float(), torch.randint(-2, 2, (n,)) * 1000


def regions(n):
    corners = torch.rand(n, 2) * 60 - 10
    rois = torch.cat([torch.randint(2, (n, 1)), corners, corners + torch.rand(n, 2) ** 3 * 60], 1)
    rois[:1, 0], rois[1:2, 2] = 5, torch.nan
    return torch.randn(2, 3, n + 8, 14), torch.randn(2, 3, n // 2 + 4, 7), rois


def frames(n):
    flow = torch.randn(2, 2, n + 3, n + 5) * 2
    flow[0, :, 0, 0], flow[0, 0, 1, 1], flow[1, :, 0, 0] = torch.nan, torch.inf, 0
    return torch.randn(2, 3, n + 3, n + 5), torch.randn(2, 3, n + 3, n + 5), flow


def attended(n):
    shapes = torch.tensor([[n + 2, 3], [2, 2]])
    locations = torch.rand(2, n + 2, 3, 2, 2, 2) * 1.4 - 0.2
    return torch.randn(2, 3 * n + 10, 3, 4), locations, torch.rand(2, n + 2, 3, 2, 2), shapes


def deformed(n):
    return torch.randn(2, 4, n + 3, 6), torch.randn(2, 36, n + 3, 3), torch.rand(2, 18, n + 3, 3)


FILTERS = torch.linspace(-1, 1, 108).view(6, 2, 3, 3)


def suppress(boxes, scores, labels):
    kept = torchvision.batched_nms(boxes, scores, labels, 0.3)
    return kept, boxes[kept], sceneops.nms(boxes, scores, 0.3), *mmcv.nms(boxes, scores, 0.5, 1)


def pool(fine, coarse, rois):
    return (
        torchvision.roi_align(fine, rois, (2, 3), 0.25),
        torchvision.roi_align(fine, [rois[2:, 1:], rois[3:, 1:]], 2, 0.25, 2, True),
        sceneops.multiscale_roi_align([fine, coarse], rois, [0.25, 0.125], 2, 2, 2, False, 16.0, 3),
    )


def match(first, second, flow):
    return (
        sceneops.cost_volume(first, second, 1, 2, negative_slope=0.1),
        sceneops.cost_volume(first, second, 0, normalize=False),
        sceneops.warp(first, flow, 0.5),
        sceneops.warp(second, flow, mask_threshold=0.0),
    )


def attend(value, locations, weights, shapes):
    pairs = [(locations.size(1), 3), (2, 2)]
    flat = locations.flatten(3, 4), weights.flatten(3)
    return (
        sceneops.deformable_attention(value, shapes, locations, weights),
        sceneops.deformable_attention(value, pairs, *flat, [3, 1], discrete=True),
    )


def deform(input, offset, mask):
    options = {"stride": (1, 2), "padding": 1}
    return (
        torchvision.deform_conv2d(input, offset, FILTERS, **options),
        torchvision.deform_conv2d(
            input, offset, FILTERS, FILTERS[:, 0, 0, 0], mask=mask, **options
        ),
    )


# The function, its inputs for a size, and each one's axes that vary.
CASES = {
    "nms": (suppress, crowd, [[0], [0], [0]]),
    "roi_align": (pool, regions, [[2], [2], [0]]),
    "flow": (match, frames, [[2, 3]] * 3),
    "attention": (attend, attended, [[1], [1], [1], []]),
    "deform_conv2d": (deform, deformed, [[2]] * 3),
}


def check_file(path, function, make, sizes):
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for inputs in map(make, sizes):
        feed = {x.name: each.numpy() for x, each in zip(session.get_inputs(), inputs, strict=True)}
        results = [torch.from_numpy(x) for x in session.run(None, feed)]
        torch.testing.assert_close(results, function(*inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dynamo", [True, False], ids=["export", "trace"])
@pytest.mark.parametrize("name", CASES)
def test_onnxruntime_agrees_at_other_sizes(name, dynamo, tmp_path):
    function, make, axes = CASES[name]
    names = [f"input{index}" for index in range(len(axes))]
    if dynamo:
        options = {"dynamic_shapes": (tuple(dict.fromkeys(x, Dim.DYNAMIC) for x in axes),)}
    else:
        named = [{axis: f"size{i}_{axis}" for axis in x} for i, x in enumerate(axes)]
        options = {"dynamic_axes": dict(zip(names, named, strict=True)), "opset_version": 19}
    path = tmp_path / "model.onnx"
    model = Function(function).eval()
    torch.onnx.export(model, make(9), path, input_names=names, dynamo=dynamo, **options)
    check_file(path, function, make, (9, 60, 0))


def test_old_opsets_serve_or_are_refused(tmp_path):
    def detect(features, rois):
        kept = torchvision.batched_nms(rois[2:, 1:], rois[2:, 1], rois[2:, 0], 0.3)
        return kept, torchvision.roi_align(features, rois, 2, 0.25)

    options = {"f": tmp_path / "model.onnx", "dynamo": False, "opset_version": 11}
    torch.onnx.export(Function(detect), regions(9)[::2], **options)
    check_file(options["f"], detect, lambda n: regions(n)[::2], [9])
    for name in ("roi_align", "deform_conv2d"):
        function, make, _ = CASES[name]
        with pytest.raises(ValueError, match=f"{name} needs opset"):
            torch.onnx.export(Function(function), make(9), **options)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_mmcvs_attention_layer_is_traced(tmp_path):
    class Layer(mmcv.MultiScaleDeformableAttention):
        def forward(self, query, references):
            shapes = torch.tensor([[2, 3], [1, 2]])
            return [super().forward(query, reference_points=references, spatial_shapes=shapes)]

    def make(_):
        return torch.randn(8, 2, 16), torch.rand(2, 8, 2, 2)

    layer = Layer(16, 2, 2, 2).eval().requires_grad_(False)
    torch.onnx.export(layer, make(0), tmp_path / "model.onnx", dynamo=False)
    check_file(tmp_path / "model.onnx", layer, make, [0])


@pytest.mark.parametrize("name", ["nms", "flow"])
def test_an_exported_program_is_decomposed(name, tmp_path):
    function, make, _ = CASES[name]
    program = torch.export.export(Function(function), make(9))
    program = program.run_decompositions(sceneops.onnx.decompositions())
    torch.onnx.export(program, f=tmp_path / "model.onnx")
    check_file(tmp_path / "model.onnx", function, make, [9])
