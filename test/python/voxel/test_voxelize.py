"""The three voxelizers against worked examples, real sweeps and the oracle."""

import math

import numpy as np
import pytest
import torch

import sceneops
from support.compare import assert_exact, assert_identical
from support.tensors import DTYPES, dtype_name
from voxel import oracle, samples
from voxel.samples import COARSE, FINE, KITTI, VAST

UNIT = [1.0, 1.0, 1.0], [0.0, 0.0, 0.0, 2.0, 2.0, 1.0]
EXAMPLE = torch.tensor(
    [
        [1.5, 0.5, 0.5],
        [0, 0, 0],
        [2, 0.5, 0.5],
        [0.5, 1.5, 0.5],
        [1, 0, 0],
        [1.9, 0.9, 0.9],
        [0.5, 0.5, 0.5],
        [0.5, -0.1, 0.5],
        [0.5, 0.5, 1],
    ]
)
NONE = [-1, -1, -1]


def check(points, grid, max_points, max_voxels, device):
    moved = points.to(device)
    assert_identical([sceneops.voxelize_dynamic(moved, *grid)], [oracle.cells(points, *grid)])
    limits = max_points, max_voxels
    assert_identical(
        sceneops.voxelize(moved, *grid, *limits), oracle.voxelize(points, *grid, *limits)
    )


def test_worked_example_of_cells(device):
    cells = sceneops.voxelize_dynamic(EXAMPLE.to(device), *UNIT).tolist()
    east, origin, north = [0, 0, 1], [0, 0, 0], [0, 1, 0]
    assert cells == [east, origin, NONE, north, east, east, origin, NONE, NONE]


def test_worked_example_of_both_limits(device):
    module = sceneops.Voxelization(*UNIT, max_num_points=2, max_voxels=(2, 3))
    voxels, coors, num_points = module.train()(EXAMPLE.to(device))
    assert_exact(voxels, EXAMPLE[torch.tensor([[0, 4], [1, 6]])])
    assert (coors.tolist(), num_points.tolist()) == ([[0, 0, 1], [0, 0, 0]], [2, 2])

    voxels, coors, num_points = module.eval()(EXAMPLE.to(device))
    assert voxels[2].tolist() == [[0.5, 1.5, 0.5], [0, 0, 0]]
    assert (coors[2].tolist(), num_points.tolist()) == ([0, 1, 0], [2, 2, 1])

    point_to_voxel = sceneops.voxelize(EXAMPLE.to(device), *UNIT, 2, 2)[3]
    assert point_to_voxel.tolist() == [0, 1, -1, -1, 0, 0, 1, -1, -1]


def test_cells_need_a_true_float32_division(device):
    rows = [[8.48, 0, 0], [0.16, 0, 0], [1, 0, 0.99999994], [1, 39.679996, 0]]
    # Enough copies to reach the vector loop as well as its tail.
    cells = sceneops.voxelize_dynamic(torch.tensor(rows * 5, device=device), *KITTI)
    assert cells.tolist() == [[0, 248, 53], [0, 248, 1], NONE, NONE] * 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)
def test_points_on_both_sides_of_every_border(dtype, device):
    borders = (torch.arange(-1, 1442) * 0.075 - 54).to(dtype)
    x = torch.cat([borders.nextafter(borders + step) for step in (-1, 0, 1)])
    check(torch.stack([x, x.flip(0), 0 * x], 1), FINE, 2, 5000, device)


def test_half_a_cell_rounds_up(device):
    module = sceneops.Voxelization([1, 1, 1], [0, 0, 0, 2.5, 1.4, 0.5], -1)
    assert module.grid_size.tolist() == [3, 1, 1]
    points = torch.tensor([[2.9, 0.9, 0.9], [3, 0, 0], [0, 1.2, 0]], device=device)
    assert module(points).tolist() == [[0, 0, 2], NONE, NONE]


@pytest.mark.parametrize(
    ("name", "valid", "voxels", "kept", "first"),
    [
        ("kitti_000008", 16_897, 3945, 15_715, [0, 248, 134]),
        ("kitti_000000", 62_853, 8235, 52_305, [0, 248, 114]),
    ],
)
def test_real_sweep_gives_mmcvs_counts(name, valid, voxels, kept, first, data_dir, device):
    points = torch.from_numpy(np.fromfile(data_dir / f"points/{name}.bin", np.float32)).view(-1, 4)
    _, coors, num_points, point_to_voxel = sceneops.voxelize(points.to(device), *KITTI, 32, 40_000)
    assert (point_to_voxel >= 0).sum() == valid
    assert (len(coors), num_points.sum(), coors[0].tolist()) == (voxels, kept, first)
    check(points, KITTI, 32, 3000, device)


def test_the_setting_of_mmcvs_own_test(device):
    grid = [0.5, 0.5, 0.5], [0.0, -40.0, -3.0, 70.4, 40.0, 1.0]
    points = torch.rand(800, 4) * torch.tensor([5, 4, 1, 1]) - 0.2
    check(points, grid, 1000, 20_000, device)


@pytest.mark.kernels
@pytest.mark.parametrize("n", samples.SIZES)
@pytest.mark.parametrize("grid", [COARSE, FINE, VAST], ids=["coarse", "fine", "vast"])
def test_random_cloud(n, grid, device):
    check(samples.cloud(n, grid), grid, 3, n // 5 + 1, device)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("columns", [3, 4, 5, 8, 300])
def test_dtypes_and_columns(dtype, columns, device):
    check(samples.cloud(300, COARSE, columns, dtype), COARSE, 4, 2**62, device)


@pytest.mark.kernels
@pytest.mark.parametrize("max_voxels", [1024, 1025])
def test_voxels_on_both_sides_of_the_size_that_cuda_allocates_before_it_counts(max_voxels, device):
    check(samples.cloud(2000), COARSE, 1024, max_voxels, device)


def test_more_voxels_than_the_first_hash_table_holds(device):
    n = 600_000
    points = torch.stack([torch.randperm(n).repeat(2), *torch.zeros(2, 2 * n)], 1).to(device)
    voxels, _, num_points, point_to_voxel = sceneops.voxelize(
        points, [1, 1, 1], [0, 0, 0, n, 1, 1], 2, n
    )
    assert_exact(voxels, points.view(2, n, 3).transpose(0, 1))
    assert_exact(point_to_voxel, torch.arange(n).repeat(2))
    assert (num_points == 2).all()


@pytest.mark.kernels
@pytest.mark.parametrize("n", [1000, 20_000])
def test_a_crowded_cell_keeps_its_first_points(n, device):
    points = torch.cat([torch.rand(n, 3) / 2, torch.arange(n)[:, None]], 1).to(device)
    voxels, _, num_points, point_to_voxel = sceneops.voxelize(points, *UNIT, 32, 10)
    assert voxels[:, :, 3].tolist() == [list(range(32))]
    assert num_points.tolist() == [32]
    assert not point_to_voxel.any()


@pytest.mark.kernels
@pytest.mark.parametrize(("n", "value"), [(0, 0), (50, 99), (50, math.nan)])
def test_cloud_with_no_valid_point(n, value, device):
    points = torch.full((n, 4), float(value))
    check(points, UNIT, 2, 5, device)
    clouds = points.expand(2, n, 4)
    assert_identical(
        sceneops.voxelize_padded(clouds.to(device), *UNIT, 2, 5),
        oracle.voxelize_padded(clouds, *UNIT, 2, 5),
    )


@pytest.mark.kernels
@pytest.mark.parametrize("grid", [COARSE, VAST], ids=["coarse", "vast"])
@pytest.mark.parametrize(
    ("batch", "n", "max_voxels"), [(0, 5, 3), (1, 700, 900), (3, 2000, 40), (300, 7, 4)]
)
def test_padded_clouds_are_voxelized_apart(batch, n, max_voxels, grid, device):
    clouds = samples.cloud(batch * n, grid).view(batch, n, 4)
    clouds[torch.arange(n) >= torch.randint(n + 1, (batch, 1))] = math.nan
    assert_identical(
        sceneops.voxelize_padded(clouds.to(device), *grid, 3, max_voxels),
        oracle.voxelize_padded(clouds, *grid, 3, max_voxels),
    )


@pytest.mark.parametrize("name", ["voxelize", "voxelize_padded"])
def test_each_kept_point_gets_its_slots_gradient(name, device):
    points = samples.cloud(600).view((600, 4) if name == "voxelize" else (3, 200, 4))
    moved = points.detach().to(device).requires_grad_()
    expected = getattr(oracle, name)(points.requires_grad_(), *COARSE, 3, 25)[0]
    grad = torch.randn_like(expected)
    getattr(sceneops, name)(moved, *COARSE, 3, 25)[0].backward(grad.to(device))
    assert_exact(moved.grad, torch.autograd.grad(expected, points, grad)[0])


@pytest.mark.parametrize("span", [0.2, 100])
@pytest.mark.kernels
def test_float64_points_far_from_the_origin(span, device):
    low = [500000.3, 5400000.3, 0]
    grid = [0.1, 0.1, 4], [*low, low[0] + span, low[1] + span, 4]
    rows = [[500000.35, 5400000.35, 1], [500000.45, 5400000.35, 1], [500000.35, 5400000.29, 1]]
    points = torch.tensor(rows, dtype=torch.float64, device=device).repeat(7, 1)
    cells = [[0, 0, 0], [0, 0, 1], [-1, -1, -1]]
    assert sceneops.voxelize_dynamic(points, *grid).tolist() == cells * 7
    assert sceneops.voxelize_padded(points[None], *grid, 2, 3)[1].tolist() == [cells]
    module = sceneops.Voxelization(*grid, 2)
    assert module(points)[1].tolist() == cells[:2]
    assert module.grid_size.tolist() == [round(10 * span), round(10 * span), 1]
