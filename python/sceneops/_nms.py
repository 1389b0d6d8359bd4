"""Non-maximum suppression of upright and rotated boxes, and the overlap of rotated ones."""

import torch
from torch import Tensor

import sceneops._library  # noqa: F401 - The fake kernels below need their operators defined.
from sceneops._numbers import takes_numbers


@takes_numbers
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Keeps each box unless a better box that was kept overlaps it by more than `iou_threshold`.

    On every device the result is that of torchvision's CPU `nms`, in memory linear in N. On CUDA
    the call waits for the device, because the size of its result depends on the data.

    Args:
        boxes: (N, 4) rows of x1, y1, x2, y2.
        scores: (N,) scores. NaN is the best, and of equal scores the lower index is the better.
        iou_threshold: The largest intersection over union that does not suppress.

    Returns:
        The int64 indices of the kept boxes, best first.
    """
    kept: Tensor = torch.ops.sceneops.nms(boxes, scores, iou_threshold)
    return kept


@takes_numbers
def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` in which a box suppresses only boxes with its own label.

    Args:
        boxes: (N, 4) rows of x1, y1, x2, y2.
        scores: (N,) scores.
        idxs: (N,) labels of any integer, bool or floating dtype, compared for equality.
        iou_threshold: The largest intersection over union that does not suppress.

    Returns:
        The int64 indices of the kept boxes of all labels, best first.
    """
    kept: Tensor = torch.ops.sceneops.batched_nms(boxes, scores, idxs, iou_threshold)
    return kept


@takes_numbers
def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`batched_nms` over the (box, class) pairs of each image, with results of a fixed shape.

    It never waits for the device, so a CUDA graph can capture it.

    Args:
        boxes: (B, N, 4) rows of x1, y1, x2, y2, or (B, N, C, 4) with a box for each class.
        scores: (B, N, C) scores. Ties go to the lower box, then to the lower class.
        iou_threshold: The largest intersection over union that does not suppress.
        max_output: M, the number of rows for each image.
        score_threshold: Only pairs that score above it are candidates. With None all are.
        class_agnostic: Whether a pair suppresses pairs of other classes too.

    Returns:
        boxes (B, M, 4), scores (B, M), labels (B, M), indices (B, M) and count (B,). An image's
        first `count` rows are its best kept pairs, best first, each with its class in `labels` and
        its box's row in `indices`. The other rows hold 0 in boxes and scores, and -1 in labels and
        indices. The boxes and scores are differentiable.
    """
    detections: tuple[Tensor, Tensor, Tensor, Tensor, Tensor] = torch.ops.sceneops.nms_padded(
        boxes, scores, iou_threshold, max_output, score_threshold, class_agnostic
    )
    return detections


@takes_numbers
def nms_rotated(
    boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None = None
) -> Tensor:
    """`nms`, or with `idxs` `batched_nms`, on the overlaps that `box_iou_rotated` gives.

    Args:
        boxes: (N, 5) rows of centre x, centre y, width, height and angle in radians.
        scores: (N,) scores.
        iou_threshold: The largest intersection over union that does not suppress.
        idxs: (N,) labels, if a box is to suppress only boxes with its own.

    Returns:
        The int64 indices of the kept boxes, best first.
    """
    kept: Tensor = torch.ops.sceneops.nms_rotated(boxes, scores, iou_threshold, idxs)
    return kept


@takes_numbers
def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, aligned: bool = False) -> Tensor:
    """The intersection over union of rotated boxes. It is not differentiable.

    A box whose width or height is not positive gives 0, and one that is not finite gives NaN.

    Args:
        boxes1: (N, 5) rows of centre x, centre y, width, height and angle. The angle is in radians,
            from the x axis towards the y axis: clockwise when y points down.
        boxes2: (M, 5) rows of the same dtype and device.
        aligned: Whether to pair row i with row i alone, which needs M = N.

    Returns:
        An (N, M) tensor, or (N,) if aligned. It is float64 for float64 boxes, and else float32.
    """
    iou: Tensor = torch.ops.sceneops.box_iou_rotated(boxes1, boxes2, aligned)
    return iou


# These kernels are in Python because a C++ Meta kernel cannot make a size that depends on the data.
def _fake_kept_indices(name: str, boxes: Tensor, scores: Tensor, idxs: Tensor | None) -> Tensor:
    torch.ops.sceneops._check_nms(name, boxes, scores, idxs)
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@torch.library.register_fake("sceneops::nms")
def _fake_nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return _fake_kept_indices("nms", boxes, scores, None)


@torch.library.register_fake("sceneops::batched_nms")
def _fake_batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    return _fake_kept_indices("batched_nms", boxes, scores, idxs)


@torch.library.register_fake("sceneops::nms_rotated")
def _fake_nms_rotated(
    boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None = None
) -> Tensor:
    return _fake_kept_indices("nms_rotated", boxes, scores, idxs)
