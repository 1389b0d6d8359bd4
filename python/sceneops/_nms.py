"""Non-maximum suppression (NMS) of axis-aligned, rotated and 3-D boxes."""

from typing import Any

import torch
from torch import Tensor

import sceneops._library  # noqa: F401 - The fake kernels below need their operators defined.
from sceneops._numbers import has_onnx_form, takes_numbers
from sceneops.onnx import _boxes as forms

__all__ = [
    "batched_nms",
    "nms",
    "nms_3d",
    "nms_padded",
    "nms_rotated",
    "nms_rotated_padded",
    "soft_nms",
    "soft_nms_padded",
]


@has_onnx_form(forms.nms)
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Performs greedy non-maximum suppression on axis-aligned boxes.

    Boxes are visited by descending score. Each is kept unless its IoU with a box already kept is
    above `iou_threshold`. On every device the result is that of torchvision's CPU `nms`, and memory
    is linear in N. On CUDA the call synchronises, because the size of its result depends on the
    data; `nms_padded` does not.

    Args:
        boxes: (N, 4) floating-point rows of x1, y1, x2, y2.
        scores: (N,) floating-point scores. NaN ranks highest, and ties go to the lower index.
        iou_threshold: The largest intersection over union that does not suppress.

    Returns:
        The (K,) int64 indices of the kept boxes, by descending score.
    """
    kept: Tensor = torch.ops.sceneops.nms(boxes, scores, iou_threshold)
    return kept


@has_onnx_form(forms.batched_nms)
def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Performs `nms` within each class: a box suppresses only boxes with the same label.

    On CUDA the call synchronises, because the size of its result depends on the data.

    Args:
        boxes: (N, 4) floating-point rows of x1, y1, x2, y2.
        scores: (N,) floating-point scores, ranked as in `nms`.
        idxs: (N,) labels of any integer, bool or floating dtype, compared for equality.
        iou_threshold: The largest intersection over union that does not suppress.

    Returns:
        The (K,) int64 indices of the kept boxes of all labels, by descending score.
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
    """Performs `batched_nms` on the (box, class) pairs of each image, with fixed-shape results.

    It never synchronises with the GPU, so a CUDA graph can capture it. Its time grows with the
    number of rows kept, so use `batched_nms` to keep tens of thousands.

    Args:
        boxes: (B, N, 4) rows of x1, y1, x2, y2, or (B, N, C, 4) with a box for each class.
        scores: (B, N, C) scores. Ties go to the lower box index, then to the lower class.
        iou_threshold: The largest intersection over union that does not suppress.
        max_output: M, the number of result rows for each image.
        score_threshold: Only pairs that score above it are candidates. With None, all are.
        class_agnostic: Whether a pair also suppresses pairs of other classes.

    Returns:
        `(boxes, scores, labels, indices, count)`. The first `count[b]` rows of image b are its
        detections, by descending score. The other rows hold 0 in `boxes` and `scores`, and -1 in
        `labels` and `indices`.

        - `boxes` (B, M, 4) and `scores` (B, M) keep their inputs' dtypes, and are differentiable.
        - `labels` (B, M), int64, holds each detection's class.
        - `indices` (B, M), int64, holds each detection's row in the input.
        - `count` (B,) is int64.
    """
    detections: tuple[Tensor, Tensor, Tensor, Tensor, Tensor] = torch.ops.sceneops.nms_padded(
        boxes, scores, iou_threshold, max_output, score_threshold, class_agnostic
    )
    return detections


@takes_numbers
def nms_rotated(
    boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None = None
) -> Tensor:
    """Performs `nms` on rotated boxes, with the IoU that `box_iou_rotated` gives.

    On CUDA the call synchronises, because the size of its result depends on the data;
    `nms_rotated_padded` does not.

    Args:
        boxes: (N, 5) rows of centre x, centre y, width, height and angle. The angle is in radians,
            from the x axis towards the y axis.
        scores: (N,) floating-point scores, ranked as in `nms`.
        iou_threshold: The largest intersection over union that does not suppress.
        idxs: Optional (N,) labels. With them, a box suppresses only boxes with the same label.

    Returns:
        The (K,) int64 indices of the kept boxes, by descending score.
    """
    kept: Tensor = torch.ops.sceneops.nms_rotated(boxes, scores, iou_threshold, idxs)
    return kept


@takes_numbers
def nms_3d(
    boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None = None
) -> Tensor:
    """Performs `nms_rotated` on (N, 7) boxes, with the IoU from above that `box_iou_bev` gives."""
    kept: Tensor = torch.ops.sceneops.nms_3d(boxes, scores, iou_threshold, idxs)
    return kept


@takes_numbers
def nms_rotated_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Performs `nms_padded` on rotated boxes, with the IoU that `box_iou_rotated` gives.

    It never synchronises with the GPU, so a CUDA graph can capture it.

    Args:
        boxes: (B, N, 5) rows of centre x, centre y, width, height and angle, as for `nms_rotated`,
            or (B, N, C, 5) with a box for each class.
        scores: (B, N, C) scores. Ties go to the lower box index, then to the lower class.
        iou_threshold: The largest intersection over union that does not suppress.
        max_output: M, the number of result rows for each image.
        score_threshold: Only pairs that score above it are candidates. With None, all are.
        class_agnostic: Whether a pair also suppresses pairs of other classes.

    Returns:
        `(boxes, scores, labels, indices, count)` as `nms_padded` gives them, with (B, M, 5) boxes.
    """
    detections: tuple[Tensor, Tensor, Tensor, Tensor, Tensor] = (
        torch.ops.sceneops.nms_rotated_padded(
            boxes, scores, iou_threshold, max_output, score_threshold, class_agnostic
        )
    )
    return detections


@takes_numbers
def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
    idxs: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Performs Soft-NMS, which lowers the scores of overlapping boxes, with mmcv's arithmetic.

    It picks the box with the best score, multiplies every other score by a weight that falls with
    the two boxes' IoU, drops the boxes below `min_score`, and repeats. On CUDA the call
    synchronises, because the size of its result depends on the data; `soft_nms_padded` does not.

    Args:
        boxes: (N, 4) floating-point rows of x1, y1, x2, y2.
        scores: (N,) floating-point scores. NaN ranks highest, and ties go to the lower index.
        iou_threshold: The least IoU that lowers a score. The Gaussian method ignores it.
        sigma: The width of the Gaussian.
        min_score: The least score that a box may have, at least 0. The best box is kept regardless.
        method: The weight: "linear" is `1 - iou`, "gaussian" `exp(-iou**2 / sigma)`, and "naive" 0.
        offset: 0 or 1, which is added to every width and height for the IoU.
        idxs: Optional (N,) labels. With them, a box lowers only boxes with the same label.

    Returns:
        `(scores, indices)`, by descending score: the picks' (K,) final scores, which have no
        gradient, and their (K,) int64 indices.
    """
    picks: tuple[Tensor, Tensor] = torch.ops.sceneops.soft_nms(
        boxes, scores, iou_threshold, sigma, min_score, method, offset, idxs
    )
    return picks


@takes_numbers
def soft_nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
    class_agnostic: bool = False,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Performs `soft_nms` on the (box, class) pairs of each image, with fixed-shape results.

    It never synchronises with the GPU, so a CUDA graph can capture it.

    Args:
        boxes: (B, N, 4) rows of x1, y1, x2, y2, or (B, N, C, 4) with a box for each class.
        scores: (B, N, C) scores. Ties go to the lower box index, then to the lower class.
        iou_threshold: The least IoU that lowers a score. The Gaussian method ignores it.
        max_output: M, the number of result rows for each image.
        score_threshold: Only pairs that score above it at first are candidates. With None, all are.
        class_agnostic: Whether a pair also lowers pairs of other classes.
        sigma: The width of the Gaussian.
        min_score: The least score that a pair may have, even an image's best. It is at least 0.
        method: "linear", "gaussian" or "naive", as for `soft_nms`.
        offset: 0 or 1, which is added to every width and height for the IoU.

    Returns:
        `(boxes, scores, labels, indices, count)` as `nms_padded` gives them, with the final scores.
        They have no gradient.
    """
    detections: tuple[Tensor, Tensor, Tensor, Tensor, Tensor] = torch.ops.sceneops.soft_nms_padded(
        boxes,
        scores,
        iou_threshold,
        max_output,
        score_threshold,
        class_agnostic,
        sigma,
        min_score,
        method,
        offset,
    )
    return detections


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


@torch.library.register_fake("sceneops::nms_3d")
def _fake_nms_3d(
    boxes: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None = None
) -> Tensor:
    return _fake_kept_indices("nms_3d", boxes, scores, idxs)


@torch.library.register_fake("sceneops::soft_nms")
def _fake_soft_nms(boxes: Tensor, scores: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    torch.ops.sceneops._check_soft_nms(boxes, scores, *options)
    count = torch.library.get_ctx().new_dynamic_size()
    return scores.new_empty(count), boxes.new_empty(count, dtype=torch.int64)
