"""mmcv's non-maximum suppression and rotated IoU."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sceneops import _boxes, _nms
from sceneops._numbers import passes_numbers, plain, takes_numbers
from sceneops.compat._arguments import on_device_of


@takes_numbers
def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float | None = None,
    offset: int = 0,
    score_threshold: float = 0.0,
    max_num: int = -1,
    iou_thr: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Runs `sceneops.nms` with mmcv's arguments and results. On CUDA it synchronises.

    Args:
        boxes: (N, 4) rows of x1, y1, x2, y2. A NumPy array gives NumPy results.
        scores: (N,) scores.
        iou_threshold: The largest IoU that does not suppress. Give either this or `iou_thr`.
        offset: 0 or 1, which is added to every width and height for the IoU.
        score_threshold: If it is positive, only boxes that score above it are candidates.
        max_num: If it is positive, the most boxes to keep.
        iou_thr: mmcv's older name for `iou_threshold`.

    Returns:
        `(dets, indices)`, by descending score: (K, 5) rows of a kept box and its score, and the
        boxes' (K,) int64 indices.
    """
    if iou_threshold is None:
        iou_threshold = iou_thr
    elif iou_thr is not None:
        raise TypeError("nms takes iou_threshold or its older name, iou_thr, but got both")
    if iou_threshold is None:
        raise TypeError("nms needs iou_threshold")
    is_numpy = not isinstance(boxes, Tensor)
    if not torch.jit.is_scripting():
        boxes, scores = _as_tensor(boxes), _as_tensor(scores)
    kept = _select(
        _add_offset(boxes, offset), scores, None, iou_threshold, score_threshold, max_num
    )
    dets, kept = _detections(boxes, scores, kept)
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript needs a separate `if`.
        if is_numpy:
            return dets.detach().numpy(), kept.numpy()  # type: ignore[return-value]
    return dets, kept


@takes_numbers
def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float | None = None,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
    iou_thr: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Runs `sceneops.soft_nms` with mmcv's arguments and results. On CUDA it synchronises.

    Args:
        boxes: (N, 4) rows of x1, y1, x2, y2. A NumPy array gives NumPy results.
        scores: (N,) scores.
        iou_threshold: The least IoU that lowers a score; by default 0.3.
        sigma: The width of the Gaussian.
        min_score: The least score that a box may have, at least 0. The best box is kept regardless.
        method: "linear", "gaussian" or "naive".
        offset: 0 or 1, which is added to every width and height for the IoU.
        iou_thr: mmcv's older name for `iou_threshold`.

    Returns:
        `(dets, indices)`, by descending score: (K, 5) rows of a picked box and its final score, and
        the boxes' (K,) int64 indices.
    """
    if iou_threshold is None:
        iou_threshold = 0.3 if iou_thr is None else iou_thr
    elif iou_thr is not None:
        raise TypeError("soft_nms takes iou_threshold or its older name, iou_thr, but got both")
    is_numpy = not isinstance(boxes, Tensor)
    if not torch.jit.is_scripting():
        boxes, scores = _as_tensor(boxes), _as_tensor(scores)
    final, kept = _nms.soft_nms(boxes, scores, iou_threshold, sigma, min_score, method, offset)
    dets = torch.cat([boxes[kept], final[:, None]], 1)
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript needs a separate `if`.
        if is_numpy:
            return dets.detach().numpy(), kept.numpy()  # type: ignore[return-value]
    return dets, kept


def _as_tensor(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else torch.tensor(values.copy())


@takes_numbers
def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    """Runs `sceneops.nms_rotated` with mmcv's arguments and results. On CUDA it synchronises.

    Args:
        dets: (N, 5) rows of centre x, centre y, width, height and angle in radians.
        scores: (N,) scores.
        iou_threshold: The largest IoU that does not suppress.
        labels: Optional (N,) labels. With them, a box suppresses only boxes with the same label.
        clockwise: Whether a positive angle turns clockwise when y points down.

    Returns:
        `(dets, indices)`, by descending score: (K, 6) rows of a kept box and its score, and the
        boxes' (K,) int64 indices.
    """
    if dets.dim() == 1 and dets.numel() == 0:  # What an empty list gives.
        dets = dets.reshape(0, 5)
    kept = _nms.nms_rotated(_to_clockwise(dets, clockwise), scores, iou_threshold, labels)
    return _detections(dets, scores, kept)


@passes_numbers
def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: Mapping[str, Any] | None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor]:
    """Runs `nms`, `nms_rotated` or `soft_nms` within each class. It cannot be scripted.

    Args:
        boxes: (N, 4) axis-aligned boxes, or (N, 5) rotated ones.
        scores: (N,) scores.
        idxs: (N,) labels, on any device.
        nms_cfg: A dict with `iou_threshold`, and optionally `type` ("nms" by default, or
            "nms_rotated"), `score_threshold`, `max_num`, `class_agnostic`, and that type's `offset`
            or `clockwise`. The type "soft_nms" takes `max_num`, `class_agnostic` and that
            function's options. `split_thr` is ignored. With None, the boxes are only sorted.
        class_agnostic: Whether to ignore the labels, unless `nms_cfg` says otherwise.

    Returns:
        `(dets, indices)`, by descending score: the K kept boxes with their scores as a last column,
        and their (K,) int64 indices.

    Raises:
        TypeError: `nms_cfg` lacks `iou_threshold`, or has an option that its type does not take.
        ValueError: The type is none of the three.
    """
    if nms_cfg is None:
        return _detections(boxes, scores, scores.argsort(descending=True, stable=True))
    options = dict(nms_cfg)
    options.pop("split_thr", None)
    if "iou_thr" in options and "iou_threshold" not in options:  # Its name in older configurations.
        options["iou_threshold"] = options.pop("iou_thr")
    is_agnostic = plain(options.pop("class_agnostic", class_agnostic))
    labels = None if is_agnostic or idxs is None else on_device_of(boxes, idxs)

    kind = options.pop("type", "nms")
    if kind in ("soft_nms", soft_nms):
        _check_options(options, "sigma", "min_score", "method", "offset")
        max_num = options.pop("max_num", -1)
        final, kept = _nms.soft_nms(boxes, scores, **options, idxs=labels)
        final, kept = _first(final, max_num), _first(kept, max_num)
        return torch.cat([boxes[kept], final[:, None]], 1), kept
    if kind in ("nms", nms):
        boxes_seen = _add_offset(boxes, options.pop("offset", 0))
    elif kind in ("nms_rotated", nms_rotated):
        boxes_seen = _to_clockwise(boxes, options.pop("clockwise", True))
    else:
        raise ValueError(
            f"nms_cfg['type'] must be 'nms', 'nms_rotated' or 'soft_nms', but got {kind!r}"
        )
    if "iou_threshold" not in options:
        raise TypeError(f"nms_cfg must hold 'iou_threshold', but got {dict(nms_cfg)}")
    _check_options(options, "score_threshold")
    kept = _select(boxes_seen, scores, labels, **options, is_rotated=kind not in ("nms", nms))
    return _detections(boxes, scores, kept)


def _check_options(options: Mapping[str, Any], *known: str) -> None:
    if unknown := sorted(options.keys() - {"iou_threshold", "max_num", *known}):
        raise TypeError(f"nms_cfg must hold only options of its type, but got {unknown}")


@takes_numbers
def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """Computes the overlap of rotated boxes, with mmcv's arguments. It has no gradient.

    Args:
        bboxes1: (N, 5) rows of centre x, centre y, width, height and angle in radians. Further
            columns, such as a score, are ignored.
        bboxes2: (M, 5) rows of the same kind.
        mode: "iou" divides the intersection by the union, and "iof" by the area of the box from
            `bboxes1`.
        aligned: Whether to compare row i only with row i, which needs M = N.
        clockwise: Whether a positive angle turns clockwise when y points down.

    Returns:
        An (N, M) tensor, or (N,) if `aligned`. It is float64 if either input is, and else float32.
    """
    if mode not in ["iou", "iof"]:
        raise ValueError(f"mode must be 'iou' or 'iof', but got '{mode}'")
    bboxes1, bboxes2 = _to_clockwise(bboxes1, clockwise), _to_clockwise(bboxes2, clockwise)
    if bboxes1.dtype != bboxes2.dtype:
        dtype = torch.promote_types(bboxes1.dtype, bboxes2.dtype)
        bboxes1, bboxes2 = bboxes1.to(dtype), bboxes2.to(dtype)
    if mode == "iou":
        return _boxes.box_iou_rotated(bboxes1, bboxes2, aligned)

    # The intersection is recovered from the IoU, which is tiny for a small box in a large one.
    first, second = bboxes1.detach().double(), bboxes2.detach().double()
    iou = _boxes.box_iou_rotated(first, second, aligned)
    area1, area2 = first[:, 2] * first[:, 3], second[:, 2] * second[:, 3]
    area1 = area1 if aligned else area1[:, None]
    iof = torch.where(iou > 0, iou / (1 + iou) * (1 + area2 / area1), iou)
    return _to_compute_dtype(iof.clamp(max=1), bboxes1)


def _to_compute_dtype(values: Tensor, boxes: Tensor) -> Tensor:
    return values.to(torch.promote_types(boxes.dtype, torch.float32))


@takes_numbers
def _add_offset(boxes: Tensor, offset: int) -> Tensor:
    if offset not in [0, 1]:
        raise ValueError(f"offset must be 0 or 1, but got {offset}")
    if offset == 0:
        return boxes
    return torch.cat([boxes[..., :2], _to_compute_dtype(boxes[..., 2:], boxes) + 1], -1)


@takes_numbers
def _to_clockwise(boxes: Tensor, is_clockwise: bool) -> Tensor:
    """The five columns of a rotated box, with the angle as sceneops takes it."""
    return boxes[..., :5] if is_clockwise else torch.cat([boxes[..., :4], -boxes[..., 4:5]], -1)


@takes_numbers
def _select(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    score_threshold: float = 0.0,
    max_num: int = -1,
    is_rotated: bool = False,
) -> Tensor:
    rows: Tensor | None = None
    if score_threshold > 0:
        # Indexing with a mask, unlike with its positions, notices inputs of unequal length.
        is_candidate = scores > score_threshold
        rows = is_candidate.nonzero()[:, 0]
        boxes, scores = boxes[is_candidate], scores[rows]
        labels = None if labels is None else labels[is_candidate]
    if is_rotated:
        kept = _nms.nms_rotated(boxes, scores, iou_threshold, labels)
    elif labels is None:
        kept = _nms.nms(boxes, scores, iou_threshold)
    else:
        kept = _nms.batched_nms(boxes, scores, labels, iou_threshold)
    kept = _first(kept, max_num)
    return kept if rows is None else rows[kept]


@takes_numbers
def _first(values: Tensor, max_num: int) -> Tensor:
    return values[:max_num] if max_num > 0 else values


def _detections(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([boxes[kept], scores[kept][:, None]], 1), kept
