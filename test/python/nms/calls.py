"""One ordinary call of each operator, for the tests that hold for all of them alike."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

import sceneops
from nms import oracle, samples
from support.compare import assert_all, assert_exact


def as_tuple(outputs):
    return (outputs,) if isinstance(outputs, torch.Tensor) else tuple(outputs)


@dataclass(frozen=True)
class Call:
    operator: str
    # From a number of boxes to the tensor arguments, on the CPU.
    make: Callable
    # From those tensors to all arguments.
    arguments: Callable
    oracle: Callable

    def tensors(self, device, n=100):
        return [tensor.to(device) for tensor in self.make(n)]

    def __call__(self, *tensors):
        return as_tuple(getattr(sceneops, self.operator)(*self.arguments(*tensors)))

    def assert_right(self, outputs, tensors):
        expected = as_tuple(self.oracle(*self.arguments(*(x.detach().cpu() for x in tensors))))
        assert [x.dtype for x in outputs] == [x.dtype for x in expected]
        assert {x.device for x in outputs} == {tensors[0].device}
        assert_all(assert_exact, outputs, expected)

    def check(self, tensors):
        self.assert_right(self(*tensors), tensors)


def _plain_iou(boxes1, boxes2):
    """Not independent: test_rotated_iou.py vouches for contiguous CPU inputs of the wide types."""
    wide = torch.promote_types(boxes1.dtype, torch.float32)
    return sceneops.box_iou_rotated(*(x.to(wide, copy=True).contiguous() for x in (boxes1, boxes2)))


NMS = Call(
    "nms",
    lambda n: (samples.clusters(n), samples.tied_scores(n)),
    lambda boxes, scores: (boxes, scores, 0.4),
    oracle.nms,
)
BATCHED = Call(
    "batched_nms",
    lambda n: (samples.clusters(n), samples.tied_scores(n), torch.randint(3, (n,))),
    lambda boxes, scores, idxs: (boxes, scores, idxs, 0.4),
    lambda boxes, scores, idxs, threshold: oracle.nms(boxes, scores, threshold, idxs),
)
ROTATED = Call(
    "nms_rotated",
    lambda n: (samples.rotated_clusters(n), samples.tied_scores(n), torch.randint(3, (n,))),
    lambda boxes, scores, idxs: (boxes, scores, 0.4, idxs),
    lambda boxes, *others: oracle.nms_of_matrix(_plain_iou(boxes, boxes), *others),
)
PADDED = Call(
    "nms_padded",
    lambda n: samples.detections(2, n, 3),
    lambda boxes, scores: (boxes, scores, 0.4, 40, 0.85),
    oracle.nms_padded,
)
PADDED_BY_CLASS = Call(
    "nms_padded",
    lambda n: samples.detections(2, n, 3, box_per_class=True),
    lambda boxes, scores: (boxes, scores, 0.4, 40, None, True),
    oracle.nms_padded,
)
IOU = Call(
    "box_iou_rotated",
    lambda n: samples.rotated_clusters(2 * n).tensor_split(2),
    lambda boxes1, boxes2: (boxes1, boxes2),
    _plain_iou,
)

DATA_DEPENDENT = {"nms": NMS, "batched": BATCHED, "rotated": ROTATED}
FIXED_SHAPE = {"padded": PADDED, "padded_by_class": PADDED_BY_CLASS, "iou": IOU}
ALL = DATA_DEPENDENT | FIXED_SHAPE
