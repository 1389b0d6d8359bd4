"""Seeded boxes and scores that are worst cases for NMS algorithms. All are made on the CPU."""

import torch
from torch import Tensor

from bench.workloads import clustered_boxes


def pile(n: int) -> tuple[Tensor, Tensor]:
    """Equal boxes: every pair overlaps."""
    return torch.tensor([0.0, 0.0, 10.0, 10.0]).repeat(n, 1), clustered_boxes(n)[1]


def chain(n: int, reach: int) -> tuple[Tensor, Tensor]:
    """A row with falling scores, so that each box's result depends on all before it.

    A box has an IoU above 0.5 with the `reach` boxes on each side of it.
    """
    left = torch.arange(n, dtype=torch.float32)
    boxes = torch.stack([left, 0 * left, left + 3 * reach + 1, 0 * left + 8], 1)
    return boxes, n - left


def crowd(n: int) -> tuple[Tensor, Tensor]:
    """Sides of 30 to 130 and corners within 100: most pairs overlap, but few are nearly equal."""
    rng = torch.Generator().manual_seed(0)
    corner = 100 * torch.rand(n, 2, generator=rng)
    size = 30 + 100 * torch.rand(n, 2, generator=rng)
    return torch.cat([corner, corner + size], 1), clustered_boxes(n)[1]


def mixed_sizes(n: int) -> tuple[Tensor, Tensor]:
    """Widths and heights that each span 16 octaves, up to the side of the whole image."""
    rng = torch.Generator().manual_seed(0)
    corner = 2**12 * torch.rand(n, 2, generator=rng)
    size = 2 ** (16 * torch.rand(n, 2, generator=rng) - 4)
    return torch.cat([corner, corner + size], 1), clustered_boxes(n)[1]


def far_outlier(n: int) -> tuple[Tensor, Tensor]:
    """Clusters that all fall in one cell of any grid which also covers the last box."""
    boxes, scores = clustered_boxes(n)
    boxes[-1] = torch.tensor([1e15, 1e15, 2e15, 2e15])
    return boxes, scores
