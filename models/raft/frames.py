"""Pads frames to multiples of 8, as RAFT's own evaluation does, and cuts the flow back.

Tracing scripts these functions, so that a traced network reads sizes and checks them at run time.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images import (
    check_range,
    nan_unless,
    pair_size,
    prepare,
    to_channels_first,
    to_floating,
)


def _padded(size: list[int]) -> list[int]:
    # An instance norm needs more than one pixel at an eighth of the size.
    return [8 * max((side + 7) // 8, 2) for side in size]


@torch.jit.script_if_tracing
def stack_frames(frame1: Tensor, frame2: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Joins two batches of N frames into one (2N, 3, H, W) in -1..1, in the dtype of `weight`.

    The second result says whether each pair is in range.
    """
    height, width = pair_size("RAFT", frame1, frame2)
    padded_height, padded_width = _padded([height, width])
    frame1, frame2 = to_channels_first(frame1), to_channels_first(frame2)
    in_range = check_range("RAFT: frame1", frame1) & check_range("RAFT: frame2", frame2)
    frames = torch.cat([to_floating(frame1, weight), to_floating(frame2, weight)])
    top, left = (padded_height - height) // 2, (padded_width - width) // 2
    padding = [left, padded_width - width - left, top, padded_height - height - top]
    return F.pad((2 * frames - 1).to(weight.dtype), padding, mode="replicate"), in_range


@torch.jit.script_if_tracing
def prepare_frames(
    frame1: Tensor, frame2: Tensor, channels: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """`stack_frames` for serving: one kernel, which also adds zero channels."""
    size, frames, halves = pair_size("RAFT", frame1, frame2), [frame1, frame2], [0.5] * 3
    return prepare(
        "RAFT: frame", frames, size, _padded(size), halves, halves, False, channels, dtype, True
    )


@torch.jit.script_if_tracing
def pixel_grid(maps: Tensor) -> Tensor:
    """Returns each pixel's own x and y, as (N, 2, H, W) in float32 at least."""
    dtype = torch.promote_types(maps.dtype, torch.float32)
    rows = torch.arange(maps.size(2), dtype=dtype, device=maps.device)
    columns = torch.arange(maps.size(3), dtype=dtype, device=maps.device)
    grid = torch.stack(torch.broadcast_tensors(columns, rows[:, None]))
    return grid.expand(maps.size(0), -1, -1, -1)


@torch.jit.script_if_tracing
def upsample(flow: Tensor, logits: Tensor | None, frames: Tensor, in_range: Tensor) -> Tensor:
    """Brings a flow to the size of `frames`, by convex combinations if there are `logits`."""
    count, _, rows, columns = flow.shape
    if logits is None:
        fine = F.interpolate(flow, [8 * rows, 8 * columns], mode="bilinear", align_corners=True)
    else:
        weights = logits.to(flow.dtype).reshape(count, 1, 9, 64, rows, columns).softmax(2)
        neighbours = F.unfold(flow, 3, padding=1).view(count, 2, 9, 1, rows, columns)
        fine = F.pixel_shuffle((weights * neighbours).sum(2).flatten(1, 2), 8)
    height, width = pair_size("RAFT", frames, frames)
    # Slices would make an export guard on whether anything is cut.
    for axis, size in [(2, height), (3, width)]:
        kept = torch.arange(size, device=fine.device) + (fine.size(axis) - size) // 2
        fine = fine.index_select(axis, kept)
    return nan_unless(in_range, 8 * fine)


@torch.jit.script_if_tracing
def upsample_served(
    flow: Tensor, logits: Tensor | None, frames: Tensor, in_range: Tensor
) -> Tensor:
    """`upsample` for serving: one kernel."""
    size = pair_size("RAFT", frames, frames)
    return torch.ops.sceneops._upsample_eightfold(flow, logits, size, in_range)
