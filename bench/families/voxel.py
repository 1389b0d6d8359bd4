"""Voxelization, dynamic scatter and the pillar canvas, beside mmcv and plain PyTorch."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import sceneops
from bench import plain, plain_voxels, traffic, workloads
from bench.row import OURS, Contender, Contest, RatioTarget, Row, Run, TimeTarget, Unsupported

# voxel_size, point_range, max_points, max_voxels
Setting = tuple[list[float], list[float], int, int]
Cloud = Callable[[], Tensor]

UNORDERED = "mmcv-unordered"
CONTENDERS = (OURS, "mmcv", UNORDERED, *plain.CONTENDERS)
# Unordered mmcv keeps arbitrary points of a full voxel; compiled code may divide approximately.
INEXACT = (UNORDERED, "compiled")
# mmcv's deterministic voxelizer takes quadratic time.
MMCV_MAX_POINTS = 400_000

assert_equal = partial(plain.assert_close, tolerance=0)


def _plain(function: Callable[..., Any], *arguments: Any) -> dict[str, Contender]:
    return {
        "eager": lambda: partial(function, *arguments),
        "compiled": lambda: partial(plain.compiled(function, fullgraph=False), *arguments),
    }


def _mmcv(tensor: Tensor) -> Any:
    extension = importlib.import_module("mmcv._ext")
    if tensor.is_cpu:
        raise Unsupported("only its CUDA kernels are timed")
    return extension


def _mmcv_voxelize(points: Tensor, setting: Setting, deterministic: bool) -> Run:
    kernel = _mmcv(points).hard_voxelize_forward
    if deterministic and len(points) > MMCV_MAX_POINTS:
        raise Unsupported(f"too much time above {MMCV_MAX_POINTS:,} points")
    grid = [torch.tensor(values) for values in setting[:2]]
    max_points, max_voxels = setting[2:]

    def run() -> list[Tensor]:
        results = [
            points.new_zeros(max_voxels, max_points, points.size(1)),
            points.new_zeros(max_voxels, 3, dtype=torch.int32),
            points.new_zeros(max_voxels, dtype=torch.int32),
        ]
        count = torch.zeros((), dtype=torch.int64)
        kernel(points, *grid, *results, count, max_points, max_voxels, 3, deterministic)
        return [result[: int(count)] for result in results]

    return run


def voxelize_contest(cloud: Cloud, setting: Setting, device: str) -> Contest:
    points = cloud().to(device)
    arguments = points, setting[:2], *setting[2:]
    contenders: dict[str, Contender] = {
        OURS: lambda: partial(sceneops.voxelize, points, *setting),
        "mmcv": partial(_mmcv_voxelize, points, setting, True),
        UNORDERED: partial(_mmcv_voxelize, points, setting, False),
        **_plain(plain_voxels.voxelize, *arguments),
    }
    expected = plain_voxels.voxelize(*arguments)
    cost = traffic.reading(points[:, :3])
    return Contest(contenders, lambda found: assert_equal(found[:3], expected), INEXACT, cost=cost)


def _padded_contest(clouds: int, setting: Setting, device: str) -> Contest:
    batch = workloads.lidar_sweeps(clouds).view(clouds, -1, 5).to(device)

    def eager() -> list[tuple[Tensor, Tensor, Tensor]]:
        return [plain_voxels.voxelize(cloud, setting[:2], *setting[2:]) for cloud in batch]

    def check(results: Sequence[Tensor]) -> None:
        for cloud, expected in enumerate(eager()):
            assert_equal([x[cloud, : results[4][cloud]] for x in results[:3]], expected)

    ours = partial(sceneops.voxelize_padded, batch, *setting)
    return Contest({OURS: lambda: ours, "eager": lambda: eager}, check, ("eager",))


def cells_contest(cloud: Cloud, device: str) -> Contest:
    points, grid = cloud().to(device), workloads.NUSCENES_VOXELS[:2]

    def mmcv() -> Run:
        kernel, arrays = _mmcv(points).dynamic_voxelize_forward, [torch.tensor(x) for x in grid]

        def run() -> Tensor:
            coors = points.new_zeros(len(points), 3, dtype=torch.int32)
            kernel(points, *arrays, coors, 3)
            return coors

        return run

    contenders: dict[str, Contender] = {
        OURS: lambda: partial(sceneops.voxelize_dynamic, points, *grid),
        "mmcv": mmcv,
        **_plain(plain_voxels.cells, points, grid),
    }
    expected = plain_voxels.cells(points.cpu(), grid).to(device)

    def check_peer(coors: Tensor) -> None:
        # mmcv marks an invalid point only in its first column.
        assert_equal(torch.where(coors[:, :1] < 0, -1, coors), expected)

    check = partial(assert_equal, expected=expected)
    return Contest(contenders, check, INEXACT, check_peer, traffic.reading(points[:, :3]))


def scatter_contest(
    cloud: Cloud, channels: int, reduce: str, device: str, dtype: torch.dtype = torch.float32
) -> Contest:
    coors = plain_voxels.cells(cloud().to(device), workloads.NUSCENES_VOXELS[:2])
    feats = torch.randn(len(coors), channels, dtype=dtype, device=device)
    arguments = feats, coors, reduce
    contenders: dict[str, Contender] = {
        OURS: lambda: partial(sceneops.dynamic_scatter, *arguments),
        "mmcv": lambda: partial(_mmcv(feats).dynamic_point_to_voxel_forward, *arguments),
        **_plain(plain_voxels.scatter, *arguments),
    }
    expected = plain_voxels.scatter(feats.double(), coors, reduce)

    def check(results: Sequence[Tensor]) -> None:
        plain.assert_close(results[0], expected[0], max(1e-5, torch.finfo(dtype).eps))
        assert_equal(results[1], expected[1])

    # PyTorch sums half types as they are.
    unchecked = plain.CONTENDERS if dtype.itemsize == 2 else ()
    cost = traffic.reading(coors, int((coors[:, 0] >= 0).sum()) * feats[0].nbytes)
    return Contest(contenders, check, unchecked, cost=cost)


def _scatter_backward_contest(reduce: str, device: str) -> Contest:
    coors = plain_voxels.cells(workloads.lidar_sweeps().to(device), workloads.NUSCENES_VOXELS[:2])
    # Distinct within a channel, since PyTorch shares a maximum's gradient among ties.
    feats = torch.rand(64, len(coors), device=device).argsort().T.contiguous() + 1.0

    def layer(scatter: Callable[..., Sequence[Tensor]]) -> plain.Layer:
        return lambda values: scatter(values, coors, reduce)[0]

    grad = torch.randn_like(layer(sceneops.dynamic_scatter)(feats))
    contenders = {
        name: plain.contenders(layer(scatter), [feats], grad, with_compiled=False)["eager"]
        for name, scatter in {OURS: sceneops.dynamic_scatter, "eager": plain_voxels.scatter}.items()
    }
    return Contest(contenders, plain.check_against(layer(plain_voxels.scatter), [feats], grad))


def _canvas_contest(is_backward: bool, device: str) -> Contest:
    sizes = 4, 496, 432
    pixels = torch.randperm(sizes[0] * sizes[1] * sizes[2])[:32_000]
    cloud, y, x = torch.unravel_index(pixels, sizes)
    coors = torch.stack([cloud, 0 * cloud, y, x], 1).int().to(device)
    features = torch.randn(len(coors), 64, device=device)
    grad = torch.randn(sizes[0], 64, *sizes[1:], device=device) if is_backward else None

    def layer(paint: Callable[..., Tensor]) -> plain.Layer:
        return lambda values: paint(values, coors, *sizes)

    contenders = {
        name: plain.contenders(layer(paint), [features], grad, with_compiled=False)["eager"]
        for name, paint in {OURS: sceneops.scatter_pillars, "eager": plain_voxels.canvas}.items()
    }
    return Contest(contenders, plain.check_against(layer(plain_voxels.canvas), [features], grad))


def _one_cell() -> Tensor:
    return 0.01 + 0.01 * torch.rand(1_000_000, 5)


def rows(device: str) -> Iterator[Row]:
    on_gpu = device == "cuda"
    sweeps, voxels = workloads.lidar_sweeps, workloads.NUSCENES_VOXELS

    def row(name: str, make: Callable[..., Contest], ms: float | None = None) -> Row:
        """The targets are a GPU's, so on the CPU the same work is an extra."""
        if on_gpu and ms:
            return Row(name, "targets", device, "call", partial(make, device), TimeTarget(ms))
        return Row(name, "extra", device, "call", partial(make, device))

    if workloads.data_file(workloads.KITTI):
        make = partial(voxelize_contest, workloads.kitti_sweep, workloads.KITTI_PILLARS)
        yield row("voxelize KITTI front view, pillars", make, 0.09)
    name, make = "voxelize 10 sweeps", partial(voxelize_contest, sweeps, voxels)
    if on_gpu:
        yield row(name, make, 0.09)
    else:
        gain = RatioTarget(1 / 1.5, "eager")
        yield Row(name, "targets", device, "call", partial(make, device), gain)
    yield row("voxelize_dynamic 10 sweeps", partial(cells_contest, sweeps), 0.025)
    for channels, ms in {5: 0.20, 64: 0.26}.items():
        for reduce in ("mean", "max"):
            name = f"dynamic_scatter 10 sweeps, {channels} channels, {reduce}"
            yield row(name, partial(scatter_contest, sweeps, channels, reduce), ms)

    for reduce in ("mean", "max"):
        name = f"dynamic_scatter 10 sweeps, 64 channels, {reduce} backward"
        yield row(name, partial(_scatter_backward_contest, reduce))
    large = {"1,000,000 points in one cell": _one_cell}
    if on_gpu:
        large["300 sweeps"] = partial(sweeps, 300)
    for name, cloud in large.items():
        yield row(f"voxelize {name}", partial(voxelize_contest, cloud, voxels))
        yield row(
            f"dynamic_scatter {name}, 5 channels, max", partial(scatter_contest, cloud, 5, "max")
        )
    pillars = ([0.25, 0.25, 8.0], [-50.0, -50.0, -5.0, 50.0, 50.0, 3.0], 20, 30_000)
    yield row("voxelize_padded 4 x 1 sweep, pillars", partial(_padded_contest, 4, pillars))
    for direction in ("forward", "backward"):
        name = f"scatter_pillars 32,000 onto 4x64x496x432 {direction}"
        yield row(name, partial(_canvas_contest, direction == "backward"))
