"""Fusing depth images against a float64 oracle, allocating their blocks, and the example."""

import math
import re
import runpy
import sys

import pytest
import torch
from PIL import Image

from grid.dense import CELL, camera, holed_grid, wall, wall_camera
from sceneops import BoundedSparseDenseGrid, SparseDenseGrid, UnBoundedSparseDenseGrid
from support.checkout import CHECKOUT
from support.compare import assert_exact, assert_identical

TRUNCATION = 0.6


def frame(distance=5.0):
    depth = distance + torch.randn(30, 40)
    depth.view(-1)[:400:4] = torch.tensor([0, -1, math.nan, math.inf]).repeat(25)
    return depth, *camera(distance=distance)


def sightings(points, depth, intrinsics, pose):
    """For each point: its pixel, the depth there less its own (NaN if unseen), and any doubt."""
    projected = (points @ pose[:3, :3].T + pose[:3, 3]) @ intrinsics.T
    ahead, places = projected[..., 2], projected[..., :2] / projected[..., 2:]
    columns, rows = places.round().long().unbind(-1)
    pixels = rows.clamp(0, depth.size(0) - 1), columns.clamp(0, depth.size(1) - 1)
    reading = depth.double()[pixels]
    is_seen = (ahead > 0) & (pixels[0] == rows) & (pixels[1] == columns)
    gaps = torch.where(is_seen & (reading > 0) & reading.isfinite(), reading - ahead, math.nan)
    # Rounding may take these either way.
    on_a_border = ((places % 1 - 0.5).abs() * ahead[..., None].abs() < 1e-4).any(-1)
    return pixels, gaps, on_a_border | ((gaps + TRUNCATION).abs() < 1e-5)


def world_points(grid, blocks):
    cells = blocks.cpu()[:, None].double() * grid.grid_dim + grid.cell_coords.cpu()
    return cells * grid.cell_size + torch.tensor(grid.origin).double()


def fused(grid, depth, intrinsics, pose, color):
    """The embeddings that are due, and the cells that are beyond doubt."""
    points = world_points(grid, grid.engine.stored_keys)
    pixels, gaps, is_doubtful = sightings(points, depth, intrinsics, pose)
    old = grid.embeddings.detach().cpu().double()
    samples = [(gaps / TRUNCATION).clamp(max=1), gaps]
    samples += [] if color is None else color.double()[pixels].unbind(-1)
    weights, new = old[..., 1:2].clamp(min=0), old.clone()
    used = len(samples)
    new[..., :used] = (old[..., :used] * weights + torch.stack(samples, -1)) / (weights + 1)
    new[..., 1:2] = weights + 1
    is_fused = (gaps >= -TRUNCATION) & grid.engine.live.cpu()[:, None]
    assert 0 < is_fused.float().mean() < 0.8
    return torch.where(is_fused[..., None], new, old), ~is_doubtful


@pytest.mark.kernels
@pytest.mark.parametrize("distance", [5.0, 0.5], ids=["outside", "inside"])
@pytest.mark.parametrize(
    ("side", "channels", "dtype", "kind"),
    [
        (8, 5, torch.float32, "int32"),
        (8, 2, torch.float32, "int64"),
        (9, 8, torch.float64, "bounded"),
        (1, 3, torch.float32, "int32"),
        (3, 5, torch.float16, "int32"),
        (5, 6, torch.bfloat16, "int32"),
    ],
)
def test_running_means(device, side, channels, dtype, kind, distance):
    grid = holed_grid(device, side, channels, dtype, kind)
    for _ in range(2):
        depth, intrinsics, pose = frame(distance)
        color = torch.rand(3, 30, 40).movedim(0, 2) if channels >= 5 else None
        expected, is_sure = fused(grid, depth, intrinsics, pose, color)
        grid.integrate_(depth, intrinsics, pose, TRUNCATION, color)
        assert (~is_sure).sum() < 2 + 0.01 * is_sure.numel()
        tolerance = 1e-12 if dtype == torch.float64 else max(torch.finfo(dtype).eps, 1e-5)
        actual = grid.embeddings.detach().cpu().double()
        torch.testing.assert_close(
            actual[is_sure], expected[is_sure], rtol=tolerance, atol=tolerance
        )


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.uint16, torch.int32, torch.float16, torch.float64])
def test_sensor_units_and_other_layouts(device, dtype):
    grid, (intrinsics, pose) = holed_grid(device, 4, 5), camera()
    before = grid.embeddings.detach().clone()
    depth, color = torch.randint(1024, 1536, (40, 30)).t(), torch.randint(256, (30, 40, 3))
    grid.integrate_(depth / 256, intrinsics, pose, TRUNCATION, color / 255)
    expected = grid.embeddings.data
    grid.embeddings.data = before.movedim(2, 0).contiguous().movedim(0, 2)
    matrices = intrinsics.t().contiguous().t().to(device), pose[:3].to(device)
    grid.integrate_(depth.to(dtype), *matrices, TRUNCATION, color.byte(), depth_scale=256)
    assert_exact(grid.embeddings, expected)


def test_a_wall_far_from_the_origin_becomes_a_flat_mesh(device):
    grid = UnBoundedSparseDenseGrid(3, 1, 2, 8, 0.01, device, grow=True)
    depth, intrinsics = torch.full((30, 40), 1.005), camera()[0]
    pose = torch.eye(4, dtype=torch.float64)
    pose[0, 3] = -1e6
    blocks = grid.depth_init_(depth, intrinsics, pose, 0.02)[0]
    # The band from 0.985 to 1.025 lies in one layer of blocks.
    assert blocks[..., 2].unique().tolist() == [12]
    assert len(blocks) <= 18 * 15
    grid.integrate_(depth, intrinsics, pose, 0.02)
    mesh = grid.marching_cubes(*grid.embeddings.double().unbind(2))
    assert (mesh.vertices[:, 2] - 1.005).abs().max() < 1e-6
    sides = (mesh.vertices[mesh.triangles[:, 1:]] - mesh.vertices[mesh.triangles[:, :1]]).unbind(1)
    # It faces the camera, and fills the picture.
    area = -torch.linalg.cross(*sides)[:, 2].sum().item() / 2
    assert area == pytest.approx(40 / 31.7 * 30 / 29.3 * 1.005**2, rel=0.04)


@pytest.mark.kernels
@pytest.mark.parametrize("side", [1, 4])
@pytest.mark.parametrize("distance", [5.0, 0.5])
def test_allocation_covers_the_band(device, side, distance):
    grid = UnBoundedSparseDenseGrid(3, 1, 2, side, CELL, device, grow=True)
    depth, intrinsics, pose = frame(distance)
    depth[-1, -1] = 1e30
    blocks = grid.depth_init_(depth, intrinsics, pose, TRUNCATION, depth_max=6.0)[0][:, 0]
    assert len(blocks) == grid.engine.size()
    everywhere = torch.cartesian_prod(*[torch.arange(-24 // side, 24 // side)] * 3).int()
    near_depth = depth.where(depth <= 6, 0)
    gaps = sightings(world_points(grid, everywhere), near_depth, intrinsics, pose)[1]
    needed = everywhere[(gaps.abs() <= TRUNCATION).any(1)]
    assert grid.engine.find(needed)[1].all()


def test_a_bounded_grid_takes_only_its_own_blocks(device):
    grid = BoundedSparseDenseGrid(3, 64, 2, 4, 4, device=device)
    depth, intrinsics, pose = frame()
    depth[10:20] = 1e30
    blocks = grid.depth_init_(depth, intrinsics, pose, TRUNCATION)[0]
    assert (blocks.min(), blocks.max()) == (0, 3)


@pytest.mark.parametrize("shape", [(0, 40), (30, 40)])
def test_no_valid_depth(device, shape):
    grid = holed_grid(device, 2, 2)
    before, arguments = grid.embeddings.clone(), (torch.zeros(shape), *camera(), TRUNCATION)
    assert grid.depth_init_(*arguments)[0].shape == (0, 1, 3)
    grid.integrate_(*arguments)
    assert_exact(grid.embeddings, before)


@pytest.mark.cuda
def test_both_devices_give_the_same_bits():
    depth, intrinsics, pose = frame()
    color, results = torch.rand(30, 40, 3), []
    for device in ("cpu", "cuda"):
        grid = UnBoundedSparseDenseGrid(3, 1, 5, 6, 0.07, device, grow=True)
        for shift in (0, 0.3):
            grid.depth_init_(depth + shift, intrinsics, pose, TRUNCATION)
            grid.integrate_(depth + shift, intrinsics, pose, TRUNCATION, color)
        results.append((grid.embeddings, *grid.items()))
    assert_identical(*results)


def test_a_colour_that_is_not_finite_leaves_the_mean(device):
    grid = holed_grid(device, 2, 5)
    before = grid.embeddings.detach().clone()
    grid.integrate_(*frame(), TRUNCATION, torch.tensor([math.nan, math.inf, 1]).expand(30, 40, 3))
    assert (grid.embeddings != before).flatten(0, 1).any(0).tolist() == [
        True,
        True,
        False,
        False,
        True,
    ]


def coarse_grid(device, channels=2, dtype=torch.float32):
    return UnBoundedSparseDenseGrid(3, 1, channels, 4, 0.1, device, grow=True).to(dtype)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("dtype", "blank"),
    [
        *[
            (getattr(torch, name), torch.iinfo(getattr(torch, name)).max)
            for name in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
        ],
        *[(dtype, 65535) for dtype in (torch.uint32, torch.int32, torch.int64)],
    ],
    ids=str,
)
def test_no_reading_leaves_the_wall(device, dtype, blank):
    grid = wall(coarse_grid(device), torch.full((48, 64), 75).to(dtype), depth_scale=50)
    before = [tensor.clone() for tensor in (grid.embeddings, *grid.items())]
    assert before[0].any()
    wall(grid, torch.tensor(blank, dtype=dtype).expand(48, 64), depth_scale=50)
    assert_identical((grid.embeddings, *grid.items()), before)


def test_the_greatest_reading_counts(device):
    depth = torch.full((48, 64), 65534).to(torch.uint16)
    grid = wall(coarse_grid(device), depth, depth_scale=40_000)
    vertices = grid.extract_surface(*grid.embeddings.unbind(2))[0]
    assert (vertices[:, 2] - 65534 / 40_000).abs().max() < 1e-6


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_depth_max(device, dtype):
    depth = torch.full((48, 64), 1.1)
    depth[:, 32:] = 1.2
    expected = wall(coarse_grid(device, 2, dtype), depth.where(depth < 1.15, 0)).embeddings
    assert_exact(wall(coarse_grid(device, 2, dtype), depth, depth_max=1.1).embeddings, expected)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    ("colors", "expected"),
    [
        ([math.nan, 1], 1),
        ([None, None, math.inf, 1, math.nan, None], 1),
        ([[math.nan, 1, 1], 1], 1),
        ([0, 1], 0.5),
        ([-0.0, 1], 0.5),
        ([None, 0, None, 1], 0.25),
    ],
    ids=str,
)
def test_frames_without_colour_do_not_darken(device, colors, expected, dtype):
    grid = coarse_grid(device, 5, dtype)
    for color in colors:
        image = None if color is None else torch.tensor(color).float().expand(48, 64, 3)
        wall(grid, torch.full((48, 64), 1.5), image)
    cells = grid.embeddings[grid.embeddings[..., 1] > 0]
    assert cells[:, 1].unique().tolist() == [len(colors)]
    assert cells[:, 2:].unique().tolist() == [expected]


@pytest.mark.parametrize(("dtype", "most"), [(torch.bfloat16, 32), (torch.float16, 256)])
def test_half_means_refuse_a_frame_that_they_would_lose(device, dtype, most):
    depth = torch.full((48, 64), 1.5)
    grid, frame = wall(coarse_grid(device, 2, dtype), depth), (depth, *wall_camera(), 0.4)
    for _ in range(most - 1):
        grid.integrate_(*frame)
    with pytest.raises(ValueError, match=f"float32 or float64.* more than {most} frames"):
        grid.integrate_(*frame)
    assert grid.embeddings[..., 1].max() == most
    grid.float().integrate_(*frame)
    assert grid.embeddings[..., 1].max() == most + 1


def test_far_from_the_origin_float32_raises_and_float64_is_right(device):
    x, depth = 5_400_000.0, torch.full((48, 64), 1.55)
    grid, home = (wall(coarse_grid(device), depth, x=place) for place in (x, 0.0))
    positions = {
        "grid_marching_cubes": lambda g: g.marching_cubes(*g.embeddings.unbind(2)).vertices,
        "grid_cell_to_world": lambda g: g.cell_to_world(*g.items()[:2]),
        "grid_uniform_sample": lambda g: g.uniform_sample(1000),
    }
    for name, function in positions.items():
        with pytest.raises(ValueError, match=rf"{name}: float32 cannot .* grid\.double"):
            function(grid)
    grid.double()
    for function in positions.values():
        points = function(grid)
        assert len(points.unique(dim=0)) == len(points) > 100
        assert (points[:, 0] - x).abs().max() < 2
    assert grid(grid.uniform_sample(1000), "nearest")[1].all()
    # The rays start 5,400,000 before the wall too.
    origin, direction = torch.tensor([[[x, 0, -x]], [[0, 0, 1]]], dtype=torch.float64)
    near, far = grid.ray_find_near_far(origin, direction, 0.0, math.inf)
    expected = home.ray_find_near_far(0 * origin, direction, 0.0, math.inf)
    torch.testing.assert_close((near - x, far - x), expected, rtol=0, atol=1e-8)


def test_a_far_block_without_a_surface_does_not_stop_the_mesh(device):
    grid = wall(coarse_grid(device), torch.full((48, 64), 1.55))
    expected = grid.extract_surface(*grid.embeddings.unbind(2))
    grid.spatial_init_(torch.full((1, 3), 1e7))
    assert_identical(grid.extract_surface(*grid.embeddings.unbind(2)), expected)


def test_autograd_notices_the_write(device):
    grid = holed_grid(device, 2, 2)
    loss = grid.embeddings.square().sum()
    grid.integrate_(*frame(), TRUNCATION)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


INTRINSICS, POSE = camera()


@pytest.mark.parametrize("method", ["integrate_", "depth_init_"])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("depth", torch.ones(30, 40, 1), r"have shape \(H, W\)"),
        ("intrinsics", POSE, r"have shape \(3, 3\)"),
        ("intrinsics", INTRINSICS * math.nan, "be finite"),
        ("intrinsics", INTRINSICS.T, "have a last row"),
        ("intrinsics", INTRINSICS * torch.tensor([0, 1, 1]), "have focal lengths"),
        ("world_to_camera", INTRINSICS, r"have shape \(4, 4\) or \(3, 4\)"),
        ("world_to_camera", POSE.where(POSE < 4, math.inf), "be finite"),
        ("world_to_camera", POSE.T, "have a last row"),
        ("world_to_camera", torch.zeros(3, 4), "have an inverse"),
        ("truncation", 0.0, "be positive"),
        ("depth_scale", math.nan, "be positive"),
        ("depth_max", 0.0, "be positive"),
    ],
)
def test_a_bad_frame_changes_nothing(device, method, name, value, message):
    grid = holed_grid(device, 2, 2)
    before = [tensor.clone() for tensor in grid.state_dict().values()]
    names = "depth", "intrinsics", "world_to_camera", "truncation"
    arguments = dict(zip(names, (*frame(), TRUNCATION), strict=True))
    arguments[name] = value.to(device) if torch.is_tensor(value) else value
    with pytest.raises(ValueError, match=f"{name} must {message}"):
        getattr(grid, method)(**arguments)
    assert_identical(grid.state_dict().values(), before)


@pytest.mark.parametrize(
    ("channels", "color", "error", "message"),
    [
        (1, None, ValueError, "at least 2 channels"),
        (4, torch.ones(30, 40, 3), ValueError, "at least 5 channels"),
        (5, torch.ones(3, 30, 40), ValueError, "color must have the shape"),
        (5, torch.ones(30, 40, 3).long(), TypeError, "color must have dtype"),
    ],
)
def test_bad_channels(device, channels, color, error, message):
    with pytest.raises(error, match=message):
        holed_grid(device, 2, channels).integrate_(*frame(), TRUNCATION, color)


def test_a_stray_depth_is_refused_before_it_fills_the_memory(device):
    grid = SparseDenseGrid(3, 1, 2, 2, device, grow=True)
    depth, intrinsics, pose = frame()
    depth[-1, -1] = 3e38
    depth[-1, -2] = 1e6
    with pytest.raises(ValueError, match="set depth_max"):
        grid.depth_init_(depth, intrinsics, pose, TRUNCATION)
    assert grid.engine.size() == 0


@pytest.mark.parametrize("scale", [1, 10], ids=["large pixels", "small pixels"])
def test_centimetres_are_refused_before_their_blocks_are_listed(device, scale):
    grid, (intrinsics, pose) = UnBoundedSparseDenseGrid(3, 1000, 2, 8, 0.01, device), wall_camera()
    intrinsics[:2] *= scale
    depth = torch.full((48 * scale, 64 * scale), 150.0)
    with pytest.raises(RuntimeError, match=r"capacity 1000, .* at least \d{4,5} blocks .*depth_sc"):
        grid.depth_init_(depth, intrinsics, pose, 0.04)
    assert grid.engine.size() == 0


def test_many_repeats_of_few_blocks_are_not_refused(device):
    frame = 1 + torch.rand(48, 64), *wall_camera(), 1.0
    expected = UnBoundedSparseDenseGrid(3, 1, 2, 1, 0.1, device, grow=True).depth_init_(*frame)
    grid = UnBoundedSparseDenseGrid(3, len(expected[0]), 2, 1, 0.1, device)
    assert_identical(grid.depth_init_(*frame), expected)


def test_the_example_fuses_the_motorcycle(tmp_path, monkeypatch, capsys):
    example = CHECKOUT / "examples/fuse_motorcycle.py"
    folder = tmp_path / "new folder"
    monkeypatch.setattr(sys, "argv", [example.name, "--output", str(folder)])
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert float(re.search(r"Chamfer distance ([\d.]+) mm", printed)[1]) < 5
    assert float(re.search(r"F-score ([\d.]+)", printed)[1]) > 0.95
    assert b"property uchar red" in (folder / "motorcycle.ply").read_bytes()[:400]
    assert Image.open(folder / "motorcycle.png").entropy() > 5
