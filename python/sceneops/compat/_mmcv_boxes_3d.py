"""mmcv's operators on 3-D boxes, which are rows of x, y, z, dx, dy, dz and a heading."""

import torch
from torch import Tensor

from sceneops import _boxes, _nms
from sceneops._numbers import takes_numbers


@torch.jit.script_if_tracing
def _checked(boxes: Tensor) -> Tensor:
    if boxes.dim() < 2 or boxes.size(-1) != 7:
        raise ValueError(f"boxes must have 7 columns, but got shape {list(boxes.shape)}")
    return boxes.to(torch.promote_types(boxes.dtype, torch.float32))


def _from_above(boxes: Tensor) -> Tensor:
    boxes = _checked(boxes)
    return torch.cat([boxes[..., :2], boxes[..., 3:5], boxes[..., 6:]], -1)


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Returns the (N, M) areas that (N, 7) and (M, 7) boxes share from above."""
    return _boxes.box_intersection_rotated(_from_above(boxes_a), _from_above(boxes_b)).detach()


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Returns the (N, M) IoUs of `sceneops.box_iou_3d`. z is a box's centre."""
    return _boxes.box_iou_3d(boxes_a, boxes_b)


@takes_numbers
def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Returns the int64 indices that `sceneops.nms_3d` keeps of (N, 7) boxes."""
    return _nms.nms_3d(boxes, scores, iou_threshold)


@takes_numbers
def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """`nms3d` with every heading taken as zero."""
    boxes = _checked(boxes)
    centres, halves = boxes[:, :2], boxes[:, 3:5] / 2
    return _nms.nms(torch.cat([centres - halves, centres + halves], 1), scores, iou_threshold)


def _centred(boxes: Tensor) -> Tensor:
    boxes = _checked(boxes)
    return torch.cat([boxes[..., :2], boxes[..., 2:3] + boxes[..., 5:6] / 2, boxes[..., 3:]], -1)


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """Returns the (B, N) int32 first box of each of (B, N, 3) points, or -1.

    Here z is the bottom of each of the (B, T, 7) boxes.
    """
    return _boxes.points_in_boxes(points, _centred(boxes)).int()


def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """As `points_in_boxes_part`, but returns an int32 0 or 1 for each point and box: (B, N, T)."""
    return _boxes.points_in_boxes_mask(points, _centred(boxes)).int()


points_in_boxes_cpu = points_in_boxes_all


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """Returns the differentiable (B, N) IoUs of equal rows of (B, N, 5) boxes."""
    return _boxes.diff_iou_rotated(*_in_one_dtype(box1[..., :5], box2[..., :5]))


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """The same for (B, N, 7) boxes, whose z is the centre."""
    return _boxes.diff_iou_rotated(*_in_one_dtype(box3d1[..., :7], box3d2[..., :7]))


def _in_one_dtype(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(first.dtype, second.dtype)
    return first.to(dtype), second.to(dtype)
