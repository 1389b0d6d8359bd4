"""Meshing, ray sampling, fusion and filters on the grid, beside plain PyTorch where it can be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import sceneops
from bench import plain, traffic, workloads
from bench.families.grid import POINTS, RADIUS, REACH, SCENE, SIDE, Scene, block_table, call_row
from bench.row import OURS, Contest, Cost, Row, WithSetUp

CONTENDERS = (OURS, "eager")
CHANNELS = 8
TRUNCATION = 4.0
FAR = 800.0
CHECKED_RAYS = 50_000


@dataclass(frozen=True)
class Camera:
    """Looks at a sphere from three radii away, with as many pixels to a cell at any radius."""

    radius: int

    @property
    def distance(self) -> float:
        return 3.0 * self.radius

    @property
    def focal(self) -> float:
        return 525 * self.radius / RADIUS

    @property
    def image(self) -> tuple[int, int]:
        """Height and width."""
        return 480 * self.radius // RADIUS, 640 * self.radius // RADIUS


def _filled_grid(device: str, scene: Scene = SCENE) -> tuple[sceneops.SparseDenseGrid, Tensor]:
    """The grid, holding the field and a weight of 1, and its live cells' (B, M, 3) positions."""
    grid = scene.empty_grid(CHANNELS, device).requires_grad_(False)
    coords, cells, _, _ = grid.spatial_init_(scene.surface(device))
    positions = grid.cell_to_world(coords, cells).view(len(coords), -1, 3)
    grid.embeddings[: len(coords), :, 0] = workloads.surface_field(positions, scene.radius)
    grid.embeddings[: len(coords), :, 1] = 1
    return grid, positions


def mesh_contest(is_packed: bool, device: str, scene: Scene = SCENE) -> Contest:
    grid, positions = _filled_grid(device, scene)
    tsdfs, weights = (x.contiguous() if is_packed else x for x in grid.embeddings.unbind(2)[:2])

    def check(mesh: sceneops.Mesh) -> None:
        assert workloads.surface_field(mesh.vertices, scene.radius).abs().max() < 0.02 / min(
            scene.area, 1
        )
        # Euler's formula, but for the few cubes that reach into an absent block.
        assert len(mesh.vertices) > 800_000 * scene.area
        assert 4 <= 2 * len(mesh.vertices) - len(mesh.triangles) < 100 * max(scene.area, 1)

    run = partial(grid.marching_cubes, tsdfs, weights)
    # Weights matter only beside the surface.
    cost = traffic.reading(tsdfs[: len(positions)])
    return Contest(
        {OURS: lambda: run}, check, cost=lambda mesh: cost([mesh.vertices, mesh.triangles])
    )


def _plain_samples(table: Tensor, origins: Tensor, directions: Tensor, most: int) -> list[Tensor]:
    """All rays advance one block at a time. A ray may get a few more than `most` samples."""
    live = (table >= 0).nonzero() - REACH
    faces = (torch.stack([live.amin(0), live.amax(0) + 1])[:, None] * SIDE - origins) / directions
    t, far = faces.amin(0).amax(1).clamp(min=0), faces.amax(0).amin(1).clamp(max=FAR)
    steps = ((far - t) / most).clamp(min=0.7)
    blocks = ((origins + t[:, None] * directions) / SIDE).floor()
    was_live, rays, times = torch.zeros_like(t, dtype=torch.bool), [], []
    while (t < far).any() or was_live.any():
        places = (blocks.long() + REACH).clamp(0, 2 * REACH - 1)
        is_live = (table[places.unbind(1)] >= 0) & (t < far)
        rays.append((is_live != was_live).nonzero()[:, 0])
        times.append(t[rays[-1]])
        faces = ((blocks + (directions >= 0)) * SIDE - origins) / directions
        t, was_live = faces.amin(1), is_live
        blocks += (faces == t[:, None]) * directions.sign()
    crossing_rays, order = torch.cat(rays).sort(stable=True)
    owners, (begins, ends) = crossing_rays[::2], torch.cat(times)[order].view(-1, 2).unbind(1)
    counts = ((ends - begins) / steps[owners]).ceil().long().clamp(min=0)
    cut = torch.repeat_interleave(counts)
    numbers = torch.arange(len(cut), device=cut.device) - (counts.cumsum(0) - counts)[cut]
    lengths = ((ends - begins) / counts)[cut]
    starts = begins[cut] + numbers * lengths
    prefix = owners[cut].bincount(minlength=len(origins)).cumsum(0)
    return [owners[cut], starts, starts + lengths, prefix]


def _counts_and_lengths(samples: Sequence[Tensor], rays: int) -> tuple[Tensor, Tensor]:
    """The number and total length of the intervals on each of the first `rays` rays."""
    prefix = samples[3][:rays]
    indices, starts, ends = (part[: prefix[-1]] for part in samples[:3])
    lengths = starts.new_zeros(len(prefix)).index_add_(0, indices, ends - starts)
    return prefix.diff(prepend=prefix.new_zeros(1)), lengths


def ray_contest(most: int | None, device: str, rays: int = POINTS) -> Contest:
    """With no limit on the samples, it finds near and far instead."""
    grid, _ = _filled_grid(device)
    origins, directions = (x.to(device) for x in workloads.inward_rays(rays))
    if most is None:

        def check_spans(spans: tuple[Tensor, Tensor]) -> None:
            is_found = grid.query(origins + spans[0][:, None] * directions)[3]
            assert torch.equal(is_found, spans[0] >= 0)
            assert is_found.any()

        find = partial(grid.ray_find_near_far, origins, directions, 0.0, FAR)
        return Contest({OURS: lambda: find}, check_spans)

    near = torch.zeros(rays, device=device)
    run = partial(grid.ray_sample, origins, directions, near, near + FAR, most)
    table = block_table(grid)
    eager = partial(_plain_samples, table, origins, directions, most)
    first = _plain_samples(table, origins[:CHECKED_RAYS], directions[:CHECKED_RAYS], most)
    expected_counts, expected_lengths = _counts_and_lengths(first, CHECKED_RAYS)

    def check(samples: Sequence[Tensor]) -> None:
        assert len(samples[3]) == rays
        assert all(len(part) == samples[3][-1] for part in samples[:3])
        counts, lengths = _counts_and_lengths(samples, CHECKED_RAYS)
        # Rounding decides whether a ray grazes a block, and a few stretches' number of intervals.
        assert (counts != expected_counts).sum() <= 1 + len(counts) // 100
        assert (lengths - expected_lengths).abs().max() < 0.1

    cost = traffic.reading(origins, directions, 2 * near.nbytes)
    return Contest({OURS: lambda: run, "eager": lambda: eager}, check, cost=cost)


def _sphere_frame(camera: Camera, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Depth, intrinsics and pose."""
    focal, distance, (height, width) = camera.focal, camera.distance, camera.image
    intrinsics = torch.tensor(
        [[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]
    )
    pose = torch.eye(4)
    pose[2, 3] = distance
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
    lengths = 1 + ((pixels - intrinsics[:2, 2]) / focal).square().sum(1)
    depth = (distance - (distance**2 - lengths * (distance**2 - camera.radius**2)).sqrt()) / lengths
    return depth.nan_to_num().view(height, width).to(device), intrinsics, pose


def _plain_fusion(
    camera: Camera, values: Tensor, positions: Tensor, depth: Tensor, color: Tensor | None
) -> Tensor:
    """Assumes that every cell projects into the image."""
    focal, distance, (height, width) = camera.focal, camera.distance, camera.image
    x, y, z = positions.unbind(2)
    ahead = z + distance
    columns, rows = (
        ((focal * v + n / 2 * ahead) / ahead).long() for v, n in ((x, width), (y, height))
    )
    pixels = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    gaps = depth[pixels] - ahead
    is_fused = (depth[pixels] > 0) & (gaps >= -TRUNCATION)
    shares = (is_fused / (values[..., 1] + 1))[..., None]
    values[..., :1].lerp_((gaps / TRUNCATION).clamp(max=1)[..., None], shares)
    values[..., 1] += is_fused
    if color is not None:
        values[..., 2:5].lerp_(color[pixels], shares)
    return values


def fusion_contest(has_color: bool, device: str, scene: Scene = SCENE) -> Contest:
    grid, positions = _filled_grid(device, scene)
    camera = Camera(scene.radius)
    depth, intrinsics, pose = _sphere_frame(camera, device)
    color = torch.rand(*camera.image, 3, device=device) if has_color else None
    values = grid.embeddings[: len(positions)]
    start = values.clone()

    def ours() -> Tensor:
        grid.integrate_(depth, intrinsics, pose, TRUNCATION, color)
        return values

    eager = partial(_plain_fusion, camera, values, positions, depth, color)
    expected = eager().clone()
    # A fused cell's distance, weight and colour are read and written.
    fused = int((expected[..., 1] != start[..., 1]).sum())
    cost = Cost(depth.nbytes + 2 * fused * (5 if has_color else 2) * values.element_size())
    restore = partial(values.copy_, start)
    return Contest(
        {OURS: lambda: WithSetUp(restore, ours), "eager": lambda: WithSetUp(restore, eager)},
        partial(plain.assert_close, expected=expected, tolerance=1e-5),
        cost=lambda _: cost,
    )


def _allocation_contest(device: str) -> Contest:
    grid, frame = SCENE.empty_grid(1, device), _sphere_frame(Camera(RADIUS), device)

    def check(_: object) -> None:
        facing = F.normalize(torch.randn(1000, 3) - torch.tensor([0, 0, 10]))
        assert grid(facing * RADIUS, "linear", mask_all_corners=True)[1].all()

    run = WithSetUp(grid.engine.clear, partial(grid.depth_init_, *frame, TRUNCATION))
    return Contest({OURS: lambda: run}, check)


def _frame_contest(device: str) -> Contest:
    """A first frame, all of whose blocks are new."""
    grid, frame = SCENE.empty_grid(CHANNELS, device), _sphere_frame(Camera(RADIUS), device)

    def fuse() -> None:
        grid.depth_init_(*frame, TRUNCATION)
        grid.integrate_(*frame, TRUNCATION)

    def check(_: object) -> None:
        facing = F.normalize(torch.randn(1000, 3) - torch.tensor([0, 0, 10]))
        distances, weights = grid(facing * RADIUS, "linear")[0][:, :2].unbind(1)
        assert (distances.abs() < 0.2).all()
        assert (weights > 0.99).all()

    return Contest({OURS: lambda: WithSetUp(grid.engine.clear, fuse)}, check)


def _filter_contest(size: int, is_gaussian: bool, device: str) -> Contest:
    """Both are box filters: the Gaussian becomes one with a tiny cut-off."""
    grid, positions = _filled_grid(device)
    weights = torch.full((size, size, size, CHANNELS), size**-3, device=device)
    run = partial(grid.convolution, grid.embeddings, weights)
    if is_gaussian:
        run = partial(
            torch.ops.sceneops.grid_gaussian_filter, grid.embeddings, *grid._map(), size, 1e-4
        )
    offsets, _ = sceneops.enumerate_neighbor_coord_offsets(3, size // 2, True, device)
    windows = positions[::1000, :, None] + offsets
    expected = grid(windows.view(-1, 3), "nearest")[0].view(*windows.shape[:3], -1).mean(2)

    def check(outputs: Tensor) -> None:
        plain.assert_close(outputs[: len(positions) : 1000], expected, 1e-4)

    return Contest({OURS: lambda: run}, check)


def rows(device: str) -> Iterator[Row]:
    row = partial(call_row, device)
    yield row("marching_cubes, channels of the embeddings", partial(mesh_contest, False), 2.0)
    yield row("marching_cubes, contiguous fields", partial(mesh_contest, True), 2.0)
    yield row("ray_sample 1,000,000 rays, 64 at most", partial(ray_contest, 64), 3.0)
    if device == "cuda":
        yield row("ray_sample 1,000,000 rays, 1,024 at most", partial(ray_contest, 1024))
    yield row("ray_find_near_far 1,000,000 rays", partial(ray_contest, None))
    yield row("integrate_ 640x480", partial(fusion_contest, False), 0.3)
    yield row("integrate_ 640x480 with colour", partial(fusion_contest, True), 0.3)
    yield row("depth_init_ 640x480", _allocation_contest)
    yield row("depth_init_ and integrate_ 640x480", _frame_contest, 0.25)
    yield row("grid convolution 3x3x3", partial(_filter_contest, 3, False))
    yield row("grid Gaussian filter 7x7x7", partial(_filter_contest, 7, True))
