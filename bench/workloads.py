"""Seeded inputs on which the speed targets are stated. They are made on the CPU, or by `on`."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

T = TypeVar("T")

# (channels, height, width) at which PWC-Net correlates a 448x1024 pair, finest first.
PWC_LEVELS = [(32, 112, 256), (64, 56, 128), (96, 28, 64), (128, 14, 32), (196, 7, 16)]

KITTI = "points/kitti_000008.bin"
NUSCENES = "points/nuscenes_sweep.bin"
SWEEP_POINTS = 34_688
# voxel_size, point_range, max_points, max_voxels
# The batch, each level's height and width, and the queries. An encoder has one for each pixel.
DETR_ENCODER = (2, [(100, 167), (50, 84), (25, 42), (13, 21)], None)
RTDETR_DECODER = (8, [(80, 80), (40, 40), (20, 20)], 300)
NUSCENES_VOXELS = ([0.075, 0.075, 0.2], [-54.0, -54.0, -5.0, 54.0, 54.0, 3.0], 10, 160_000)
KITTI_VOXELS = ([0.05, 0.05, 0.1], [0.0, -40.0, -3.0, 70.4, 40.0, 1.0], 5, 40_000)
KITTI_PILLARS = ([0.16, 0.16, 4.0], [0.0, -39.68, -3.0, 69.12, 39.68, 1.0], 32, 40_000)


def on(device: str, workload: Callable[..., T], *arguments: Any) -> T:
    """Makes a workload on a device. A GPU is far quicker, but draws other random numbers."""
    with torch.device(device):
        return workload(*arguments)


def _rng(seed: int) -> torch.Generator:
    return torch.Generator(torch.get_default_device()).manual_seed(seed)


def _distinct_scores(n: int, rng: torch.Generator) -> torch.Tensor:
    return (torch.randperm(n, generator=rng) + 1).float() / n


def _corners(centre: torch.Tensor, size: torch.Tensor) -> torch.Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], 1)


def anchor_boxes(n: int = 490_698, seed: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """Every regressed anchor of a five-level RetinaNet; at the default n, a 2560x1024 image."""
    rng = _rng(seed)
    scale = math.ceil(20 * math.sqrt(n / 491_040)) / 20
    width, height = 2560 * scale, 1024 * scale
    shapes = torch.tensor(
        [[2 ** (o / 3) / r**0.5, 2 ** (o / 3) * r**0.5] for r in (0.5, 1, 2) for o in range(3)]
    )
    centres, sizes = [], []
    for stride in (128, 64, 32, 16, 8):
        xs, ys = (torch.arange(math.ceil(side / stride)) + 0.5 for side in (width, height))
        cells = torch.cartesian_prod(xs, ys) * stride
        centres.append(cells.repeat_interleave(9, 0))
        sizes.append((shapes * 4 * stride).repeat(len(cells), 1))
    centre, size = torch.cat(centres)[:n], torch.cat(sizes)[:n]
    centre = centre + 0.1 * size * torch.randn(n, 2, generator=rng)
    size = size * torch.exp(0.2 * torch.randn(n, 2, generator=rng))
    limit = torch.tensor([width, height, width, height])
    return _corners(centre, size).clamp(min=0).minimum(limit), _distinct_scores(n, rng)


def clustered_boxes(n: int, seed: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """About 25 candidates an object; past 5,000 boxes the image grows with their number."""
    rng = _rng(seed)
    objects = max(1, n // 25)
    image = torch.tensor([1333.0, 800.0]) * max(1.0, math.sqrt(n / 5000))
    owner = torch.randint(objects, (n,), generator=rng)
    centre = (torch.rand(objects, 2, generator=rng) * image)[owner]
    size = (16 * 16 ** torch.rand(objects, 1, generator=rng))[owner]
    centre = centre + 0.1 * size * torch.randn(n, 2, generator=rng)
    size = size * torch.exp(0.2 * torch.randn(n, 2, generator=rng))
    return _corners(centre, size), _distinct_scores(n, rng)


def detector_batch(images: int = 8, seed: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """Images of 8,400 boxes and 80 classes; one box in four has a score above 0.25."""
    rng = _rng(seed)
    boxes = torch.stack([clustered_boxes(8400, images * seed + i)[0] for i in range(images)])
    scores = 0.1 * torch.rand(images, 8400, 80, generator=rng)
    label = ((boxes[..., :1] + boxes[..., 2:3]) / 400).long() % 80
    return boxes, scores.scatter(2, label, torch.rand(images, 8400, 1, generator=rng) ** 4.8)


def rotated_boxes(n: int, seed: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """The clustered boxes as (cx, cy, w, h, radians)."""
    boxes, scores = clustered_boxes(n, seed)
    angle = (torch.rand(n, 1, generator=_rng(seed + 1)) - 0.5) * math.pi
    low, high = boxes[:, :2], boxes[:, 2:]
    return torch.cat([(low + high) / 2, high - low, angle], 1), scores


def surface_points(batch: int, n: int, seed: int = 0) -> torch.Tensor:
    """Noisy samples of a bumpy sphere; two seeds give two scans of one shape."""
    rng = _rng(seed)
    ray = torch.nn.functional.normalize(torch.randn(batch, n, 3, generator=rng), dim=-1)
    radius = 1 + 0.2 * torch.sin(5 * ray).prod(-1, keepdim=True)
    return ray * radius + 0.005 * torch.randn(batch, n, 3, generator=rng)


def surface_field(cells: torch.Tensor, radius: float = 200) -> torch.Tensor:
    """Signed radial distance from (N, 3) positions to that bumpy sphere, scaled by `radius`."""
    ray = torch.nn.functional.normalize(cells, dim=-1)
    return cells.norm(dim=-1) - radius * (1 + 0.2 * torch.sin(5 * ray).prod(-1))


def inward_rays(n: int = 1_000_000, seed: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """Origins 400 from the centre, and unit directions aimed near it."""
    rng = _rng(seed)
    origin = 400 * torch.nn.functional.normalize(torch.randn(n, 3, generator=rng), dim=-1)
    aim = 100 * torch.randn(n, 3, generator=rng)
    return origin, torch.nn.functional.normalize(aim - origin, dim=-1)


def data_file(name: str) -> Path | None:
    """A real input from the folder that SCENEOPS_DATA names, if it is there."""
    folder = os.environ.get("SCENEOPS_DATA")
    return Path(folder, name) if folder and Path(folder, name).is_file() else None


def _synthetic_sweep() -> torch.Tensor:
    """32 beams of a lidar 1.8 m above a plane, stopped by walls 5 to 60 m away."""
    rng = _rng(0)
    steps, beams = 1084, 32
    azimuth = torch.linspace(-math.pi, math.pi, steps)[:, None]
    slope = torch.linspace(-30, 10, beams).deg2rad().tan()
    walls = (5 + 55 * torch.rand(steps // 4, 1, generator=rng)).repeat_interleave(4, 0)
    reach = torch.minimum(walls, 1.8 / (-slope).clamp(min=1e-6))
    intensity = 255 * torch.rand(steps, beams, generator=rng)
    ring = torch.arange(beams).expand(steps, beams)
    columns = [reach * azimuth.cos(), reach * azimuth.sin(), reach * slope, intensity, ring]
    return torch.stack(columns, -1).view(-1, 5)


def kitti_sweep() -> torch.Tensor:
    """The front view of a KITTI sweep. Without the file, half a synthetic one stands in."""
    if file := data_file(KITTI):
        return torch.from_numpy(np.fromfile(file, np.float32)).view(-1, 4)
    sweep = _synthetic_sweep()
    return sweep[sweep[:, 0] > 0, :4] / torch.tensor([1, 1, 1, 255])


def lidar_sweeps(sweeps: int = 10, seed: int = 0) -> torch.Tensor:
    """One nuScenes sweep (34,688 x 5), repeated as if the car moved 0.4 m between sweeps.

    Without the file, a synthetic sweep of the same size stands in.
    """
    if file := data_file(NUSCENES):
        sweep = torch.tensor(np.fromfile(file, np.float32)).view(-1, 5)
    else:
        sweep = _synthetic_sweep()
    points = sweep.repeat(sweeps, 1, 1)
    points[..., 1] += 0.4 * (torch.arange(sweeps) % 10)[:, None]
    points[..., :3] += 0.02 * torch.randn(sweeps, len(sweep), 3, generator=_rng(seed))
    return points.view(-1, 5)


def lidar_points(n: int) -> torch.Tensor:
    """The first n points of as many sweeps as that takes."""
    return lidar_sweeps(math.ceil(n / SWEEP_POINTS))[:n]


def lookup_inputs(
    height: int, width: int, seed: int = 0
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """RAFT's two feature maps for one pair of this size, and positions moved by a smooth flow."""
    rng = _rng(seed)
    size = (height // 8, width // 8)
    first, second = torch.randn(2, 1, 256, *size, generator=rng)
    pixels = torch.stack(torch.meshgrid(*map(torch.arange, size), indexing="ij")).flip(0)
    coarse = 4 * torch.randn(1, 2, 8, 16, generator=rng)
    return first, second, pixels + torch.nn.functional.interpolate(coarse, size, mode="bilinear")


def attention_inputs(
    batch: int, levels: list[tuple[int, int]], queries: int | None, seed: int = 0
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Values, locations and weights: 8 heads of 32 channels, 4 points about 2 pixels away."""
    rng = _rng(seed)
    if queries is None:
        axes = [[(torch.arange(n) + 0.5) / n for n in level] for level in levels]
        centres = torch.cat([torch.cartesian_prod(*pair).flip(1) for pair in axes])
    else:
        centres = torch.rand(queries, 2, generator=rng)
    shape = (batch, len(centres), 8, len(levels), 4)
    offsets = 2 * torch.randn(*shape, 2, generator=rng) / torch.tensor(levels).flip(1)[:, None]
    weights = torch.randn(*shape, generator=rng).flatten(3).softmax(3).view(shape)
    values = torch.randn(batch, sum(h * w for h, w in levels), 8, 32, generator=rng)
    return values, centres[:, None, None, None] + offsets, weights


def distinct_keys(n: int, seed: int = 0) -> torch.Tensor:
    """n different int32 (x, y, z) keys around the origin, in random order."""
    side = math.ceil((2 * n) ** (1 / 3))
    cell = torch.randperm(side**3, generator=_rng(seed))[:n]
    return (torch.stack([cell % side, cell // side % side, cell // side**2], 1) - side // 2).int()
