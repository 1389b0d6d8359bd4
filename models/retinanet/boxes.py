"""Lays out anchors, and turns the network's offsets from them into boxes.

Tracing scripts these functions, so that a traced network reads sizes and devices at run time.
"""

import torch
from torch import Tensor


@torch.jit.script_if_tracing
def widen(tensor: Tensor) -> Tensor:
    """Converts half types to float32, since they are too coarse for coordinates and scores."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


@torch.jit.script_if_tracing
def lay_anchors(cells: Tensor, features: list[Tensor], images: Tensor) -> list[Tensor]:
    """Returns each level's (rows * columns * A, 4) anchors, in pixels of `images`.

    `cells` is (levels, A, 4), and holds each level's A anchors centred on the origin.
    """
    if len(features) != cells.size(0):
        raise ValueError(
            f"RetinaNet: expected a feature map for each of {cells.size(0)} levels of anchors, "
            f"got {len(features)}"
        )
    anchors = []
    for level, feature in enumerate(features):
        rows, columns = feature.size(2), feature.size(3)
        x = torch.arange(columns, device=cells.device) * (images.size(3) // columns)
        y = torch.arange(rows, device=cells.device) * (images.size(2) // rows)
        x, y = x.expand(rows, columns), y[:, None].expand(rows, columns)
        anchors.append((torch.stack([x, y, x, y], dim=2)[:, :, None] + cells[level]).flatten(0, 2))
    return anchors


@torch.jit.script_if_tracing
def decode(offsets: Tensor, anchors: Tensor, max_log_growth: float, images: Tensor) -> Tensor:
    """Applies (B, N, 4) deltas dx, dy, log dw, log dh to anchors, and clips to `images`.

    The boxes are x1, y1, x2, y2. `max_log_growth` caps log dw and log dh.
    """
    anchors = anchors.to(offsets.dtype)
    sides = anchors[..., 2:] - anchors[..., :2]
    centres = offsets[..., :2] * sides + (anchors[..., :2] + 0.5 * sides)
    reach = 0.5 * (offsets[..., 2:].clamp(max=max_log_growth).exp() * sides)
    corners = torch.stack([centres - reach, centres + reach], dim=-2)
    x = corners[..., 0].clamp(0, images.size(3))
    y = corners[..., 1].clamp(0, images.size(2))
    return torch.stack([x, y], dim=-1).flatten(-2)
