"""The offsets to a cell's neighbours, in torch-ash's order."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sceneops._hash_engine import Device


def enumerate_neighbor_coord_offsets(
    dim: int, radius: int, bidirectional: bool, device: Device = "cpu"
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Lists the integer offsets from a cell to its neighbours, itself included.

    Args:
        dim: The number of axes.
        radius: The largest offset along an axis.
        bidirectional: Whether offsets start at `-radius`, or else at 0.
        device: The device of the offsets.

    Returns:
        `(offsets, row_numbers)`. `offsets` is (K, dim) int64, with the first axis varying fastest.
        `row_numbers` is a function that maps (..., dim) offsets to their rows in that tensor.
    """
    if dim < 1:
        raise ValueError(f"dim must be positive, but got {dim}")
    if radius < 0:
        raise ValueError(f"radius must not be negative, but got {radius}")
    least = -radius if bidirectional else 0
    side = radius - least + 1
    if dim * math.log2(side) > 31:
        raise ValueError(f"dim {dim} and radius {radius} must give at most 2^31 offsets")
    strides = side ** torch.arange(dim, device=device)

    def row_numbers(offsets: Tensor) -> Tensor:
        if offsets.shape[-1:] != (dim,):
            raise ValueError(f"offsets must have shape (..., {dim}), but got {list(offsets.shape)}")
        return ((offsets.long() - least) * strides.to(offsets.device)).sum(-1)

    return torch.arange(side**dim, device=device)[:, None] // strides % side + least, row_numbers
