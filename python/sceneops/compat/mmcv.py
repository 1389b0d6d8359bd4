"""Drop-in replacements for the operators and layers of `mmcv.ops` that sceneops has."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sceneops import _nms, _roi_align, _voxel
from sceneops._correlation import IntOrPair, correlation
from sceneops._numbers import passes_numbers, plain, takes_numbers
from sceneops._voxel_modules import UNLIMITED, DynamicScatter, Voxelization
from sceneops.compat._arguments import as_scale, height_and_width, on_device_of
from sceneops.compat._mmcv_attention import (
    MultiScaleDeformableAttention,
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn_pytorch,
)
from sceneops.compat._mmcv_deform_conv import (
    DeformConv2d,
    DeformConv2dPack,
    ModulatedDeformConv2d,
    ModulatedDeformConv2dPack,
    deform_conv2d,
    modulated_deform_conv2d,
)

__all__ = [
    "Correlation",
    "DeformConv2d",
    "DeformConv2dPack",
    "DynamicScatter",
    "ModulatedDeformConv2d",
    "ModulatedDeformConv2dPack",
    "MultiScaleDeformableAttention",
    "MultiScaleDeformableAttnFunction",
    "RoIAlign",
    "Voxelization",
    "batched_nms",
    "box_iou_rotated",
    "deform_conv2d",
    "dynamic_scatter",
    "modulated_deform_conv2d",
    "multi_scale_deformable_attn_pytorch",
    "nms",
    "nms_rotated",
    "roi_align",
    "soft_nms",
    "voxelization",
]


class Correlation(nn.Module):
    """`sceneops.correlation` as mmcv's module, over a square patch of shifts.

    Args:
        kernel_size: The size of the window.
        max_displacement: The number of shifts on each side of zero, along each axis.
        stride: The step between windows.
        padding: How far windows reach past each border.
        dilation: The step between the pixels of a window.
        dilation_patch: The step between shifts.
    """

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
        """Correlates two (N, C, H, W) feature maps.

        Returns:
            The (N, D, D, oH, oW) sums of products, where `D = 2 * max_displacement + 1`.
        """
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
        """Lists the options for `print(module)`."""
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
        return _nms.box_iou_rotated(bboxes1, bboxes2, aligned)

    # The intersection is recovered from the IoU, which is tiny for a small box in a large one.
    first, second = bboxes1.detach().double(), bboxes2.detach().double()
    iou = _nms.box_iou_rotated(first, second, aligned)
    area1, area2 = first[:, 2] * first[:, 3], second[:, 2] * second[:, 3]
    area1 = area1 if aligned else area1[:, None]
    iof = torch.where(iou > 0, iou / (1 + iou) * (1 + area2 / area1), iou)
    return _to_compute_dtype(iof.clamp(max=1), bboxes1)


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
    """Runs `sceneops.roi_align` or `sceneops.roi_align_max` with mmcv's arguments.

    Args:
        input: (N, C, H, W) features.
        rois: (K, 5) rows of image index, x1, y1, x2, y2.
        output_size: The number of bins, as an int or a (height, width) pair.
        spatial_scale: The factor from the RoIs' coordinates to pixels of `input`.
        sampling_ratio: The number of samples along each side of a bin. With 0, the side's length in
            pixels, rounded up, is used.
        pool_mode: "avg" for the mean of a bin's samples, or "max" for their maximum.
        aligned: Whether pixel centres lie at 0.5, 1.5 and so on, instead of on integers.

    Returns:
        A (K, C, height, width) tensor in the dtype of `input`.
    """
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
    """`roi_align` as mmcv's module. The first five arguments are that function's options.

    As in mmcv, `use_torchvision=True` takes the mean whatever `pool_mode` says, though torchvision
    is not needed. `out_size` and `sample_num` are the older names of `output_size` and
    `sampling_ratio`. One of `output_size` and `out_size` is required.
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
        """Pools (K, 5) RoIs from (N, C, H, W) features, giving (K, C, *output_size).

        Each RoI is a row of image index, x1, y1, x2, y2.
        """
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
        """Lists the options for `print(module)`."""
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
    """Voxelizes one cloud, as `Voxelization` does. It cannot be scripted.

    Args:
        points: (N, C) rows that start with x, y, z.
        voxel_size: A voxel's size along x, y and z.
        coors_range: The grid's bounds, as x_min, y_min, z_min, x_max, y_max, z_max.
        max_points: The most points that a voxel keeps, or -1 for dynamic mode.
        max_voxels: The most voxels to keep, or -1 for dynamic mode.
        deterministic: Ignored, since the result is always deterministic.

    Returns:
        The `(voxels, coors, num_points)` of `sceneops.voxelize`, or in dynamic mode the (N, 3)
        coordinates of `sceneops.voxelize_dynamic`.
    """
    grid = list(plain(voxel_size)), list(plain(coors_range))
    if _is_unlimited(max_points) or _is_unlimited(max_voxels):
        return _voxel.voxelize_dynamic(points, *grid)
    return _voxel.voxelize(points, *grid, max_points, max_voxels)[:3]


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """Runs `sceneops.dynamic_scatter` with mmcv's arguments and results. On CUDA it synchronises.

    Args:
        feats: (N, C) features.
        coors: (N, D) int32 or int64 coordinates. A row with a negative entry is left out.
        reduce_type: "sum", "mean" or "max".

    Returns:
        `(voxel_feats, voxel_coors)`, of shapes (M, C) and (M, D), in lexicographic order of the
        coordinates.
    """
    voxel_feats, voxel_coors, _, _ = _voxel.dynamic_scatter(feats, coors, reduce_type)
    return voxel_feats, voxel_coors


def _is_unlimited(limit: int) -> bool:
    # A traced limit counts as a real one. If it is -1 in a later run, the operator raises.
    return not (torch.jit.is_tracing() and isinstance(limit, Tensor)) and limit == UNLIMITED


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
