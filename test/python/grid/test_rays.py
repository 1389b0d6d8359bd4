"""Rays and uniform samples, against marching step by step through a set of blocks."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from grid.dense import CELL, holed_grid
from sceneops import SparseDenseGrid, UnBoundedSparseDenseGrid
from support.compare import assert_exact, assert_identical

SCENES = [
    (1, torch.float32, "int32"),
    (3, torch.float32, "bounded"),
    (8, torch.float32, "int64"),
    (4, torch.float64, "int32"),
]
# Blocks this far apart share a bit in the kernels' summary of the grid.
WRAP = 128


def rays_at(grid, count, dtype=torch.float32):
    """From inside the box and far outside it, with directions of many lengths."""
    low, high = (corner.cpu().float() for corner in grid.get_bbox())
    aims = low + (high - low) * (torch.rand(count, 3) * 1.4 - 0.2)
    origins = aims + (high - low) * torch.randn(count, 3) * torch.rand(count, 1)
    directions = F.normalize(aims - origins) * 2 ** (3 * torch.rand(count, 1) - 2)
    directions[::7, 0] = 0
    return origins.to(dtype), directions.to(dtype)


def liveness(grid, origin, direction):
    """A function that tells whether the ray is in a live block at t."""
    blocks = set(map(tuple, grid.engine.keys().tolist()))
    real = origin.dtype.type
    corner = np.array(grid.origin, real)

    def is_live(t):
        cells = (origin + real(t) * direction - corner) / real(grid.cell_size)
        return tuple(math.floor(cell) // grid.grid_dim for cell in cells) in blocks

    return is_live


def near_and_far(grid, origin, direction, t_min, t_max):
    is_live, step = liveness(grid, origin, direction), grid.grid_dim * grid.cell_size / 2
    times = [np.float32(t_min + k * step) for k in range(math.ceil((t_max - t_min) / step) + 1)]
    hits = [k for k, t in enumerate(times) if t < t_max and is_live(t)]
    return (times[hits[0]], min(times[hits[-1] + 1], t_max)) if hits else (-grid.cell_size, t_max)


def intervals(grid, origin, direction, near, far, most):
    is_live, real = liveness(grid, origin, direction), origin.dtype.type
    step, k = max(real(0.7 * grid.cell_size), (far - near) / real(most)), 0
    while k < most and (t := near + real(k) * step) < far:
        if is_live(t):
            k += 1
            yield t, near + real(k) * step
        else:
            k += grid.grid_dim


@pytest.mark.kernels
@pytest.mark.parametrize(("side", "dtype", "kind"), SCENES)
def test_near_and_far(device, side, dtype, kind):
    grid = holed_grid(device, side, kind=kind, kept=0.3)
    origins, directions = rays_at(grid, 150, dtype)
    t_min, t_max = 0.1, 5.3 * side
    near, far = grid.ray_find_near_far(origins, directions, t_min, t_max, 123.0)
    rays = zip(origins.numpy(), directions.numpy(), strict=True)
    expected = torch.tensor([near_and_far(grid, *ray, t_min, t_max) for ray in rays]).float()
    assert_identical((near, far), expected.unbind(1))
    assert 30 < (near >= 0).sum() < 140


@pytest.mark.kernels
@pytest.mark.parametrize("most", [1, 5, 300])
@pytest.mark.parametrize(("side", "dtype", "kind"), SCENES)
def test_samples(device, side, dtype, kind, most):
    grid = holed_grid(device, side, kind=kind, kept=0.6)
    origins, directions = rays_at(grid, 101, dtype)
    near = torch.rand(101, dtype=dtype) - 0.2
    far = near + side * (4 * torch.rand(101, dtype=dtype) - 0.2)
    actual = grid.ray_sample(origins, directions, near, far, most)
    rays = zip(*(tensor.numpy() for tensor in (origins, directions, near, far)), strict=True)
    found = [list(intervals(grid, *ray, most)) for ray in rays]
    counts = torch.tensor([len(pairs) for pairs in found])
    times = torch.tensor([pair for pairs in found for pair in pairs], dtype=dtype)
    assert_identical(actual, (torch.repeat_interleave(counts), *times.unbind(1), counts.cumsum(0)))


def two_blocks(device):
    grid = SparseDenseGrid(3, 4, 1, 4, device)
    grid.engine.insert_keys(torch.tensor([[0, 0, 0], [5, 0, 0]]).int())
    return grid


def test_no_interval_spans_a_gap_and_misses_are_not_marched(device):
    grid = two_blocks(device)
    # The second ray clips a block between two of its half-block steps.
    origins = torch.tensor([[-10.0, 1, 1], [0.1, 4.1, 1]])
    directions = torch.tensor([[1.0, 0, 0], [-0.1, -0.2, 0]])
    near, far = grid.ray_find_near_far(origins, directions, 0.0, 100.0)
    assert (near.tolist(), far.tolist()) == ([10, -1], [34, 100])
    rays, starts, ends, prefix = grid.ray_sample(origins, directions, near, far, 1000)
    assert prefix.tolist() == [len(rays)] * 2
    assert starts[0] == 10
    assert starts[-1] > 30
    torch.testing.assert_close(ends - starts, torch.full_like(starts, 0.7))


@pytest.mark.kernels
@pytest.mark.parametrize("far_block", [WRAP - 1, WRAP, WRAP + 3, 5 * WRAP + 1])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_distant_blocks_are_told_apart(device, axis, far_block):
    grid, direction = SparseDenseGrid(3, 2, 1, 1, device), torch.eye(3)[axis, None]
    grid.spatial_init_(torch.cat([0 * direction, far_block * direction]), dilation=0)
    origin, end = 0.25 - 2 * WRAP * direction, 8.0 * WRAP
    near, far = grid.ray_find_near_far(origin, direction, 0.0, end)
    assert (near.item(), far.item()) == (2 * WRAP, 2 * WRAP + far_block + 1)
    starts = grid.ray_sample(origin, direction, 0 * near, 0 * near + end, int(end))[1]
    assert starts.tolist() == [2 * WRAP, 2 * WRAP + far_block]


def test_a_hit_at_the_time_that_marks_a_miss_is_marched(device):
    grid, origin, direction = two_blocks(device), torch.full((1, 3), 2.0), torch.eye(3)[:1]
    near, far = grid.ray_find_near_far(origin, direction, -1.0, 10.0)
    assert near.item() == pytest.approx(-1)
    assert grid.ray_sample(origin, direction, near, far, 4)[3].item() == 3


@pytest.mark.kernels
def test_odd_rays_end(device):
    grid = two_blocks(device)
    nan, inf = math.nan, math.inf
    origins = torch.tensor(
        [[1.0, 1, 1], [9, 1, 1], [9, 1, 1], [nan, 1, 1], [1, 1, 1], [3e38, 1, 1]]
    )
    directions = torch.zeros(6, 3)
    directions[:, 0] = torch.tensor([0, 0, 2**-30, 1, inf, -1e-30])
    near, far = grid.ray_find_near_far(origins, directions, 0.0, inf)
    assert near.tolist() == pytest.approx([0, -1, 11 * 2**30, -1, -1, -1])
    assert far[2].item() == pytest.approx(15 * 2**30)
    near, far = torch.tensor([[0, nan, 0, 0, 0, 0], [inf, 1, nan, 1, 1, 1]])
    assert not grid.ray_sample(origins, directions, near, far, 9)[3].any()


@pytest.mark.kernels
def test_no_rays_and_no_blocks(device):
    grid, none, rays = two_blocks(device), torch.zeros(0, 3), torch.ones(2, 3)
    near, far = grid.ray_find_near_far(none, none, 0.0, 1.0)
    assert [part.shape for part in grid.ray_sample(none, none, near, far, 4)] == [(0,)] * 4
    grid.engine.clear()
    near, far = grid.ray_find_near_far(rays, rays, 0.0, 9.0)
    assert (near.tolist(), far.tolist()) == ([-1, -1], [9, 9])
    assert grid.ray_sample(rays, rays, near + 1, far, 4)[3].tolist() == [0, 0]
    assert grid.uniform_sample(0).shape == (0, 3)
    with pytest.raises(ValueError, match="no blocks"):
        grid.uniform_sample(1)


def test_millions_of_expanded_half_rays(device):
    grid, count = two_blocks(device), 2**21 + 5
    origin, direction = torch.tensor([[-10.0, 1, 1], [1, 0, 0]], device=device).half()
    rays = origin.expand(count, 3).requires_grad_(), direction.expand(count, 3)
    near, far = grid.ray_find_near_far(*rays, 0.0, 12.0)
    indices, starts, _, prefix = grid.ray_sample(*rays, near, far, 2)
    assert_exact(prefix, 2 * torch.arange(1, count + 1))
    assert_exact(indices, torch.arange(2 * count) // 2)
    assert (starts.view(-1, 2).cpu() == torch.tensor([10, 11])).all()
    assert not starts.requires_grad


@pytest.mark.kernels
@pytest.mark.parametrize(("side", "dtype", "kind"), SCENES)
def test_uniform_samples_fill_the_live_blocks_evenly(device, side, dtype, kind):
    grid, count = holed_grid(device, side, dtype=dtype, kind=kind), 100_000
    points = grid.uniform_sample(count)
    assert (points.shape, points.dtype) == ((count, 3), dtype)
    indices, cells, offsets, masks = grid.query(grid.transform_world_to_cell(points))
    assert masks.all()
    for bins in (indices, cells, (offsets * 10).long()):
        counts = bins.unique(return_counts=True)[1].double()
        assert (counts - counts.mean()).abs().max() < 5 * counts.mean().sqrt()
    assert len(indices.unique()) == grid.engine.size()


def test_uniform_samples_follow_the_seed_and_never_round_out_of_their_block(device):
    grid = UnBoundedSparseDenseGrid(3, 1, 1, 2, CELL, device)
    grid.engine.insert_keys(torch.full((1, 3), 2**20).int())
    torch.manual_seed(1)
    points = grid.uniform_sample(1000)
    assert grid(points, "nearest")[1].all()
    torch.manual_seed(1)
    assert torch.equal(grid.uniform_sample(1000), points)


RAYS, TIMES = torch.ones(2, 3), torch.ones(2)


@pytest.mark.parametrize(
    ("method", "arguments", "error", "message"),
    [
        ("ray_find_near_far", (RAYS[0], RAYS, 0, 1), ValueError, "rays_o must have shape"),
        ("ray_find_near_far", (RAYS, RAYS[:1], 0, 1), ValueError, "rays_d must have the shape"),
        ("ray_find_near_far", (RAYS, RAYS.bool(), 0, 1), TypeError, "rays_d must have an integer"),
        ("ray_find_near_far", (RAYS, RAYS, -math.inf, 1), ValueError, "t_min must be finite"),
        ("ray_find_near_far", (RAYS, RAYS, 0, math.nan), ValueError, "t_max must be at least"),
        ("ray_sample", (RAYS, RAYS, TIMES[:1], TIMES, 1), ValueError, "rays_near must have shape"),
        ("ray_sample", (RAYS, RAYS, TIMES, RAYS, 1), ValueError, "rays_far must have shape"),
        ("ray_sample", (RAYS, RAYS, TIMES, TIMES, 0), ValueError, "max_samples_per_ray must"),
        ("ray_sample", (RAYS, RAYS, 0.0, 1.0, 1), TypeError, "expected a tensor, but got float"),
        ("uniform_sample", (-1,), ValueError, "num_samples must not be negative"),
        ("uniform_sample", (1, "all"), ValueError, "space must be occupied"),
        ("uniform_sample", (1, "empty"), NotImplementedError, "occupied"),
        ("ray_init_", (RAYS, RAYS), NotImplementedError, "spatial_init_"),
    ],
)
def test_bad_input(device, method, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(two_blocks(device), method)(*arguments)
