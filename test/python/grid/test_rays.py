"""Rays and uniform samples, against intersecting each ray with every live block."""

import math

import pytest
import torch
import torch.nn.functional as F

from grid.dense import CELL, holed_grid, wall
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


def stretches(grid, origins, directions, near, far):
    """For each ray, the float64 [begin, end] of each unbroken part in live blocks."""
    size = grid.grid_dim * grid.cell_size
    corners = grid.engine.keys().cpu().double() + torch.tensor([0.0, 1])[:, None, None]
    faces = corners * size + torch.tensor(grid.origin, dtype=torch.float64)
    times = (faces[:, None] - origins.double()[:, None]) / directions.double()[:, None]
    begins = times.amin(0).amax(2).maximum(near.double()[:, None])
    ends = times.amax(0).amin(2).minimum(far.double()[:, None])
    for pairs in torch.stack([begins, ends], 2):
        found = []
        for begin, end in sorted(pairs[pairs[:, 0] < pairs[:, 1]].tolist()):
            if found and begin <= found[-1][1]:
                found[-1][1] = end
            else:
                found.append([begin, end])
        yield found


def joined(starts, ends):
    """The [begin, end] of each row of intervals that touch."""
    is_break = starts[1:] != ends[:-1]
    begins, stops = torch.cat([starts[:1], starts[1:][is_break]]), ends[:-1][is_break]
    return torch.stack([begins, torch.cat([stops, ends[-1:]])], 1)


def assert_times(actual, expected):
    """An entry moves on by what rounding needs, which at a shallow angle is many roundings of t."""
    expected = torch.tensor(expected, dtype=torch.float64).view(actual.shape)
    tolerance = 1e-4 if actual.dtype == torch.float32 else 1e-11
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=tolerance, atol=tolerance)


def is_live_at(grid, origins, directions, times):
    return grid(origins.cpu() + times.cpu()[:, None] * directions.cpu(), "nearest")[1].cpu()


@pytest.mark.kernels
@pytest.mark.parametrize(("side", "dtype", "kind"), SCENES)
def test_near_and_far(device, side, dtype, kind):
    grid = holed_grid(device, side, kind=kind, kept=0.3)
    origins, directions = rays_at(grid, 500, dtype)
    t_min, t_max = 0.1, 5.3 * side
    near, far = grid.ray_find_near_far(origins, directions, t_min, t_max, 123.0)
    limits = torch.tensor([[t_min], [t_max]], dtype=torch.float64)
    found = list(stretches(grid, origins, directions, *limits))
    assert near.dtype == far.dtype == dtype
    assert_times(near, [parts[0][0] if parts else -grid.cell_size for parts in found])
    assert_times(far, [parts[-1][1] if parts else t_max for parts in found])
    is_hit = near.cpu() >= 0
    assert 100 < is_hit.sum() < 450
    assert is_live_at(grid, origins, directions, near)[is_hit].all()


@pytest.mark.kernels
@pytest.mark.parametrize("most", [1, 2, 5, 300])
@pytest.mark.parametrize(("side", "dtype", "kind"), SCENES)
def test_samples_cover_the_live_blocks(device, side, dtype, kind, most):
    grid = holed_grid(device, side, kind=kind, kept=0.6)
    origins, directions = rays_at(grid, 101, dtype)
    near = torch.rand(101, dtype=dtype) - 0.2
    far = near + side * (4 * torch.rand(101, dtype=dtype) - 0.2)
    near[::9], far[::5] = -math.inf, math.inf
    rays, starts, ends, prefix = (
        part.cpu() for part in grid.ray_sample(origins, directions, near, far, most)
    )
    counts = rays.bincount(minlength=101)
    assert_identical((rays, prefix), (torch.repeat_interleave(counts), counts.cumsum(0)))
    assert counts.max() <= most
    assert is_live_at(grid, origins[rays], directions[rays], starts).all()
    least_steps = 0.7 * grid.cell_size / directions.double().norm(dim=1)
    for ray, found in enumerate(stretches(grid, origins, directions, near, far)):
        own = starts[rays == ray], ends[rays == ray]
        parts = joined(*own)
        if len(parts) < len(found):  # The last interval takes in the rest.
            assert counts[ray] == most
            found[len(parts) - 1 :] = [[found[len(parts) - 1][0], found[-1][1]]]
        assert_times(parts, found)
        if most == 300:
            assert counts[ray] == sum(math.ceil((b - a) / least_steps[ray]) for a, b in found)


@pytest.mark.kernels
@pytest.mark.parametrize("reach", [20, 100], ids=["exact bits", "wrapped bits"])
def test_rays_with_many_stretches(device, reach):
    blocks = torch.cartesian_prod(torch.arange(-reach, reach), *[torch.arange(-3, 3)] * 2).int()
    grid = UnBoundedSparseDenseGrid(3, len(blocks), 1, 2, 0.07, device)
    grid.engine.insert_keys(blocks[torch.rand(len(blocks)) < 0.5])
    origins, directions = 0.2 * torch.randn(2, 70, 3, dtype=torch.float64)
    directions[:, 0] *= 100
    near, far = torch.tensor([[-math.inf], [math.inf]]).expand(2, 70)
    rays, starts, ends, _ = (x.cpu() for x in grid.ray_sample(origins, directions, near, far, 999))
    expected = list(stretches(grid, origins, directions, near, far))
    assert max(map(len, expected)) > 12
    for ray, found in enumerate(expected):
        assert_times(joined(starts[rays == ray], ends[rays == ray]), found)


def wall_and_rays(device):
    grid = wall(UnBoundedSparseDenseGrid(3, 2500, 2, 8, 0.01, device), torch.full((48, 64), 2.0))
    aims = torch.cat([torch.rand(1000, 2) * 1.6 - 0.8, torch.full((1000, 1), 2.0)], 1)
    return grid, torch.zeros(1000, 3), F.normalize(aims)


@pytest.mark.parametrize("length", [1, 4, 1e-3])
@pytest.mark.parametrize("far", [5, 1e10, math.inf])
def test_every_ray_samples_a_wall(device, far, length):
    grid, origins, directions = wall_and_rays(device)
    directions, near = directions * length, torch.zeros(1000)
    samples = grid.ray_sample(origins, directions, near, near + far / length, 64)
    rays, starts, ends, _ = (part.cpu() for part in samples)
    depths = (starts + ends) / 2 * directions[rays, 2]
    assert len(rays[(depths - 2).abs() < 0.005].unique()) == 1000
    assert (depths - 2).abs().max() < 0.08


@pytest.mark.parametrize("length", [4, 1000, 0.003])
def test_the_directions_length_only_scales_the_times(device, length):
    grid, origins, directions = wall_and_rays(device)
    expected = grid.ray_find_near_far(origins, directions, 0.0, math.inf)
    assert (expected[0] > 1.9).all()
    actual = grid.ray_find_near_far(origins, directions * length, 0.0, math.inf)
    torch.testing.assert_close([times * length for times in actual], list(expected))


def test_rays_in_the_planes_of_faces_meet_what_a_query_finds(device):
    grid = UnBoundedSparseDenseGrid(3, 100, 1, 1, 0.01, device)
    grid.engine.insert_keys(torch.arange(-100, 100, 2).int()[:, None] * torch.eye(3).int()[0])
    origins, directions = torch.zeros(200, 3), torch.eye(3)[2].expand(200, 3)
    origins[:, 0], origins[:, 2] = torch.arange(-100, 100) * 0.01, -1
    near, _ = grid.ray_find_near_far(origins, directions, 0.0, 9.0)
    assert_exact(near > 0, is_live_at(grid, origins, directions, torch.full((200,), 1.005)))


@pytest.mark.kernels
def test_a_block_very_far_away_takes_no_longer(device):
    grid = SparseDenseGrid(3, 5004, 1, 1, device, torch.int64)
    places = torch.cat([torch.arange(5000), torch.tensor([9000, 2**30, 2**44])])
    grid.engine.insert_keys(places[:, None] * torch.eye(3).long()[0])
    origin, direction = torch.tensor([[[-1, 0.5, 0.5]], [[1, 0, 0]]], dtype=torch.float64)
    near, far = grid.ray_find_near_far(origin, direction, 0.0, math.inf)
    _, starts, ends, _ = grid.ray_sample(origin, direction, near, far, 9)
    expected = [[1, 5001], *([place + 1, place + 2] for place in places[-3:].tolist())]
    assert torch.stack([starts, ends], 1).tolist() == expected


@pytest.mark.cuda
@pytest.mark.parametrize(("side", "dtype", "kind"), SCENES)
def test_both_devices_give_the_same_bits(side, dtype, kind):
    grid, results = holed_grid("cpu", side, kind=kind, kept=0.5), []
    rays = rays_at(grid, 20_001, dtype)
    for device in ("cpu", "cuda"):
        near, far = grid.to(device).ray_find_near_far(*rays, 0.0, math.inf)
        results.append((near, far, *grid.ray_sample(*rays, near, far, 7)))
    assert_identical(*results)


def two_blocks(device):
    grid = SparseDenseGrid(3, 4, 1, 4, device)
    grid.engine.insert_keys(torch.tensor([[0, 0, 0], [5, 0, 0]]).int())
    return grid


def test_no_interval_spans_a_gap_and_a_clipped_corner_counts(device):
    grid = two_blocks(device)
    origins = torch.tensor([[-10.0, 1, 1], [-1, 3 - 2**-10, 1], [-1, 3 + 2**-10, 1]])
    directions = torch.tensor([[1.0, 0, 0], [1, 1, 0], [1, 1, 0]])
    near, far = grid.ray_find_near_far(origins, directions, 0.0, 100.0)
    assert (near.tolist(), far.tolist()) == ([10, 1, -1], [34, 1 + 2**-10, 100])
    _, starts, ends, prefix = grid.ray_sample(origins, directions, near, far, 1000)
    assert prefix.tolist() == [12, 13, 13]
    assert joined(starts, ends).tolist() == [[10, 14], [30, 34], [1, 1 + 2**-10]]
    torch.testing.assert_close((ends - starts)[:12].cpu(), torch.full((12,), 4 / 6))


@pytest.mark.kernels
@pytest.mark.parametrize("far_block", [WRAP - 1, WRAP, WRAP + 3, 5 * WRAP + 1])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_distant_blocks_are_told_apart(device, axis, far_block):
    grid, direction = SparseDenseGrid(3, 2, 1, 1, device), torch.eye(3)[axis, None]
    grid.spatial_init_(torch.cat([0 * direction, far_block * direction]), dilation=0)
    origin, end = 0.25 - 2 * WRAP * direction, 8.0 * WRAP
    near, far = grid.ray_find_near_far(origin, direction, 0.0, end)
    assert (near.item(), far.item()) == (2 * WRAP - 0.25, 2 * WRAP + far_block + 0.75)
    starts = grid.ray_sample(origin, direction, 0 * near, 0 * near + end, int(end))[1]
    assert starts.tolist() == [2 * WRAP + x + y for x in (0, far_block) for y in (-0.25, 0.25)]


def test_a_hit_at_the_time_that_marks_a_miss_is_marched(device):
    grid, origin, direction = two_blocks(device), torch.full((1, 3), 2.0), torch.eye(3)[:1]
    near, far = grid.ray_find_near_far(origin, direction, -1.0, 10.0)
    assert near.item() == pytest.approx(-1)
    assert grid.ray_sample(origin, direction, near, far, 4)[3].item() == 4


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


@pytest.mark.parametrize("mode", ["nearest", "linear", "smooth_step"])
def test_a_true_mask_means_a_true_value(device, mode):
    grid = holed_grid(device, 4)
    grid.embeddings.data.fill_(1)
    features, masks = grid(grid.uniform_sample(10_000), mode)
    torch.testing.assert_close(features[:, 0], masks.float())
    assert masks.float().mean() > 0.5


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
