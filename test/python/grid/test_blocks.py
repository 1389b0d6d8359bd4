"""Allocating, listing, querying and pruning blocks, and the grids' geometry."""

import itertools
import math
import pickle

import pytest
import torch

from grid.dense import wall
from grid.oracle import scene
from hash.oracle import lists
from sceneops import ASHEngine, BoundedSparseDenseGrid, SparseDenseGrid, UnBoundedSparseDenseGrid
from support.compare import assert_identical


def dilated(blocks, steps, keep=lambda block: True):
    """In order of first occurrence, with x fastest."""
    moved = (
        (x + dx, y + dy, z + dz)
        for x, y, z in filter(keep, blocks)
        for dz, dy, dx in itertools.product(steps, repeat=3)
    )
    return [list(block) for block in dict.fromkeys(filter(keep, moved))]


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("dilation", "bidirectional"), [(0, False), (1, False), (1, True), (3, False), (2, True)]
)
def test_spatial_init(device, dilation, bidirectional):
    grid = UnBoundedSparseDenseGrid(3, 5000, 1, 4, cell_size=0.1, device=device)
    points = torch.randn(50, 3)
    blocks = (grid.transform_world_to_cell(points).floor().long() // 4).tolist()
    expected = dilated(blocks, range(-dilation * bidirectional, dilation + 1))
    grid.spatial_init_(points[:20], dilation, bidirectional)
    coords, _, indices, _ = grid.spatial_init_(points, dilation, bidirectional)
    assert coords[:, 0].tolist() == expected
    assert indices[:, 0].tolist() == list(range(len(expected)))
    assert grid(points, "nearest")[1].all()


@pytest.mark.cuda
@pytest.mark.kernels
@pytest.mark.parametrize("key_dtype", [torch.int32, torch.int64], ids=str)
# The last two are too scattered for CUDA's table, and too far out for its keys.
@pytest.mark.parametrize(("spread", "centre"), [(0, 0), (12, -40), (4000, 0), (12, 4 * 2**18)])
def test_many_points_list_their_blocks_as_the_cpu_does(spread, centre, key_dtype):
    points = centre + spread * torch.randn(150_000, 3)
    points[::1000, 1] = math.nan
    listed = [torch.ops.sceneops.grid_blocks(x, 4, key_dtype, 1) for x in (points.cuda(), points)]
    assert_identical(listed[:1], listed[1:])


def test_points_on_block_faces_find_the_blocks_that_they_allocated(device):
    grid = BoundedSparseDenseGrid(3, 500, 1, 1, 500, [-0.7] * 3, [0.9] * 3, device)
    points = grid.transform_cell_to_world(torch.arange(1.0, 499)[:, None].repeat(1, 3)).to(device)
    for point in points.split(7):
        grid.engine.clear()
        grid.spatial_init_(point, dilation=0)
        assert grid(point, "nearest")[1].all()
        assert grid.query(grid.transform_world_to_cell(point))[3].all()


def test_items_broadcast(device):
    grid = SparseDenseGrid(in_dim=3, num_embeddings=5, embedding_dim=7, grid_dim=2, device=device)
    grid.spatial_init_(torch.tensor([[-1, -1, -1], [0, 0, 0]]), dilation=0)
    grid_coords, cell_coords, grid_indices, cell_indices = items = grid.items()
    assert [(tuple(x.shape), x.dtype) for x in items] == [
        ((2, 1, 3), torch.int32),
        ((1, 8, 3), torch.int32),
        ((2, 1), torch.int64),
        ((1, 8), torch.int64),
    ]
    assert grid.embeddings[grid_indices, cell_indices].shape == (2, 8, 7)
    positions = grid.cell_to_world(grid_coords, cell_coords)
    assert positions[[0, 1, 2, 12]].tolist() == [
        [-2, -2, -2],
        [-1, -2, -2],
        [-2, -1, -2],
        [0, 0, 1],
    ]
    blocks, cells, offsets, masks = grid.query(positions.int())
    assert (blocks.tolist(), cells.tolist()) == ([0] * 8 + [1] * 8, list(range(8)) * 2)
    assert offsets.dtype == torch.float32
    assert masks.all()
    assert not offsets.any()


@pytest.mark.kernels
@pytest.mark.parametrize("key_dtype", [torch.int32, torch.int64])
def test_query_floors_before_it_splits(device, key_dtype):
    grid = SparseDenseGrid(3, 8, 1, 8, device, key_dtype)
    grid.spatial_init_(torch.full((1, 3), -1e-8))
    x = torch.tensor([[-1e-8] * 3, [1.25, 2.5, -3], [8, 0, 1]], device=device, requires_grad=True)
    blocks, cells, offsets, masks = grid.query(x)
    assert lists([blocks, cells, masks]) == ([0, 3, 0], [511, 337, 64], [True, True, False])
    assert offsets[1].tolist() == [0.25, 0.5, 0]
    offsets.sum().backward()
    assert (x.grad == 1).all()


def test_no_usable_point_gives_empty_results(device):
    grid = BoundedSparseDenseGrid(3, 8, 1, device=device)
    for points in (torch.zeros(0, 3), torch.tensor([[5.0, 0, 0], [math.nan, 0, 0], [1e30, 0, 0]])):
        assert [x.shape[0] for x in grid.spatial_init_(points)] == [0, 1, 0, 1]


def test_overflow_changes_nothing_unless_the_grid_grows(device):
    fixed, growing = (SparseDenseGrid(3, 7, 1, 2, device, grow=grow) for grow in (False, True))
    with pytest.raises(RuntimeError, match="capacity 7, but this insert needs 8"):
        fixed.spatial_init_(torch.zeros(1, 3))
    assert fixed.engine.size() == 0
    growing.spatial_init_(torch.zeros(1, 3), dilation=0)
    growing.embeddings.data[0] = 1
    growing.spatial_init_(torch.zeros(1, 3))
    assert growing.embeddings.sum((1, 2)).tolist() == [8] + [0] * 13
    assert growing(torch.tensor([[1.5, 0, 0]]), "linear")[0].tolist() == [[0.5]]


def test_pruned_blocks_are_reused_and_read_zero(device):
    grid = SparseDenseGrid(3, 8, 2, 2, device)
    for step in range(1000):
        point = torch.full((1, 3), 4.0 * step + 1.5)
        coords, *_ = grid.spatial_init_(point)
        features, masks = grid(point)
        assert masks.all()
        assert not features.any()
        grid.embeddings.data.fill_(1)
        grid.prune_(coords)
    assert (grid.engine.size(), grid.num_embeddings) == (0, 8)


def test_pruning_leaves_other_blocks(device):
    grid, _ = scene(device)
    before, (keys, indices) = grid.embeddings.detach().clone(), grid.engine.items()
    grid.prune_(torch.cat([keys[3:6], keys[3:6], keys[:2] + 99]))
    before[indices[3:6]] = 0
    assert torch.equal(grid.embeddings, before)
    assert grid.engine.size() == len(keys) - 3


def test_checkpoint_keeps_indices_features_and_the_free_order(device):
    grid, reloaded = (SparseDenseGrid(3, 27, 2, 2, device) for _ in range(2))
    coords, *_ = grid.spatial_init_(torch.zeros(1, 3), bidirectional=True)
    grid.embeddings.data.normal_()
    grid.engine.erase(coords[[4, 20, 9], 0])
    entries = grid.state_dict()
    names = ["slots", "stored_keys", "live", "heap", "meta"]
    assert list(entries) == ["embeddings", "geometry", *(f"engine.{name}" for name in names)]
    reloaded.load_state_dict(entries)
    x, fresh = torch.rand(200, 3) * 6 - 2, torch.tensor([[20.0, 0, 0], [30, 0, 0], [40, 0, 0]])
    for copy in (reloaded, pickle.loads(pickle.dumps(grid))):
        assert_identical(copy(x), grid(x))
        assert copy.spatial_init_(fresh, dilation=0)[2].flatten().tolist() == [9, 20, 4]


def test_neighbours_and_box_follow_the_map(device):
    grid = UnBoundedSparseDenseGrid(3, 9, 1, 2, cell_size=0.5, device=device)
    assert (grid.bbox_min, lists(grid.get_bbox())) == (None, ([0, 0, 0], [0, 0, 0]))
    grid.embeddings.data.fill_(1)
    x = torch.tensor([[-0.25, 0, 0]])
    grid.spatial_init_(x, dilation=0)
    grid.construct_grid_neighbor_lut_(radius=1, bidirectional=False)
    grid.compute_bbox_()
    assert lists([grid.bbox_min, grid.bbox_max]) == ([-1, 0, 0], [0, 1, 1])
    assert grid(x)[0] == 0
    coords, *_ = grid.spatial_init_(x)
    assert grid(x)[0] == 1
    assert lists(grid.get_bbox()) == ([-1, 0, 0], [1, 2, 2])
    grid.engine.erase(coords[1])
    assert grid(x)[0] == 0


def test_bounded_grid(device):
    low, high = torch.tensor([1.0, 2, 3]), torch.tensor([6.5, 7.5, 8.5])
    grid = BoundedSparseDenseGrid(3, 27, 3, 4, 3, low, high, device)
    assert grid.cell_size == 0.5
    assert lists(grid.get_bbox()) == lists([low, high])
    points = torch.tensor([[0.9, 2, 3], [6.9, 2, 3]])
    expected = dilated([(-1, 0, 0), (2, 0, 0)], [-1, 0, 1], lambda b: min(b) >= 0 and max(b) < 3)
    assert grid.spatial_init_(points, bidirectional=True)[0][:, 0].tolist() == expected
    assert grid.grids_in_bound(torch.tensor([[0, 3, 0], [2, 2, 0]])).tolist() == [[2, 2, 0]]

    assert grid.dense_init_() is None
    coords, cells, *_ = grid.items()
    grid.embeddings.data.copy_(grid.cell_to_world(coords, cells).view(27, 64, 3))
    x = (low + 5.5 * torch.rand(100, 3)).to(device)
    torch.testing.assert_close(grid(x, "linear")[0], x)
    far = BoundedSparseDenseGrid(3, 1, 1, bbox_min=[5e6 + 0.2] * 3, bbox_max=[6e6] * 3).double()
    assert far.bbox_min.tolist() == [5e6 + 0.2] * 3
    assert BoundedSparseDenseGrid(3, 1, 1).cell_size == pytest.approx(2 / 1023)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 2, 0]])
def test_a_bounded_grid_holds_all_of_its_box(device, order):
    low, sides = torch.tensor([-1.0, 0.3, 7]), torch.tensor([10, 7, 2.5])[order]
    extents = torch.tensor([16, 11, 4])[order]
    grid = BoundedSparseDenseGrid(3, 16 * 11 * 4, 3, 4, 4, low, low + sides, device)
    assert grid.cell_size == pytest.approx(2.5 / 15)
    points = low + sides * torch.rand(5000, 3)
    blocks = grid.spatial_init_(torch.cat([points, points + sides]))[0][:, 0].cpu()
    assert grid(points)[1].all()
    assert (blocks.amax(0) + 1).tolist() == extents.tolist()
    rim = extents - 1 + torch.cat([torch.zeros(1, 3), torch.eye(3)]).long()
    assert grid.grids_in_bound(rim).tolist() == rim[:1].tolist()
    grid.engine.clear()
    grid.dense_init_()
    coords, cells, *_ = grid.items()
    grid.embeddings.data.copy_(grid.cell_to_world(coords, cells).view_as(grid.embeddings))
    torch.testing.assert_close(grid(points, "linear")[0].cpu(), points)


def test_depth_reaches_the_long_sides_of_a_box(device):
    grid = BoundedSparseDenseGrid(3, 999, 2, 4, 4, [-5, -5, 0], [5, 5, 2.5], device)
    vertices = wall(grid, torch.full((48, 64), 2.05)).extract_surface(*grid.embeddings.unbind(2))[0]
    assert vertices[:, 0].min() < -1 < 1 < vertices[:, 0].max()


def test_positions_are_not_narrowed(device):
    low = [5_400_000.3, 0, 0]
    grid = BoundedSparseDenseGrid(3, 8, 1, 2, 2, low, [low[0] + 0.03, 0.03, 0.03], device)
    grid.dense_init_()
    cells = torch.tensor([[1, 2, 3]], device=device)
    for given in (cells, cells.half(), cells.float()):
        positions = grid.transform_cell_to_world(given).tolist()
        assert positions == [pytest.approx([low[0] + 0.01, 0.02, 0.03], rel=0, abs=1e-8)]
    assert grid.get_bbox()[0].tolist() == low
    assert len(grid.cell_to_world(*grid.items()[:2]).unique(dim=0)) == 64
    assert grid(grid.uniform_sample(100), "nearest")[1].all()
    near_grid = UnBoundedSparseDenseGrid(3, 1, 1, 2, 0.01, device)
    assert near_grid.transform_cell_to_world(cells.bfloat16()).dtype == torch.float32
    assert near_grid.double().transform_cell_to_world(cells).tolist() == [[0.01, 0.02, 0.03]]


def test_what_cannot_fit_is_refused_before_it_is_listed(device):
    grid = BoundedSparseDenseGrid(3, 1000, 1, 2, 2**20, device=device)
    with pytest.raises(RuntimeError, match=f"capacity 1000, but dense_init_ needs {2**20} x "):
        grid.dense_init_()
    with pytest.raises(RuntimeError, match=r"capacity 1000, .* at least \d{4,5} blocks .*dilation"):
        grid.spatial_init_(torch.zeros(1, 3), 512, True)
    assert (grid.engine.size(), grid.capacity) == (0, 1000)
    grid.grow = True
    with pytest.raises((RuntimeError, ValueError), match=r"overflowed|capacity"):
        grid.dense_init_()


BAD = {
    "in_dim must be 3": lambda _: SparseDenseGrid(2, 4, 1, 2),
    "embedding_dim must be positive": lambda _: SparseDenseGrid(3, 4, 0, 2),
    "grid_dim must lie between 1 and 1024": lambda _: SparseDenseGrid(3, 4, 1, 0),
    "cell_size must be positive": lambda _: UnBoundedSparseDenseGrid(3, 4, 1, 2, 0),
    "bbox_min must lie below": lambda _: BoundedSparseDenseGrid(3, 4, 1, bbox_min=[1, 0, 0]),
    "bbox_max must be three finite": lambda _: BoundedSparseDenseGrid(3, 4, 1, bbox_max=[1, 1]),
    "interpolation must be nearest, linear or": lambda grid: grid(torch.zeros(1, 3), "cubic"),
    r"x must have shape \(N, 3\)": lambda grid: grid(torch.zeros(3)),
    "x must have dtype": lambda grid: grid.query(torch.zeros(1, 3).bool()),
    r"points must have shape \(N, 3\), but got \[4, 2\]": lambda g: g.spatial_init_(
        torch.ones(4, 2)
    ),
    "dilation must lie between 0": lambda grid: grid.spatial_init_(torch.zeros(1, 3), -1),
    "fit the keys' dtype": lambda grid: grid.spatial_init_(torch.full((1, 3), 1e12)),
    "a block for each of the map's 99": lambda g: (
        setattr(g, "engine", ASHEngine(3, 99, g.device)),
        g(torch.zeros(1, 3)),
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(device, message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD[message](scene(device)[0])


def test_a_transform_that_the_kernels_would_ignore_is_refused():
    with pytest.raises(TypeError, match="would ignore another transform_world_to_cell"):
        SparseDenseGrid(3, 1, 1, 2).transform_world_to_cell = torch.neg
    with pytest.raises(TypeError, match="would ignore another transform_cell_to_world"):
        type("Scaled", (SparseDenseGrid,), {"transform_cell_to_world": torch.neg})
