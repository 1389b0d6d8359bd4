"""Resizes frames to multiples of 64, as the pyramid needs, and the flow back to the frames' size.

Tracing scripts these functions, so that a traced network reads sizes and checks them at run time.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images import (
    channels_first_shape,
    check_range,
    pair_size,
    prepare,
    to_channels_first,
    to_floating,
)


def pyramid_size(frame1: Tensor, frame2: Tensor) -> list[int]:
    """Checks the frames' shapes, and returns their size rounded up to multiples of 64."""
    return [(side + 63) // 64 * 64 for side in pair_size("PWCNet", frame1, frame2)]


@torch.jit.script_if_tracing
def stack_frames(
    frame1: Tensor, frame2: Tensor, weight: Tensor, bgr: bool = False
) -> tuple[Tensor, Tensor]:
    """Joins two batches of N frames into one (2N, 3, H, W), resized up to multiples of 64.

    uint8 takes the dtype of `weight`, and (N, H, W, 3) frames are reversed if the network takes
    `bgr`. The second result says whether each pair is in range.
    """
    size = pyramid_size(frame1, frame2)
    frame1, frame2 = to_channels_first(frame1, bgr), to_channels_first(frame2, bgr)
    in_range = check_range("PWCNet: frame1", frame1) & check_range("PWCNet: frame2", frame2)
    frames = torch.cat([to_floating(frame1, weight), to_floating(frame2, weight)])
    return F.interpolate(frames, size, mode="bilinear", align_corners=False), in_range


@torch.jit.script_if_tracing
def prepare_frames(
    frame1: Tensor,
    frame2: Tensor,
    mean: float,
    std: float,
    bgr: bool,
    channels: int,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """`stack_frames` for serving: one kernel, which also standardises and adds zero channels."""
    size, frames = pyramid_size(frame1, frame2), [frame1, frame2]
    return prepare("PWCNet: frame", frames, size, size, [mean] * 3, [std] * 3, bgr, channels, dtype)


@torch.jit.script_if_tracing
def resize_flow(flow: Tensor, target: Tensor) -> Tensor:
    """Resizes an (N, 2, h, w) flow to the size of `target`, and scales its vectors to match."""
    height, width = channels_first_shape(target)[2:]
    u = flow[:, 0] * (width / flow.size(3))
    v = flow[:, 1] * (height / flow.size(2))
    rescaled = torch.stack([u, v], dim=1)
    return F.interpolate(rescaled, [height, width], mode="bilinear", align_corners=False)


def neighbours(flow: Tensor, reach: int) -> list[Tensor]:
    """Returns the flows on a 3x3 grid, row by row: `reach` pixels apart, but within the map."""
    padded = F.pad(flow, [reach, reach, reach, reach], mode="replicate")
    rows = [padded[:, :, : -2 * reach], padded[:, :, reach:-reach], padded[:, :, 2 * reach :]]
    flows: list[Tensor] = []
    for row in rows:
        flows += [row[..., : -2 * reach], row[..., reach:-reach], row[..., 2 * reach :]]
    return flows


def propagate(flow: Tensor, gains: Tensor, reach: int, margin: float, sharpness: float) -> Tensor:
    """Gives a pixel the flow of the best of its `neighbours`, if that gains more than `margin`.

    A softmax stands in for the choice, which rounding could flip.
    """
    before, own, after = gains.type_as(flow).split([4, 1, 4], dim=1)
    weights = (sharpness * torch.cat([before - margin, own, after - margin], dim=1)).softmax(1)
    return (weights[:, None] * torch.stack(neighbours(flow, reach), dim=2)).sum(2)


@torch.jit.script_if_tracing
def upsample_convex(flow: Tensor, logits: Tensor) -> Tensor:
    """Doubles a flow's size and vectors, and can keep its edges sharp.

    Each new pixel is a mean of its parent's 3x3 neighbours, weighted by a softmax. The 36 channels
    of `logits` are in the order: the pixel's row, its column, the neighbour's row, its column.
    """
    count, _, height, width = flow.shape
    weights = logits.type_as(flow).reshape(count, 1, 4, 9, height, width).softmax(3)
    pixels = (weights * torch.stack(neighbours(2 * flow, 1), dim=2)[:, :, None]).sum(3)
    return F.pixel_shuffle(pixels.flatten(1, 2), 2)


@torch.jit.script_if_tracing
def resize_served_flow(
    flow: Tensor, target: Tensor, scale: float = 1.0, in_range: Tensor | None = None
) -> Tensor:
    """`resize_flow` for serving: one kernel, which also scales and applies `nan_unless`."""
    return torch.ops.sceneops._resize_flow(flow, channels_first_shape(target)[2:], scale, in_range)
