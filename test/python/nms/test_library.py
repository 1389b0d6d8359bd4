"""The shared library as other programs meet it: loaded alone, and on other processors."""

import torch

import sceneops
from nms import samples
from support.running import check_at_narrower_width, narrower_widths, run_python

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
    make(switches.TREE_SIZE["cpu"], "cpu").check()
scenes.clusters(switches.TREE_SIZE["cpu"], "cpu", is_rotated=True, is_labelled=True).check()
for dtype in (torch.float32, torch.float64):
    for threshold in edges.THRESHOLDS:
        for boxes in (edges.pairs_at(threshold, dtype), edges.special_boxes(dtype, 100)):
            scores = samples.tied_scores(len(boxes))
            expected = oracle.nms(boxes, scores, threshold)
            routes.assert_every_route_keeps(expected, "cpu", boxes, scores, threshold)

boxes, iou = torch.load(sys.argv[1])
assert torch.equal(sceneops.box_iou_rotated(boxes, boxes), iou), "the rotated IoU has other bits"
"""


def test_library_alone_suppresses_and_gives_gradients():
    assert run_python(LOAD_ALONE, sceneops.library_path()) == "[1, 2] [0.0, 1.0, 1.0]"


@narrower_widths
def test_narrower_cpu_vectors(width, tmp_path):
    boxes = samples.rotated_clusters(100, 50)
    torch.save((boxes, sceneops.box_iou_rotated(boxes, boxes)), tmp_path / "iou.pt")
    check_at_narrower_width(width, SWEEP_KERNELS, tmp_path / "iou.pt")
