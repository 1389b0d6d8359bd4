"""Lays the masks of boxes onto their images."""

import torch
from torch import Tensor


def paste_masks(masks: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """Resizes each mask to its box in an image, as torchvision's Mask R-CNN does.

    Args:
        masks: (..., S, S) probabilities across each box.
        boxes: (..., 4) rows of x1, y1, x2, y2.
        height: That of the image.
        width: That of the image.

    Returns:
        (..., height, width) probabilities. They fade to 0 at a box's edge.
    """
    rows = _weights(boxes[..., 1], boxes[..., 3], masks.size(-2), height)
    columns = _weights(boxes[..., 0], boxes[..., 2], masks.size(-1), width)
    pasted = rows.to(masks.dtype) @ masks @ columns.to(masks.dtype).transpose(-1, -2)
    return pasted.to(masks.dtype)  # Autocast narrows a product.


def _weights(low: Tensor, high: Tensor, cells: int, pixels: int) -> Tensor:
    """The (..., pixels, cells) weights of bilinear resizing along one axis.

    torchvision adds a cell of zeros at each end, grows the box to match, and truncates its ends.
    """
    centre, reach = (high + low) / 2, (high - low) / 2 * ((cells + 2) / cells)
    first, last = (centre - reach).trunc().unsqueeze(-1), (centre + reach).trunc().unsqueeze(-1)
    offsets = torch.arange(pixels, device=low.device) - first + 0.5
    positions = offsets * ((cells + 2) / (last - first + 1).clamp(min=1)) - 1.5
    return (1 - (positions.unsqueeze(-1) - torch.arange(cells, device=low.device)).abs()).relu()
