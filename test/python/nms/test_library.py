"""The shared library as other programs meet it: its schemas, loaded alone, on other processors."""

import inspect

import pytest
import torch

import sceneops
from nms import samples
from support.running import require_wider_cpu_vectors_than, run_python

# Saved models name these arguments and leave the defaults out: a change here breaks their files.
SCHEMAS = {
    "nms": "(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor",
    "batched_nms": "(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor",
    "nms_padded": "(Tensor boxes, Tensor scores, float iou_threshold, int max_output, "
    "float? score_threshold=None, bool class_agnostic=False) "
    "-> (Tensor boxes, Tensor scores, Tensor labels, Tensor indices, Tensor count)",
    "nms_rotated": "(Tensor boxes, Tensor scores, float iou_threshold, Tensor? idxs=None) "
    "-> Tensor",
    "box_iou_rotated": "(Tensor boxes1, Tensor boxes2, bool aligned=False) -> Tensor",
}

LOAD_ALONE = """
import sys
import torch

torch.ops.load_library(sys.argv[1])
boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2], [5, 5, 6, 6]], requires_grad=True)
scores = torch.tensor([0.2, 0.3, 0.1])
padded = torch.ops.sceneops.nms_padded(boxes[None], scores[None, :, None], 0.5, 3)
grad = torch.autograd.grad(padded[0].sum(), boxes)[0]
print(torch.ops.sceneops.nms(boxes, scores, 0.5).tolist(), grad[:, 0].tolist())
assert "sceneops" not in sys.modules
"""

SWEEP_KERNELS = """
import sys
import torch
import sceneops
from nms import calls, edges, oracle, routes, samples, scenes, switches

torch.manual_seed(0)
for call in calls.ALL.values():
    call.check(call.tensors("cpu"))
for make in scenes.HARD.values():
    make(switches.TREE_SIZE, "cpu").check()
scenes.clusters(switches.TREE_SIZE, "cpu", is_rotated=True, is_labelled=True).check()
for dtype in (torch.float32, torch.float64):
    for threshold in edges.THRESHOLDS:
        for boxes in (edges.pairs_at(threshold, dtype), edges.special_boxes(dtype, 100)):
            scores = samples.tied_scores(len(boxes))
            expected = oracle.nms(boxes, scores, threshold)
            routes.assert_every_route_keeps(expected, "cpu", boxes, scores, threshold)

boxes, iou = torch.load(sys.argv[1])
assert torch.equal(sceneops.box_iou_rotated(boxes, boxes), iou), "the rotated IoU has other bits"
print(torch.backends.cpu.get_cpu_capability())
"""


@pytest.mark.parametrize("name", SCHEMAS)
def test_schema(name):
    expected = torch._C.parse_schema(f"sceneops::{name}{SCHEMAS[name]}")
    assert str(getattr(torch.ops.sceneops, name).default._schema) == str(expected)


@pytest.mark.parametrize("name", SCHEMAS)
def test_python_function_has_the_names_and_defaults_of_the_schema(name):
    parameters = inspect.signature(getattr(sceneops, name)).parameters.values()
    assert [(parameter.name, parameter.default) for parameter in parameters] == [
        (x.name, x.default_value if x.has_default_value() else inspect.Parameter.empty)
        for x in getattr(torch.ops.sceneops, name).default._schema.arguments
    ]


def test_library_alone_suppresses_and_gives_gradients():
    assert run_python(LOAD_ALONE, sceneops.library_path()) == "[1, 2] [0.0, 1.0, 1.0]"


@pytest.mark.parametrize("width", ["DEFAULT", "AVX2"])
def test_narrower_cpu_vectors(width, tmp_path):
    require_wider_cpu_vectors_than(width)
    boxes = samples.rotated_clusters(100, 50)
    torch.save((boxes, sceneops.box_iou_rotated(boxes, boxes)), tmp_path / "iou.pt")
    assert (
        run_python(SWEEP_KERNELS, tmp_path / "iou.pt", ATEN_CPU_CAPABILITY=width.lower()) == width
    )
