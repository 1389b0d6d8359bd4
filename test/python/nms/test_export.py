"""Every way to capture a model that uses the operators, run again at sizes it has not seen."""

import pytest
import torch
from torch import nn

import sceneops
from nms import calls, samples
from support.compare import assert_all, assert_exact
from support.running import saved_and_loaded


class Selector(nn.Module):
    """All five operators, two of them on sizes that another one's result decides."""

    def forward(self, boxes, rotated, scores, idxs, image_boxes, image_scores):
        kept = sceneops.nms(boxes, scores, 0.7)
        by_label = sceneops.batched_nms(boxes[kept], scores[kept], idxs[kept], 0.3)
        turned = sceneops.nms_rotated(rotated, scores, 0.4, idxs)
        iou = sceneops.box_iou_rotated(rotated[turned], rotated)
        a, b, c, d, e = sceneops.nms_padded(image_boxes, image_scores, 0.5, 7, 0.25)
        return by_label, sceneops.nms_rotated(rotated, scores, 0.4), iou, a, b, c, d, e


class Padded(nn.Module):
    def forward(self, boxes, scores):
        return sceneops.nms_padded(boxes, scores, 0.5, 7, 0.25)


def selector_inputs(n, device):
    single = samples.clusters(n), *calls.ROTATED.make(n)
    return tuple(
        x.to(device) for x in (*single, *samples.detections(2 + n // 20, n + 9, n // 3 + 3))
    )


def assert_same_as_eager(captured, sizes, device):
    for n in sizes:
        inputs = selector_inputs(n, device)
        assert_all(assert_exact, captured(*inputs), Selector()(*inputs))


def test_script(device):
    assert_same_as_eager(saved_and_loaded(torch.jit.script(Selector())), [30, 0, 70], device)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_trace_on_the_cpu_keeps_sizes_and_device_live(device):
    traced = torch.jit.trace(Selector(), selector_inputs(30, "cpu"))
    assert_same_as_eager(saved_and_loaded(traced), [30, 0, 70], device)


@pytest.mark.usefixtures("fresh_compiler")
def test_one_compiled_graph_serves_all_sizes(device):
    compiled = torch.compile(Selector(), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_as_eager(compiled, [30], device)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_as_eager(compiled, [70], device)


@pytest.mark.usefixtures("fresh_compiler")
def test_inductor(device):
    # Inductor asserts that each result has the strides and alignment that the fake kernel promised.
    # With nothing but operators in the graph, it has no code of its own to build.
    def run_all(inputs):
        return [call(*tensors) for call, tensors in zip(calls.ALL.values(), inputs, strict=True)]

    inputs = [call.tensors(device) for call in calls.ALL.values()]
    results = torch.compile(run_all, fullgraph=True)(inputs)
    for call, outputs, tensors in zip(calls.ALL.values(), results, inputs, strict=True):
        call.assert_right(outputs, tensors)


def test_export_with_dynamic_sizes(device, tmp_path):
    n, batch, rows, classes = torch.export.dims("n", "batch", "rows", "classes")
    shapes = [*[{0: n}] * 4, {0: batch, 1: rows}, {0: batch, 1: rows, 2: classes}]
    program = torch.export.export(Selector(), selector_inputs(30, device), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "selector.pt2")
    assert_same_as_eager(torch.export.load(tmp_path / "selector.pt2").module(), [30, 70], device)


def test_exported_padded_results_have_fixed_shapes():
    program = torch.export.export(Padded(), samples.detections(2, 30, 3))
    shapes = [node.meta["val"].shape for node in program.graph.output_node().args[0]]
    assert shapes == [(2, 7, 4), (2, 7), (2, 7), (2, 7), (2,)]


def test_meta_tensors(fixed_shape):
    tensors = [x.half() for x in fixed_shape.tensors("cpu")]
    real, meta = fixed_shape(*tensors), fixed_shape(*(x.to("meta") for x in tensors))
    assert [(x.shape, x.dtype) for x in meta] == [(x.shape, x.dtype) for x in real]
