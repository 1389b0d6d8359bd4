"""The second stage: classes, boxes and masks for a fixed number of proposals."""

from typing import Any

import torch
from torch import Tensor, nn

from sceneops import multiscale_roi_align, nms_padded

from ..retinanet.boxes import clip, decode
from ..retinanet.wrapper import positive


class RoIHeads(nn.Module):
    """Gives the detections of torchvision's `RoIHeads`, and shares its layers.

    Args:
        heads: That module.
        scales: The scale of each of the backbone's maps, by name.
        settings: The values of the `box_` options.
        has_masks: Whether to keep the layers for `masks`.
    """

    divisors: Tensor

    def __init__(
        self, heads: Any, scales: dict[str, float], settings: dict[str, Any], has_masks: bool
    ) -> None:
        super().__init__()
        self.box_roi_pool = _Pooler(heads.box_roi_pool, scales)
        self.box_head, self.box_predictor = heads.box_head, heads.box_predictor
        if has_masks:
            self.mask_roi_pool = _Pooler(heads.mask_roi_pool, scales)
            self.mask_head, self.mask_predictor = heads.mask_head, heads.mask_predictor
        self.score_thresh = float(settings["box_score_thresh"])
        self.nms_thresh = float(settings["box_nms_thresh"])
        self.detections_per_img = positive("FasterRCNN", settings, "box_detections_per_img")
        self.max_log_growth = float(heads.box_coder.bbox_xform_clip)
        divisors = torch.tensor(heads.box_coder.weights, device=next(heads.parameters()).device)
        self.register_buffer("divisors", divisors, persistent=False)

    def forward(
        self, features: list[Tensor], proposals: Tensor, are_real: Tensor, resized: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns padded boxes within the images `resized`, scores, labels and counts."""
        logits, deltas = self.box_predictor(self.box_head(self.box_roi_pool(features, proposals)))
        boxes, scores = _candidates(
            logits, deltas, proposals, are_real, resized, self.divisors, self.max_log_growth
        )
        boxes, scores, labels, _, count = nms_padded(
            boxes, scores, self.nms_thresh, self.detections_per_img, self.score_thresh
        )
        return boxes, scores, labels, count

    def masks(self, features: list[Tensor], boxes: Tensor, labels: Tensor) -> Tensor:
        """Returns a (B, M, S, S) mask across each of the (B, M, 4) boxes, and zeros for padding."""
        logits = self.mask_predictor(self.mask_head(self.mask_roi_pool(features, boxes)))
        rows = labels.view(-1, 1, 1, 1)
        own = logits.gather(1, rows.clamp(min=0).expand_as(logits[:, :1])).to(boxes.dtype)
        masks = torch.where(rows >= 0, own.sigmoid(), 0.0)
        return masks[:, 0].unflatten(0, [-1, self.detections_per_img])


class _Pooler(nn.Module):
    """A `MultiScaleRoIAlign` with known scales, for a list of maps and (B, K, 4) boxes."""

    def __init__(self, pooler: Any, scales: dict[str, float]) -> None:
        super().__init__()
        self.levels = [i for i, name in enumerate(scales) if name in pooler.featmap_names]
        if not self.levels:
            raise ValueError(
                f"FasterRCNN: expected a pooler to name one of the maps {list(scales)}, "
                f"got {pooler.featmap_names}"
            )
        self.scales = [scale for name, scale in scales.items() if name in pooler.featmap_names]
        self.height, self.width = pooler.output_size
        self.sampling_ratio = pooler.sampling_ratio
        self.canonical_scale = float(pooler.canonical_scale)
        self.canonical_level = pooler.canonical_level

    def forward(self, features: list[Tensor], boxes: Tensor) -> Tensor:
        return multiscale_roi_align(
            [features[level] for level in self.levels],
            boxes,
            self.scales,
            self.height,
            self.width,
            self.sampling_ratio,
            False,
            self.canonical_scale,
            self.canonical_level,
        )


@torch.jit.script_if_tracing
def _candidates(
    logits: Tensor,
    deltas: Tensor,
    proposals: Tensor,
    are_real: Tensor,
    resized: Tensor,
    divisors: Tensor,
    max_log_growth: float,
) -> tuple[Tensor, Tensor]:
    """(B, R, classes, 4) boxes and their scores, which are -inf for the background and slivers."""
    shape = [-1, proposals.size(1), logits.size(1)]
    scores = logits.to(proposals.dtype).softmax(1).reshape(shape)
    deltas = deltas.to(proposals.dtype).reshape(shape + [4])  # noqa: RUF005 - for TorchScript
    boxes = decode(proposals.unsqueeze(2), deltas, divisors, max_log_growth)
    boxes = clip(boxes, resized.size(2), resized.size(3))
    is_wanted = ((boxes[..., 2:] - boxes[..., :2]) >= 1e-2).all(3) & are_real.unsqueeze(2)
    is_object = torch.arange(logits.size(1), device=logits.device) > 0
    return boxes, torch.where(is_wanted & is_object, scores, float("-inf"))
