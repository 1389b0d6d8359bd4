"""The voxel operators in plain PyTorch: `unique` on packed cells, and then a scatter."""

import torch
from torch import Tensor

from bench.features import widened

Grid = tuple[list[float], list[float]]


def cells(points: Tensor, grid: Grid) -> Tensor:
    points = widened(points)
    size = points.new_tensor(grid[0])
    low, high = points.new_tensor(grid[1]).view(2, 3)
    found = ((points[:, :3] - low) / size).floor()
    is_valid = ((found >= 0) & (found < ((high - low) / size).round())).all(1, keepdim=True)
    return torch.where(is_valid, found, -1).flip(1).int()


def _pack(coors: Tensor) -> Tensor:
    z, y, x = coors.long().unbind(1)
    return z << 40 | y << 20 | x


def _unpack(keys: Tensor) -> Tensor:
    return (torch.stack([keys >> 40, keys >> 20, keys], 1) & (2**20 - 1)).int()


def voxelize(
    points: Tensor, grid: Grid, max_points: int, max_voxels: int
) -> tuple[Tensor, Tensor, Tensor]:
    coors = cells(points, grid)
    valid = (coors[:, 0] >= 0).nonzero()[:, 0]
    keys, order = _pack(coors[valid]).sort(stable=True)
    keys, group, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    starts = counts.cumsum(0) - counts
    by_appearance = order[starts].argsort()
    row = by_appearance.argsort()[group]
    slot = torch.arange(len(order), device=points.device) - starts[group]
    kept = ((row < max_voxels) & (slot < max_points)).nonzero()[:, 0]
    chosen = by_appearance[:max_voxels]
    voxels = points.new_zeros(len(chosen), max_points, points.size(1))
    voxels[row[kept], slot[kept]] = points[valid[order[kept]]]
    return voxels, _unpack(keys[chosen]), counts[chosen].clamp(max=max_points).int()


def scatter(feats: Tensor, coors: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    # Invalid points share the key -1, and so the first row, which is cut off.
    keys, rows = _pack(coors).clamp(min=-1).unique(return_inverse=True)
    reduced = feats.new_zeros(len(keys), feats.size(1)).scatter_reduce(
        0,
        rows[:, None].expand_as(feats),
        feats,
        "amax" if reduce == "max" else reduce,
        include_self=False,
    )
    first = int(keys[0] < 0)
    return reduced[first:], _unpack(keys[first:])


def canvas(features: Tensor, coors: Tensor, batch_size: int, height: int, width: int) -> Tensor:
    maps = features.new_zeros(batch_size, features.size(1), height, width)
    maps[coors[:, 0], :, coors[:, 2], coors[:, 3]] = features
    return maps
