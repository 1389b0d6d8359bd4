"""Farthest-point sampling, ball query, a kept index and grouping, beside their peers."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import sceneops
from bench import plain, workloads
from bench.machine import H100_ALLOWANCE
from bench.row import OURS, Contender, Contest, RatioTarget, Row, Run, TimeTarget, Unsupported

CONTENDERS = (OURS, "torch-fps", "torch-quickfps", "torch-quickfps-plain", "scipy", "eager")
FULL_SWEEP = "points/kitti_000000.bin"
# By batch, points and picks, on an H200.
SAMPLING_MS = {(32, 1024, 512): 0.25, (16, 16_384, 4096): 4.5}
SWEEP_MS, BALL_MS, INDEX_MS = 8, 0.3, 0.03
CHECKED = 64


def _squares(first: Tensor, second: Tensor) -> Tensor:
    return (first.double()[..., None, :] - second.double()[..., None, :, :]).square().sum(-1)


def sampling(make: Callable[[], Tensor], count: int, device: str) -> Contest:
    points = make().to(device)

    def check(picks: Tensor) -> None:
        """Near ties may go either way, so each pick need only be as far as the farthest."""
        cloud, own = points[-1].double(), picks[-1].long()
        gaps = torch.full_like(cloud[:, 0], torch.inf)
        for rank in range(1, min(count, 8 * CHECKED)):
            gaps = gaps.minimum((cloud - cloud[own[rank - 1]]).square().sum(1))
            assert gaps[own[rank]] >= gaps.max() * (1 - 1e-5), f"pick {rank} is not the farthest"
        assert len(own.unique()) == count, "some picks repeat"

    def torch_fps() -> Run:
        sample = importlib.import_module("torch_fps").farthest_point_sampling
        valid = torch.ones_like(points[..., 0], dtype=torch.bool)
        return partial(sample, points, valid, count, random_start=False)

    def quickfps(method: str) -> Run:
        if device == "cpu" and method != "sample_idx":
            raise Unsupported("no CPU version")
        sample = getattr(importlib.import_module("torch_quickfps"), method)
        return partial(sample, points, count, start_idx=0)

    contenders: dict[str, Contender] = {
        OURS: lambda: partial(sceneops.farthest_points, points, count),
        "torch-fps": torch_fps,
        "torch-quickfps": partial(quickfps, "sample_idx"),
        "torch-quickfps-plain": partial(quickfps, "sample_idx_baseline"),
    }
    return Contest(contenders, check)


def _full_sweep() -> Tensor:
    rows = np.fromfile(str(workloads.data_file(FULL_SWEEP)), np.float32).reshape(1, -1, 4)
    return torch.from_numpy(rows[..., :3].copy())


def _centres(points: Tensor, count: int) -> Tensor:
    return sceneops.gather_points(
        points.mT, sceneops.farthest_points(points, count)
    ).mT.contiguous()


def balls(device: str, size: int = 16_384) -> Contest:
    points, radius, k = workloads.surface_points(16, size).to(device), 0.1, 32
    centres = _centres(points, 4096)

    def check(found: tuple[Tensor, Tensor]) -> None:
        is_inside = _squares(centres[-1, :CHECKED], points[-1]) < radius**2
        first = is_inside.int().argsort(descending=True, stable=True)[:, :k]
        assert torch.equal(
            found[1][-1, :CHECKED], first.masked_fill(~is_inside.gather(1, first), -1)
        )

    return Contest({OURS: lambda: partial(sceneops.ball_query, centres, points, radius, k)}, check)


def kept_index(device: str, size: int = 1_000_000) -> Contest:
    points = workloads.surface_points(1, size)[0].to(device)
    query = workloads.surface_points(1, 100, seed=1)[0].to(device)

    def check(found: tuple[Any, Any]) -> None:
        nearest = torch.cat([_squares(some, points).argmin(1) for some in query.split(10)])
        assert torch.equal(torch.as_tensor(found[1]).flatten(), nearest)

    def scipy() -> Run:
        if device != "cpu":
            raise Unsupported("no CUDA version")
        tree = importlib.import_module("scipy.spatial").cKDTree(points.numpy())
        return partial(tree.query, query.numpy())  # So few queries are quicker on one thread.

    contenders: dict[str, Contender] = {
        OURS: lambda: partial(sceneops.NeighborIndex(points).knn, query, 1),
        "scipy": scipy,
    }
    return Contest(contenders, check)


def _plain_groups(features: Tensor, idx: Tensor) -> Tensor:
    rows = idx.flatten(1)[:, None].expand(-1, features.size(1), -1)
    return features.gather(2, rows).view(*features.shape[:2], *idx.shape[1:])


def reading(interpolates: bool, has_backward: bool, device: str) -> Contest:
    """PointRCNN's second set abstraction, or the propagation that undoes it."""
    fine = workloads.surface_points(16, 4096).to(device)
    coarse = _centres(fine, 1024)
    if interpolates:
        features, idx = torch.randn(16, 256, 1024), sceneops.knn(fine, coarse, 3)[1]
    else:
        features, idx = torch.randn(16, 96, 4096), sceneops.ball_query(coarse, fine, 0.2, 32)[1]
    features = features.to(device).requires_grad_(has_backward)
    idx, weights = torch.maximum(idx, idx[..., :1]), torch.rand(idx.shape, device=device)

    def ours() -> Tensor:
        if interpolates:
            return sceneops.interpolate_points(features, idx, weights)
        return sceneops.gather_points(features, idx)

    def eager() -> Tensor:
        groups = _plain_groups(features, idx)
        return (groups * weights[:, None]).sum(3) if interpolates else groups

    grad = torch.randn_like(ours())

    def step(forward: Callable[[], Tensor]) -> Tensor:
        return torch.autograd.grad(forward(), features, grad)[0] if has_backward else forward()

    contenders: dict[str, Contender] = {
        OURS: lambda: partial(step, ours),
        "eager": lambda: partial(step, eager),
    }
    return Contest(contenders, lambda result: plain.assert_close(result, step(eager), 1e-5))


def rows(device: str) -> Iterator[Row]:
    def row(name: str, contest: Callable[[str], Contest], ms: float | None = None) -> Row:
        target = TimeTarget(H100_ALLOWANCE * ms, ms) if ms and device == "cuda" else None
        return Row(
            name, "targets" if ms else "extra", device, "call", partial(contest, device), target
        )

    for (batch, n, count), ms in SAMPLING_MS.items():
        contest = partial(sampling, partial(workloads.surface_points, batch, n), count)
        yield row(f"farthest_points {batch} x {n:,}, to {count:,}", contest, ms)
    if workloads.data_file(FULL_SWEEP):
        contest = partial(sampling, _full_sweep, 4096)
        yield row("farthest_points KITTI sweep, to 4,096", contest, SWEEP_MS)
    contest = partial(sampling, partial(workloads.surface_points, 1, 1_000_000), 4096)
    large = row("farthest_points 1 x 1,000,000, to 4,096", contest)
    yield replace(large, admits=lambda name: name == OURS)  # The peers take seconds.
    yield row("ball_query 16 x 16,384, 4,096 centres", balls, BALL_MS)
    index = row("NeighborIndex 1,000,000, 100 queries", kept_index, INDEX_MS)
    yield replace(index, target=index.target or RatioTarget(1, "scipy"))
    for suffix in ("", " with backward"):
        yield row(f"gather_points 16x96x1024x32{suffix}", partial(reading, False, bool(suffix)))
        yield row(f"interpolate_points 16x256x4096{suffix}", partial(reading, True, bool(suffix)))
