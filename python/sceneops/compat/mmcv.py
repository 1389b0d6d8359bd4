"""Stands in for `mmcv.ops`."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sceneops import _nms, _voxel
from sceneops._correlation import IntOrPair, correlation
from sceneops._voxel_modules import UNLIMITED, DynamicScatter, Voxelization, as_floats

__all__ = [
    "Correlation",
    "DynamicScatter",
    "Voxelization",
    "batched_nms",
    "box_iou_rotated",
    "dynamic_scatter",
    "nms",
    "nms_rotated",
    "voxelization",
]


class Correlation(nn.Module):
    """`sceneops.correlation` over a square patch of `max_displacement` steps on each side."""

    def __init__(
        self,
        kernel_size: IntOrPair = 1,
        max_displacement: int = 1,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        dilation_patch: IntOrPair = 1,
    ) -> None:
        super().__init__()
        if max_displacement < 0:
            raise ValueError(f"max_displacement must not be negative, but got {max_displacement}")
        self.kernel_size = kernel_size
        self.max_displacement = max_displacement
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.dilation_patch = dilation_patch

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return correlation(
            input1,
            input2,
            self.kernel_size,
            2 * self.max_displacement + 1,
            self.stride,
            self.padding,
            self.dilation,
            self.dilation_patch,
        )

    def extra_repr(self) -> str:
        return (
            f"kernel_size={self.kernel_size}, max_displacement={self.max_displacement}, "
            f"stride={self.stride}, padding={self.padding}, "
            f"dilation={self.dilation}, dilation_patch={self.dilation_patch}"
        )


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0.0,
    max_num: int = -1,
) -> tuple[Tensor, Tensor]:
    """`sceneops.nms`, giving the kept boxes with their scores as (K, 5), and their indices.

    `offset`, 0 or 1, is added to every width and height. A positive `score_threshold` leaves only
    the scores above it, and a positive `max_num` cuts the result. NumPy boxes give NumPy results.
    """
    if not torch.jit.is_scripting():
        scores = scores if isinstance(scores, Tensor) else torch.tensor(scores.copy())
        if not isinstance(boxes, Tensor):
            options = iou_threshold, offset, score_threshold, max_num
            dets, kept = nms(torch.tensor(boxes.copy()), scores, *options)
            return dets.detach().numpy(), kept.numpy()
    kept = _select(_grown(boxes, offset), scores, None, iou_threshold, score_threshold, max_num)
    return _detections(boxes, scores, kept)


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    """`sceneops.nms_rotated`, giving the kept boxes and scores as (K, 6), and their indices."""
    kept = _nms.nms_rotated(_clockwise(dets, clockwise), scores, iou_threshold, labels)
    return _detections(dets, scores, kept)


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: Mapping[str, Any] | None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor]:
    """`nms` or `nms_rotated` within each label of `idxs`. With no `nms_cfg` it only sorts.

    `nms_cfg` holds `type` ("nms" by default, or "nms_rotated") and that function's options. It may
    also hold `score_threshold` and `max_num`, `class_agnostic`, which overrides the argument, and
    `split_thr`, which is ignored. TorchScript has no type for such a dictionary.
    """
    if nms_cfg is None:
        return _detections(boxes, scores, scores.argsort(descending=True, stable=True))
    options = dict(nms_cfg)
    options.pop("split_thr", None)
    if "iou_thr" in options and "iou_threshold" not in options:  # Its name in older configurations.
        options["iou_threshold"] = options.pop("iou_thr")
    labels = None if options.pop("class_agnostic", class_agnostic) else idxs

    kind = options.pop("type", "nms")
    if kind in ("nms", nms):
        boxes_seen = _grown(boxes, options.pop("offset", 0))
    elif kind in ("nms_rotated", nms_rotated):
        boxes_seen = _clockwise(boxes, options.pop("clockwise", True))
    else:
        raise ValueError(f"nms_cfg['type'] must be 'nms' or 'nms_rotated', but got {kind!r}")
    if "iou_threshold" not in options:
        raise TypeError(f"nms_cfg must hold 'iou_threshold', but got {dict(nms_cfg)}")
    if unknown := sorted(options.keys() - {"iou_threshold", "score_threshold", "max_num"}):
        raise TypeError(f"nms_cfg must hold only options of its type, but got {unknown}")
    kept = _select(boxes_seen, scores, labels, **options, is_rotated=kind not in ("nms", nms))
    return _detections(boxes, scores, kept)


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """`sceneops.box_iou_rotated`; with mode "iof", the covered share of each of `bboxes1`."""
    if mode not in ["iou", "iof"]:
        raise ValueError(f"mode must be 'iou' or 'iof', but got '{mode}'")
    bboxes1, bboxes2 = _clockwise(bboxes1, clockwise), _clockwise(bboxes2, clockwise)
    if mode == "iou":
        return _nms.box_iou_rotated(bboxes1, bboxes2, aligned)

    # The intersection is recovered from the IoU, which is tiny for a small box in a large one.
    first, second = bboxes1.detach().double(), bboxes2.detach().double()
    iou = _nms.box_iou_rotated(first, second, aligned)
    area1, area2 = first[:, 2] * first[:, 3], second[:, 2] * second[:, 3]
    area1 = area1 if aligned else area1[:, None]
    iof = torch.where(iou > 0, iou / (1 + iou) * (1 + area2 / area1), iou)
    return _like_widened(iof.clamp(max=1), bboxes1)


def voxelization(
    points: Tensor,
    voxel_size: Iterable[float],
    coors_range: Iterable[float],
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """`Voxelization` as a function. The limits decide its result's type, so it is eager only."""
    grid = as_floats(voxel_size), as_floats(coors_range)
    if UNLIMITED in (max_points, max_voxels):
        return _voxel.voxelize_dynamic(points, *grid)
    return _voxel.voxelize(points, *grid, max_points, max_voxels)[:3]


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """`sceneops.dynamic_scatter`, giving the voxels' features and coordinates."""
    voxel_feats, voxel_coors, _, _ = _voxel.dynamic_scatter(feats, coors, reduce_type)
    return voxel_feats, voxel_coors


def _like_widened(values: Tensor, boxes: Tensor) -> Tensor:
    return values.to(torch.promote_types(boxes.dtype, torch.float32))


def _grown(boxes: Tensor, offset: int) -> Tensor:
    if offset not in [0, 1]:
        raise ValueError(f"offset must be 0 or 1, but got {offset}")
    if offset == 0:
        return boxes
    return torch.cat([boxes[..., :2], _like_widened(boxes[..., 2:], boxes) + 1], -1)


def _clockwise(boxes: Tensor, is_clockwise: bool) -> Tensor:
    return boxes if is_clockwise else torch.cat([boxes[..., :4], -boxes[..., 4:]], -1)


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
    kept = kept[:max_num] if max_num > 0 else kept
    return kept if rows is None else rows[kept]


def _detections(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([boxes[kept], scores[kept][:, None]], 1), kept
