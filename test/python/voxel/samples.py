"""Settings, seeded inputs, and the sizes at which the kernels change their ways."""

import math

import torch

KITTI = [0.16, 0.16, 4.0], [0.0, -39.68, -3.0, 69.12, 39.68, 1.0]
FINE = [0.075, 0.075, 0.2], [-54.0, -54.0, -5.0, 54.0, 54.0, 3.0]
COARSE = [1.0, 0.7, 2.0], [-2.0, -2.0, -2.0, 3.0, 2.2, 2.0]
# Its cells do not fit in one word of a sort key.
VAST = [1e-5, 1e-5, 1e-5], [-1e4, -1e4, -1e4, 1e4, 1e4, 1e4]
REDUCTIONS = ["sum", "mean", "max"]

# A warp, a CUDA block, its tile, and two CPU threads' parts.
SIZES = [1, 2, 32, 33, 1024, 1025, 4097, 16_383, 16_385]
# From so many points on, CUDA sorts with CUB.
CUB_SORT = 3_500_000
# The points in a run of each level of a reduction.
RUNS = [32, 1024, 32_768]


def cloud(n, grid=COARSE, columns=4, dtype=torch.float32):
    """Points in and around the range, with repeats, and a few that are not finite."""
    low, high = torch.tensor(grid[1]).view(2, 3)
    positions = low + (high - low) * (1.2 * torch.rand(n // 2 + 1, 3) - 0.1)
    positions = positions[torch.randint(len(positions), (n,))]
    for special in (math.nan, math.inf, -math.inf):
        positions[torch.rand(n, 3) < 0.003] = special
    return torch.cat([positions, torch.randn(n, columns - 3)], 1).to(dtype)


def coordinates(n, largest=(4, 9, 9), dtype=torch.int32):
    """Rows with repeats and near repeats, of which some are negative."""
    columns = []
    for limit in largest:
        values = torch.cat([torch.randint(max(limit, 1), (5,)), torch.tensor([limit, limit // 2])])
        columns.append(values[torch.randint(len(values), (n,))])
    coors = torch.stack(columns, 1)[torch.randint(max(n // 2, 1), (n,))]
    coors[torch.rand(coors.shape) < 0.1 / len(largest)] = -1
    return coors.to(dtype)


def pillars(shape, batch_size, height, width, dtype=torch.int32):
    """(M, 4) or (B, V, 3) coordinates, of which some repeat and some are off the canvas."""
    sizes = (batch_size, 2, height, width)[len(shape) - 1 :]
    return torch.stack([torch.randint(-1, size + 1, shape) for size in sizes], -1).to(dtype)
