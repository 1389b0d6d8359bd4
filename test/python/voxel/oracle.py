"""The voxel operators as they are defined, one point at a time, in NumPy and plain Python."""

import math

import numpy as np
import torch


def cells(points, voxel_size, point_range):
    dtype = torch.promote_types(points.dtype, torch.float32)
    positions = points.detach().cpu()[:, :3].to(dtype).numpy()
    size = np.array(voxel_size, positions.dtype)
    low, high = np.array(point_range, positions.dtype).reshape(2, 3)
    grid = np.floor(((high - low) / size).astype(np.float64) + 0.5)
    with np.errstate(invalid="ignore", over="ignore"):
        found = np.floor((positions - low) / size)
    is_valid = ((found >= 0) & (found < grid)).all(axis=1, keepdims=True)
    return torch.from_numpy(np.where(is_valid, found, -1)[:, ::-1].astype(np.int32))


def voxelize(points, voxel_size, point_range, max_points, max_voxels):
    members, rows, point_to_voxel = [], {}, []
    for point, cell in enumerate(map(tuple, cells(points, voxel_size, point_range).tolist())):
        if cell[0] >= 0 and cell not in rows and len(rows) < max_voxels:
            rows[cell] = len(rows)
            members.append([])
        point_to_voxel.append(rows.get(cell, -1))
        if cell in rows:
            members[rows[cell]].append(point)
    spare = len(points)
    slots = [(some + [spare] * max_points)[:max_points] for some in members]
    padded = torch.cat([points.cpu(), points.new_zeros(1, points.size(1)).cpu()])
    return (
        padded[torch.tensor(slots, dtype=torch.int64).view(-1, max_points)],
        torch.tensor(list(rows), dtype=torch.int32).view(-1, 3),
        torch.tensor([min(len(some), max_points) for some in members], dtype=torch.int32),
        torch.tensor(point_to_voxel, dtype=torch.int64),
    )


def voxelize_padded(clouds, voxel_size, point_range, max_points, max_voxels):
    batch, length, columns = clouds.shape
    voxels = clouds.new_zeros(batch, max_voxels, max_points, columns).cpu()
    coors = torch.full((batch, max_voxels, 3), -1, dtype=torch.int32)
    num_points = torch.zeros(batch, max_voxels, dtype=torch.int32)
    point_to_voxel = torch.zeros(batch, length, dtype=torch.int64)
    counts = torch.zeros(batch, dtype=torch.int32)
    for b, cloud in enumerate(clouds):
        found = voxelize(cloud, voxel_size, point_range, max_points, max_voxels)
        counts[b] = count = len(found[0])
        voxels[b, :count], coors[b, :count], num_points[b, :count], point_to_voxel[b] = found
    return voxels, coors, num_points, point_to_voxel, counts


def _members(coors):
    members = {}
    for point, row in enumerate(map(tuple, coors.tolist())):
        if min(row) >= 0:
            members.setdefault(row, []).append(point)
    return dict(sorted(members.items()))


def group_points(coors):
    members = _members(coors)
    order = [point for some in members.values() for point in some]
    point_to_voxel = [-1] * len(coors)
    for voxel, some in enumerate(members.values()):
        for point in some:
            point_to_voxel[point] = voxel
    counts = [len(some) for some in members.values()]
    return (
        torch.tensor(list(members), dtype=coors.dtype).view(-1, coors.size(1)),
        torch.tensor(counts, dtype=torch.int32),
        torch.tensor(point_to_voxel, dtype=torch.int64),
        torch.tensor(order + [-1] * (len(coors) - len(order)), dtype=torch.int64),
        torch.tensor([0, *counts]).cumsum(0),
    )


def scatter(feats, coors, reduce, grad=None):
    """The voxels' features in float64, and the points' gradient for `grad`, or else for ones."""
    values = feats.detach().cpu().double().numpy()
    members = list(_members(coors).values())
    results, gradient = np.zeros((len(members), values.shape[1])), np.zeros_like(values)
    grad = np.ones_like(results) if grad is None else grad.cpu().double().numpy()
    for voxel, some in enumerate(members):
        if reduce == "max":
            results[voxel] = np.fmax.reduce(values[some], axis=0, initial=-math.inf)
            is_maximum = values[some] == results[voxel]
            gradient[some] = np.where(is_maximum & (is_maximum.cumsum(0) == 1), grad[voxel], 0)
        else:
            divisor = len(some) if reduce == "mean" else 1
            results[voxel] = values[some].sum(axis=0) / divisor
            gradient[some] = grad[voxel] / divisor
    return torch.from_numpy(results), torch.from_numpy(gradient)


def scatter_pillars(features, coors, batch_size, height, width):
    """Differentiable."""
    canvas = features.new_zeros(batch_size, features.size(-1), height, width)
    rows = coors.tolist()
    if coors.dim() == 3:
        rows = [[b, *cell] for b, some in enumerate(rows) for cell in some]
    for values, (b, z, y, x) in zip(features.flatten(0, -2), rows, strict=True):
        if 0 <= b < batch_size and z >= 0 and 0 <= y < height and 0 <= x < width:
            canvas[b, :, y, x] = values
    return canvas
