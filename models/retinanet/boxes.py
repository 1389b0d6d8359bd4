"""Turns a head's maps into detections.

Tracing scripts these functions, so that a traced network reads sizes at run time.
"""

import torch
from torch import Tensor

from ..images import channels_first_shape


@torch.jit.script_if_tracing
def split_levels(rows: Tensor, features: list[Tensor], cells: Tensor) -> list[Tensor]:
    """Views a head's (B, anchors, K) result as a (B, A * K, H, W) map for each of the features.

    `cells` is (levels, A, 4), and holds each level's A anchors centred on the origin.
    """
    if len(features) != cells.size(0):
        raise ValueError(
            f"RetinaNet: expected a feature map for each of {cells.size(0)} levels of anchors, "
            f"got {len(features)}"
        )
    pixels = rows.unflatten(1, [-1, cells.size(1)]).flatten(2).transpose(1, 2)
    levels = pixels.split([x.size(2) * x.size(3) for x in features], dim=2)
    return [level.unflatten(2, x.shape[2:]) for level, x in zip(levels, features)]  # noqa: B905


@torch.jit.script_if_tracing
def select_candidates(
    logits: list[Tensor],
    deltas: list[Tensor],
    cells: Tensor,
    resized: Tensor,
    padded: Tensor,
    limit: int | None,
    score_thresh: float,
    max_log_growth: float,
) -> tuple[Tensor, Tensor]:
    """Returns boxes and scores for `nms_padded`: each level's `limit` best (anchor, class) pairs.

    The anchors cover the images `padded`, and the boxes are clipped to the images `resized`.
    """
    classes = logits[0].size(1) // cells.size(1)
    sizes = padded.shape[2:], resized.shape[2:]
    boxes, scores, _, _ = torch.ops.sceneops._anchor_candidates(
        logits, deltas, [], None, None, cells, classes, *sizes, limit, score_thresh, max_log_growth
    )
    return boxes, scores


def decode(references: Tensor, deltas: Tensor, divisors: Tensor, max_log_growth: float) -> Tensor:
    """Moves (..., 4) boxes by `deltas / divisors`: dx, dy, log dw and log dh. All broadcast."""
    low, high = references.chunk(2, -1)
    shifts, growths = (deltas / divisors).chunk(2, -1)
    sides = high - low
    centres = shifts * sides + (low + sides / 2)
    reach = growths.clamp(max=max_log_growth).exp() * sides / 2
    return torch.cat([centres - reach, centres + reach], -1)


def clip(boxes: Tensor, height: int, width: int) -> Tensor:
    """Clips (..., 4) boxes to an image."""
    x, y = boxes[..., 0::2].clamp(0, width), boxes[..., 1::2].clamp(0, height)
    return torch.stack([x, y], -1).flatten(-2)


@torch.jit.script_if_tracing
def finish(
    boxes: Tensor, scores: Tensor, count: Tensor, in_range: Tensor, resized: Tensor, images: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Scales boxes from pixels of `resized` to those of `images`, and marks images out of range."""
    return torch.ops.sceneops._finish_detections(
        boxes, scores, count, in_range, resized.shape[2:], channels_first_shape(images)[2:]
    )
