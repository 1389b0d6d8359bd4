"""NMS and RoIAlign."""

import math

import torch
from torch import Tensor

from ._nodes import Attribute, node, widened


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return _suppress(boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    return _suppress(boxes, scores, idxs, iou_threshold)


def _suppress(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    if threshold < 0:
        raise ValueError(f"nms: ONNX needs an iou_threshold of at least 0, but got {threshold}")
    count = scores.size(0)
    scores = widened(scores)
    order = scores.masked_fill(scores.isnan(), math.inf).topk(count).indices  # Stable in ONNX.
    boxes = boxes.float().index_select(0, order)
    # ONNX would swap the corners of an inverted box, which overlaps nothing here.
    boxes = torch.cat([boxes[:, :2], torch.max(boxes[:, :2], boxes[:, 2:])], 1)
    places = torch.arange(count, device=boxes.device)
    ranks = (count - places).float()[None]
    if labels is not None:
        # A row of scores for each label. Shifting each label's boxes instead would round them.
        labels = labels.double().index_select(0, order)
        ranks = ranks * (labels.unique()[:, None] == labels[None]).float()
    limits = [
        places.new_full([1], torch.iinfo(torch.int32).max),
        ranks.new_full([1], min(threshold, 1.0)),
        ranks.new_full([1], 0.5),
    ]

    def select(boxes: Tensor, ranks: Tensor, *_: Tensor) -> Tensor:
        if not torch.jit.is_tracing():  # Any size that depends on the data will do.
            return ranks.nonzero()
        best, rows = torch.nn.functional.pad(ranks[0], [0, 0, 1, 0]).max(0)
        kept = torch.ops.sceneops.batched_nms(boxes[0], best, rows, threshold)
        return torch.stack([kept * 0, rows[kept] - 1, kept], 1)

    kept = node("NonMaxSuppression", [boxes[None], ranks[None], *limits], {}, select)[:, 2]
    # This merges the labels by score. It also hides the stand-in size of `select` from the caller.
    marks = torch.full_like(places, -1).scatter(0, kept, kept)
    return order.index_select(0, (marks >= 0).nonzero()[:, 0])


def roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    features = widened(input)
    rois = rois.to(features.dtype)
    images = rois[:, 0].long()
    # onnxruntime fails on the RoIs that give zeros here.
    is_valid = ((rois * 0).sum(1) == 0) & (images >= 0) & (images < input.size(0))
    corners, images = rois[:, 1:].masked_fill(~is_valid[:, None], 0), images * is_valid.long()
    options = float(spatial_scale), int(pooled_height), int(pooled_width), int(sampling_ratio)
    attributes: dict[str, Attribute] = {
        "spatial_scale": options[0],
        "output_height": options[1],
        "output_width": options[2],
        "sampling_ratio": max(options[3], 0),
        "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
    }

    def pool(features: Tensor, corners: Tensor, images: Tensor) -> Tensor:
        if not torch.jit.is_tracing():
            return features.new_empty(corners.size(0), features.size(1), *options[1:3])
        rois = torch.cat([images[:, None].to(corners.dtype), corners], 1)
        return torch.ops.sceneops.roi_align(features, rois, *options, aligned)

    pooled = node("RoiAlign", [features, corners, images], attributes, pool)
    return pooled.masked_fill(~is_valid[:, None, None, None], 0).to(input.dtype)


def multiscale_roi_align(
    levels: list[Tensor],
    rois: Tensor,
    spatial_scales: list[float],
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
) -> Tensor:
    rois = widened(rois)
    if rois.dim() == 3:
        images = torch.arange(rois.size(0), device=rois.device).to(rois.dtype)[:, None, None]
        rois = torch.cat([images.expand(-1, rois.size(1), 1), rois], 2).flatten(0, 1)
    options = pooled_height, pooled_width, sampling_ratio, aligned
    if len(levels) == 1:
        return roi_align(levels[0], rois, spatial_scales[0], *options)
    finest, coarsest = (int(-math.log2(spatial_scales[end])) for end in (0, -1))
    sides = ((rois[:, 3] - rois[:, 1]) * (rois[:, 4] - rois[:, 2])).sqrt()
    chosen = (canonical_level + (sides / canonical_scale).log2() + 1e-6).floor()
    chosen = chosen.clamp(finest, coarsest).masked_fill(sides.isnan(), finest - 1) - finest
    result = levels[0].new_zeros(rois.size(0), levels[0].size(1), pooled_height, pooled_width)
    for index, (level, scale) in enumerate(zip(levels, spatial_scales, strict=True)):
        rows = (chosen == index).nonzero()[:, 0]
        pooled = roi_align(level, rois.index_select(0, rows), scale, *options)
        result = result.scatter(0, rows[:, None, None, None].expand_as(pooled), pooled)
    return result
