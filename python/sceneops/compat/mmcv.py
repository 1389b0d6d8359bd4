"""Stands in for `mmcv.ops`."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sceneops import _nms, _roi_align, _voxel
from sceneops._correlation import IntOrPair, correlation
from sceneops._numbers import passes_numbers, plain, takes_numbers
from sceneops._voxel_modules import UNLIMITED, DynamicScatter, Voxelization
from sceneops.compat._arguments import as_scale, height_and_width, on_device_of

__all__ = [
    "Correlation",
    "DynamicScatter",
    "RoIAlign",
    "Voxelization",
    "batched_nms",
    "box_iou_rotated",
    "dynamic_scatter",
    "nms",
    "nms_rotated",
    "roi_align",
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
        max_displacement = plain(max_displacement)
        if max_displacement < 0:
            raise ValueError(f"max_displacement must not be negative, but got {max_displacement}")
        self.kernel_size = plain(kernel_size)
        self.max_displacement = max_displacement
        self.stride = plain(stride)
        self.padding = plain(padding)
        self.dilation = plain(dilation)
        self.dilation_patch = plain(dilation_patch)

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
    """`sceneops.nms`, giving the kept boxes with their scores as (K, 5), and their indices.

    `offset`, 0 or 1, is added to every width and height. A positive `score_threshold` leaves only
    the scores above it, and a positive `max_num` cuts the result. NumPy boxes give NumPy results.
    `iou_thr` is the older name of `iou_threshold`.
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
    kept = _select(_grown(boxes, offset), scores, None, iou_threshold, score_threshold, max_num)
    dets, kept = _detections(boxes, scores, kept)
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a lone test.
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
    """`sceneops.nms_rotated`, giving the kept boxes and scores as (K, 6), and their indices."""
    if dets.dim() == 1 and dets.numel() == 0:  # What an empty list gives.
        dets = dets.reshape(0, 5)
    kept = _nms.nms_rotated(_clockwise(dets, clockwise), scores, iou_threshold, labels)
    return _detections(dets, scores, kept)


@passes_numbers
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
    is_agnostic = plain(options.pop("class_agnostic", class_agnostic))
    labels = None if is_agnostic or idxs is None else on_device_of(boxes, idxs)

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


@takes_numbers
def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """`sceneops.box_iou_rotated`; with mode "iof", the covered share of each of `bboxes1`.

    Columns past the fifth, such as a score, are ignored.
    """
    if mode not in ["iou", "iof"]:
        raise ValueError(f"mode must be 'iou' or 'iof', but got '{mode}'")
    bboxes1, bboxes2 = _clockwise(bboxes1, clockwise), _clockwise(bboxes2, clockwise)
    if bboxes1.dtype != bboxes2.dtype:
        dtype = torch.promote_types(bboxes1.dtype, bboxes2.dtype)
        bboxes1, bboxes2 = bboxes1.to(dtype), bboxes2.to(dtype)
    if mode == "iou":
        return _nms.box_iou_rotated(bboxes1, bboxes2, aligned)

    # The intersection is recovered from the IoU, which is tiny for a small box in a large one.
    first, second = bboxes1.detach().double(), bboxes2.detach().double()
    iou = _nms.box_iou_rotated(first, second, aligned)
    area1, area2 = first[:, 2] * first[:, 3], second[:, 2] * second[:, 3]
    area1 = area1 if aligned else area1[:, None]
    iof = torch.where(iou > 0, iou / (1 + iou) * (1 + area2 / area1), iou)
    return _like_widened(iof.clamp(max=1), bboxes1)


@takes_numbers
def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """`sceneops.roi_align`, or with `pool_mode` "max" `sceneops.roi_align_max`."""
    _check_pool_mode(pool_mode)
    height, width = height_and_width(output_size)
    arguments = input, rois, spatial_scale, height, width, sampling_ratio, aligned
    if pool_mode == "max":
        return _roi_align.roi_align_max(*arguments)
    return _roi_align.roi_align(*arguments)


def _check_pool_mode(pool_mode: str) -> None:
    if pool_mode not in ["avg", "max"]:
        raise ValueError(f"pool_mode must be 'avg' or 'max', but got '{pool_mode}'")


class RoIAlign(nn.Module):
    """`roi_align` as a module.

    As in mmcv, `use_torchvision` gives the mean whatever `pool_mode` says, and `out_size` and
    `sample_num` are the older names of `output_size` and `sampling_ratio`.
    """

    def __init__(
        self,
        output_size: IntOrPair | None = None,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        pool_mode: str = "avg",
        aligned: bool = True,
        use_torchvision: bool = False,
        *,
        out_size: IntOrPair | None = None,
        sample_num: int | None = None,
    ) -> None:
        super().__init__()
        if (output_size is None) == (out_size is None):
            raise TypeError("RoIAlign needs either output_size or its older name, out_size")
        if sample_num is not None and sampling_ratio != 0:
            raise TypeError("RoIAlign takes sampling_ratio or its older name, sample_num, not both")
        _check_pool_mode(pool_mode)
        self.output_size = height_and_width(plain(output_size if out_size is None else out_size))
        self.spatial_scale = as_scale(spatial_scale)
        ratio = plain(sampling_ratio if sample_num is None else sample_num)
        self.sampling_ratio = int(ratio) if isinstance(ratio, float) else ratio
        self.pool_mode = pool_mode
        self.aligned = plain(aligned)
        self.use_torchvision = bool(use_torchvision)

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        mode = "avg" if self.use_torchvision else self.pool_mode
        return roi_align(
            input,
            rois,
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            mode,
            self.aligned,
        )

    def extra_repr(self) -> str:
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}, pool_mode={self.pool_mode}, "
            f"aligned={self.aligned}, use_torchvision={self.use_torchvision}"
        )


@passes_numbers
def voxelization(
    points: Tensor,
    voxel_size: Iterable[float],
    coors_range: Iterable[float],
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """`Voxelization` as a function. The limits decide its result's type, so no script takes it."""
    grid = list(plain(voxel_size)), list(plain(coors_range))
    if _is_unlimited(max_points) or _is_unlimited(max_voxels):
        return _voxel.voxelize_dynamic(points, *grid)
    return _voxel.voxelize(points, *grid, max_points, max_voxels)[:3]


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """`sceneops.dynamic_scatter`, giving the voxels' features and coordinates."""
    voxel_feats, voxel_coors, _, _ = _voxel.dynamic_scatter(feats, coors, reduce_type)
    return voxel_feats, voxel_coors


def _is_unlimited(limit: int) -> bool:
    # A limit that a trace follows is handed on, and the operator refuses it should it become -1.
    return not (torch.jit.is_tracing() and isinstance(limit, Tensor)) and limit == UNLIMITED


def _like_widened(values: Tensor, boxes: Tensor) -> Tensor:
    return values.to(torch.promote_types(boxes.dtype, torch.float32))


@takes_numbers
def _grown(boxes: Tensor, offset: int) -> Tensor:
    if offset not in [0, 1]:
        raise ValueError(f"offset must be 0 or 1, but got {offset}")
    if offset == 0:
        return boxes
    return torch.cat([boxes[..., :2], _like_widened(boxes[..., 2:], boxes) + 1], -1)


@takes_numbers
def _clockwise(boxes: Tensor, is_clockwise: bool) -> Tensor:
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
    kept = kept[:max_num] if max_num > 0 else kept
    return kept if rows is None else rows[kept]


def _detections(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([boxes[kept], scores[kept][:, None]], 1), kept
