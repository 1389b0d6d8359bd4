"""Normalises, resizes and pads images for the network, and scales boxes back to the images.

Tracing scripts these functions, so that a traced network reads sizes and checks them at run time.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images import check_range, to_floating


@torch.jit.script_if_tracing
def normalize(images: Tensor, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """Checks a (B, 3, H, W) batch and standardises it, in the dtype of `mean`.

    The second result says whether each image is in range.
    """
    channels = mean.size(0)
    if images.dim() != 4 or images.size(1) != channels or images.numel() == 0:
        raise ValueError(
            f"RetinaNet: expected images of a non-empty shape (B, {channels}, H, W), "
            f"got {list(images.shape)}"
        )
    in_range = check_range("RetinaNet: images", images)
    return (to_floating(images, mean).to(mean.dtype) - mean) / std, in_range


@torch.jit.script_if_tracing
def resize_within(images: Tensor, min_size: int, max_size: int) -> Tensor:
    """Scales the shorter side to `min_size`, or less if the longer one would pass `max_size`."""
    height, width = images.size(2), images.size(3)
    # Rounds as eager torchvision does, which at times leaves a side one pixel short.
    least, most = min_size / min(height, width), max_size / max(height, width)
    if torch.jit.is_scripting():
        size = [int(side * min(least, most)) for side in [height, width]]
    else:  # `min` and `int` would hold a program from torch.export to its example's sizes.
        # Inductor's C++ truncates the arguments of a minimum, so it gets integers.
        size = [
            torch.sym_min(torch.sym_int(side * least), torch.sym_int(side * most))
            for side in [height, width]
        ]
    size = [max(side, 1) for side in size]
    return F.interpolate(images, size, mode="bilinear", align_corners=False)


@torch.jit.script_if_tracing
def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Pads (B, C, H, W) images with zeros, below and on the right, to multiples of `multiple`."""
    height, width = images.size(2), images.size(3)
    below = (height + multiple - 1) // multiple * multiple - height
    right = (width + multiple - 1) // multiple * multiple - width
    return F.pad(images, [0, right, 0, below])


@torch.jit.script_if_tracing
def rescale_boxes(boxes: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Scales (..., 4) boxes from pixels of the images `source` to pixels of the images `target`."""
    x = boxes[..., 0::2] * (target.size(3) / source.size(3))
    y = boxes[..., 1::2] * (target.size(2) / source.size(2))
    return torch.stack([x, y], dim=-1).flatten(-2)
