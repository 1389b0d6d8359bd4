"""The form of RetinaNet that `sceneops.export.optimize` gives."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops import nms_padded
from sceneops.export.optimize import optimize

from .boxes import finish
from .fused_head import FusedHead, head_regions, widen
from .resizing import prepare_in_one_pass
from .stock import is_stock_head, is_stock_resnet

# cuDNN pads three channels to four in every call.
STEM_CHANNELS = 4


def serving_form(model: Any, dtype: torch.dtype) -> nn.Module:
    """Returns the serving form of a `RetinaNet`, or the model itself for the general rewriting."""
    if len(model.mean) != 3 or not is_stock_head(model.head):
        return model
    # As in the general rewriting, weights that are not float32 keep their dtype.
    precision = dtype if model.mean.dtype == torch.float32 else model.mean.dtype
    try:
        head = FusedHead(model.head, precision)
    except ValueError:
        return model
    return ServingRetinaNet(model, head, dtype)


class ServingRetinaNet(nn.Module):
    """An inference-only copy of a `RetinaNet` for RGB images, with the same `forward`.

    Args:
        model: The `RetinaNet`. It is not changed.
        head: Its head, fused.
        dtype: That of the convolutions.
    """

    cell_anchors: Tensor

    def __init__(self, model: Any, head: FusedHead, dtype: torch.dtype) -> None:
        super().__init__()
        self._image_inputs, self._output_names = model._image_inputs, model._output_names
        self.mean = model.mean.flatten().tolist()
        self.std = model.std.flatten().expand(3).tolist()
        self.min_size, self.max_size = model.min_size, model.max_size
        self.fixed_size, self.size_divisible = model.fixed_size, model.size_divisible
        self.score_thresh, self.nms_thresh = float(model.score_thresh), float(model.nms_thresh)
        self.topk_candidates, self.max_log_growth = model.topk_candidates, model.max_log_growth
        self.detections_per_img = model.detections_per_img
        self.register_buffer("cell_anchors", widen(model.cell_anchors))

        self.backbone, self.channels, self.image_dtype = serving_backbone(
            model.backbone, dtype, model.mean.dtype
        )
        self.has_fused_stem = self.channels == STEM_CHANNELS
        self.head = head

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Detects objects, as `RetinaNet.forward` does."""
        if not isinstance(images, Tensor):
            raise TypeError("RetinaNet: expected images in one (B,3,H,W) tensor; use torch.stack")
        resized, padded, in_range = prepare_in_one_pass(
            images,
            self.mean,
            self.std,
            self.min_size,
            self.max_size,
            self.fixed_size,
            self.size_divisible,
            self.channels,
            self.image_dtype,
        )
        maps = self.backbone(padded if self.has_fused_stem else padded.contiguous())
        features = [maps] if isinstance(maps, Tensor) else list(maps.values())
        logits, deltas = self.head(features)
        boxes, scores = _select_candidates(
            logits,
            deltas,
            features,
            self.head.logits.bias,
            self.head.deltas.bias,
            self.cell_anchors,
            self.head.classes,
            padded,
            resized,
            self.topk_candidates,
            self.score_thresh,
            self.max_log_growth,
        )
        boxes, scores, labels, _, count = nms_padded(
            boxes, scores, self.nms_thresh, self.detections_per_img, self.score_thresh
        )
        boxes, scores, count = finish(boxes, scores, count, in_range, resized, images)
        return boxes, scores, labels, count


@torch.jit.script_if_tracing
def _select_candidates(
    logits: list[Tensor],
    deltas: list[Tensor],
    features: list[Tensor],
    logit_bias: Tensor,
    delta_bias: Tensor,
    cells: Tensor,
    classes: int,
    padded: Tensor,
    resized: Tensor,
    limit: int | None,
    score_thresh: float,
    max_log_growth: float,
) -> tuple[Tensor, Tensor]:
    """`boxes.select_candidates`, for the maps of a `FusedHead`."""
    head = logits, deltas, head_regions(features), logit_bias, delta_bias, cells, classes
    boxes, scores, _, _ = torch.ops.sceneops._anchor_candidates(
        *head, padded.shape[2:], resized.shape[2:], limit, score_thresh, max_log_growth
    )
    return boxes, scores


def serving_backbone(
    backbone: Any, dtype: torch.dtype, own_dtype: torch.dtype
) -> tuple[nn.Module, int, torch.dtype]:
    """Optimises a backbone whose weights are `own_dtype`.

    Returns:
        The copy, and the channels and the dtype of its images. With `STEM_CHANNELS` they may be
        channels-last, and its maps are then too.
    """
    if is_stock_resnet(backbone):
        widened = copy.deepcopy(backbone)
        stem = widened.body.conv1
        stem.in_channels = STEM_CHANNELS
        stem.weight = nn.Parameter(F.pad(stem.weight, (0, 0, 0, 0, 0, STEM_CHANNELS - 3)))
        if is_wholly_fused(fused := optimize(widened, dtype)):
            return fused, STEM_CHANNELS, dtype if own_dtype == torch.float32 else own_dtype
    return optimize(backbone, dtype), 3, own_dtype


def is_wholly_fused(module: nn.Module) -> bool:
    """Returns whether `optimize` replaced every layer. One that it kept takes only one dtype."""
    return not any(
        x.weight.numel() for x in module.modules() if isinstance(x, nn.Conv2d | nn.Linear)
    )
