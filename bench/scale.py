"""The `scale` group: ours alone, at the largest size of each target and at ten times that."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from bench import sized, workloads
from bench.families import grid, reconstruction
from bench.row import OURS, Contest, Row, Step
from bench.sized import Format, Job, Size

FACTOR = 10
# A CPU runs the same series at this fraction of the sizes.
CPU_SHRINK = 100
# Radii of the grid's sphere. The second has 10.24 times the area, and whole pixels for its camera.
RADII = {"cuda": (200, 640), "cpu": (25, 80)}

RAYS = Job("ray_sample", lambda n, _, device: reconstruction.ray_contest(64, device, n))


def _largest() -> Iterator[tuple[Job, Size]]:
    for direction in ("forward", "backward"):
        yield sized.correlate(direction), (8, *workloads.PWC_LEVELS[0])
        yield sized.correlate(direction, ", FlowNetC", patch=21, step=2), (4, 256, 48, 64)
        yield sized.warp_by_flow(direction), (8, *workloads.PWC_LEVELS[0])
        yield sized.align(direction, 256), 1000
    yield sized.NMS, 100_000
    yield sized.NMS_ANCHORS, 5_000_000
    yield sized.BATCHED_NMS, 30_000
    yield sized.NMS_PADDED, 8
    yield sized.NMS_ROTATED, 20_000
    for job in (sized.VOXELIZE, sized.VOXELIZE_DYNAMIC, sized.scatter(64, "mean")):
        yield job, 10 * workloads.SWEEP_POINTS
    yield sized.search(1), 1_000_000
    yield sized.search(1, 16), 100_000
    for job in sized.HASH_JOBS:
        yield job, 10_000_000
    for job in (sized.interpolate(False), sized.interpolate(True), RAYS):
        yield job, grid.POINTS


def _sizes(size: Size, device: str) -> list[Size]:
    if isinstance(size, int):
        count = size if device == "cuda" else max(size // CPU_SHRINK, 1)
        return [count, FACTOR * count]
    batch, *rest = size if device == "cuda" else (1, *(side // 4 for side in size[1:]))
    return [(batch, *rest), (FACTOR * batch, *rest)]


def _is_ours(name: str) -> bool:
    return name == OURS


def _scene_rows(series: str, make: Callable[..., Contest], device: str) -> Iterator[Row]:
    for radius in RADII[device]:
        points = grid.POINTS * radius**2 // grid.RADIUS**2
        contest = partial(make, False, device, grid.Scene(points, radius))
        step = Step(series, f"radius {radius}", radius**2)
        name = f"{series}: {step.size}"
        yield Row(name, "scale", device, "call", contest, step=step, admits=_is_ours)


def rows(device: str) -> Iterator[Row]:
    for job, largest in _largest():
        form = Format(torch.int32) if job in sized.HASH_JOBS else Format()
        for size in _sizes(largest, device):
            yield job.row(size, form, "scale", device, _is_ours)
    yield from _scene_rows("marching_cubes", reconstruction.mesh_contest, device)
    yield from _scene_rows("integrate_", reconstruction.fusion_contest, device)
