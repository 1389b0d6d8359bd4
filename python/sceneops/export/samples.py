"""Synthetic inputs on which the bundled models give results that are worth comparing."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor


def texture(size: tuple[int, int], generator: torch.Generator) -> Tensor:
    """Returns a (1, 3, H, W) picture with detail at several scales."""
    grids = ([max(side // cell, 1) for side in size] for cell in (4, 16, 64))
    noises = (torch.rand(1, 3, *grid, generator=generator) for grid in grids)
    return torch.stack([F.interpolate(noise, size, mode="bilinear") for noise in noises]).mean(0)


def street(generator: torch.Generator) -> Tensor:
    """Returns a (60000, 4) LiDAR sweep of ground and clusters, with some points out of range."""
    rand, randn = (partial(draw, generator=generator) for draw in (torch.rand, torch.randn))
    ground = randn(30000, 3) * torch.tensor([15, 10, 0.05]) + torch.tensor([10, 0, -1.7])
    centres = rand(60, 1, 3) * torch.tensor([65, 70, 0]) + torch.tensor([2, -35, -1])
    clumps = centres + 0.4 * randn(60, 500, 3)
    positions = torch.cat([ground, clumps.flatten(0, 1)])
    return torch.cat([positions, rand(len(positions), 1)], dim=1)


def street_with_ages(generator: torch.Generator) -> Tensor:
    """Returns a `street` with nuScenes' columns: the intensity is in 0..255, and an age follows."""
    points = street(generator) * torch.tensor([1, 1, 1, 255])
    return torch.cat([points, torch.randint(10, (len(points), 1), generator=generator) / 20], dim=1)
