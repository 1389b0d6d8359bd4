"""The overlaps of rotated and 3-D boxes, and the points in 3-D boxes.

A 3-D box is a row of 7: its centre x, y, z, its sizes dx, dy, dz, and its heading in radians from x
towards y.
"""

import torch
from torch import Tensor

import sceneops._library  # noqa: F401 - It defines the operators.
from sceneops._numbers import takes_numbers

__all__ = [
    "box_intersection_rotated",
    "box_iou_3d",
    "box_iou_bev",
    "box_iou_rotated",
    "diff_iou_rotated",
    "points_in_boxes",
    "points_in_boxes_mask",
]


@takes_numbers
def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, aligned: bool = False) -> Tensor:
    """Computes the intersection over union (IoU) of rotated boxes.

    A box whose width or height is not positive gives 0, and one that is not finite gives NaN. The
    result has no gradient, and the call never synchronises with the GPU.

    Args:
        boxes1: (N, 5) rows of centre x, centre y, width, height and angle. The angle is in radians,
            from the x axis towards the y axis: clockwise when y points down.
        boxes2: (M, 5) rows of the same dtype and device.
        aligned: Whether to compare row i only with row i, which needs M = N.

    Returns:
        An (N, M) tensor, or (N,) if `aligned`. It is float64 for float64 boxes, and else float32.
    """
    iou: Tensor = torch.ops.sceneops.box_iou_rotated(boxes1, boxes2, aligned)
    return iou


@takes_numbers
def box_intersection_rotated(boxes1: Tensor, boxes2: Tensor, aligned: bool = False) -> Tensor:
    """Gives the shared areas of the pairs that `box_iou_rotated` takes, with a first derivative."""
    areas: Tensor = torch.ops.sceneops.box_intersection_rotated(boxes1, boxes2, aligned)
    return areas


@takes_numbers
def box_iou_3d(boxes1: Tensor, boxes2: Tensor, aligned: bool = False) -> Tensor:
    """Computes the IoU of the volumes of 3-D boxes. The rest is as in `box_iou_rotated`.

    Args:
        boxes1: (N, 7) rows of the centre x, y, z, the sizes dx, dy, dz, and the heading in radians
            from x towards y.
        boxes2: (M, 7) rows of the same dtype and device.
        aligned: Whether to compare row i only with row i, which needs M = N.
    """
    iou: Tensor = torch.ops.sceneops.box_iou_3d(boxes1, boxes2, aligned)
    return iou


@takes_numbers
def box_iou_bev(boxes1: Tensor, boxes2: Tensor, aligned: bool = False) -> Tensor:
    """Computes the IoU of the boxes that `box_iou_3d` takes, as they are seen from above."""
    iou: Tensor = torch.ops.sceneops.box_iou_bev(boxes1, boxes2, aligned)
    return iou


def diff_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Computes the IoU of each box with its partner, with gradients for a loss.

    Args:
        boxes1: (..., 5) boxes as in `box_iou_rotated`, or (..., 7) ones as in `box_iou_3d`.
        boxes2: Boxes of the same shape, dtype and device.

    Returns:
        The (...) IoUs, in float32 at least. Boxes that do not overlap get no gradient.
    """
    iou: Tensor = torch.ops.sceneops.diff_iou_rotated(boxes1, boxes2)
    return iou


def points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """Finds the first box that holds each point.

    A box includes its top and its bottom, but not its sides.

    Args:
        points: (B, N, C) or (N, C) rows that start with x, y, z.
        boxes: (B, T, 7) or (T, 7) boxes, as in `box_iou_3d`.

    Returns:
        (B, N) or (N,) int64 rows of `boxes`, with -1 for a point in none.
    """
    found: Tensor = torch.ops.sceneops.points_in_boxes(points, boxes)
    return found


def points_in_boxes_mask(points: Tensor, boxes: Tensor) -> Tensor:
    """As `points_in_boxes`, but returns a bool for each point and box: (B, N, T) or (N, T)."""
    mask: Tensor = torch.ops.sceneops.points_in_boxes_mask(points, boxes)
    return mask
