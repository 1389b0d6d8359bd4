"""Resizes frames to multiples of 64, as the pyramid needs, and the flow back to the frames' size.

Tracing scripts these functions, so that a traced network reads sizes and checks them at run time.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images import check_range, to_floating


@torch.jit.script_if_tracing
def stack_frames(frame1: Tensor, frame2: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Joins two (N, 3, H, W) batches into one of 2N, resized up to multiples of 64.

    uint8 takes the dtype of `weight`. The second result says whether each pair is in range.
    """
    if frame1.dim() != 4 or frame1.size(1) != 3 or frame1.shape != frame2.shape:
        raise ValueError(
            "PWCNet: expected frame1 and frame2 of one shape (N, 3, H, W), "
            f"got {list(frame1.shape)} and {list(frame2.shape)}"
        )
    in_range = check_range("PWCNet: frame1", frame1) & check_range("PWCNet: frame2", frame2)
    frames = torch.cat([to_floating(frame1, weight), to_floating(frame2, weight)])
    size = [(side + 63) // 64 * 64 for side in frame1.shape[2:]]
    return F.interpolate(frames, size, mode="bilinear", align_corners=False), in_range


@torch.jit.script_if_tracing
def resize_flow(flow: Tensor, target: Tensor) -> Tensor:
    """Resizes an (N, 2, h, w) flow to the size of `target`, and scales its vectors to match."""
    height, width = target.size(2), target.size(3)
    u = flow[:, 0] * (width / flow.size(3))
    v = flow[:, 1] * (height / flow.size(2))
    rescaled = torch.stack([u, v], dim=1)
    return F.interpolate(rescaled, [height, width], mode="bilinear", align_corners=False)
