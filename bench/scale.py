"""The `scale` group: sceneops alone, at each operator's largest target size and ten times it."""

from collections.abc import Iterator

import torch

from bench import sized, workloads
from bench.families import grid
from bench.row import OURS, Row
from bench.sized import Benchmark, Format, Size, Sphere

FACTOR = 10


def _largest(on_gpu: bool) -> Iterator[tuple[Benchmark, Size]]:
    # At the GPU's sizes, the largest rows and their checks would exhaust a host's memory.
    shrink = 1 if on_gpu else 10
    pwc = (8 if on_gpu else 1, *workloads.PWC_LEVELS[0])
    flownet = (4, 256, 48, 64) if on_gpu else (1, 256, 24, 32)
    for direction in ("forward", "backward"):
        yield sized.correlate(direction), pwc
        yield sized.correlate(direction, ", FlowNetC", patch=21, step=2), flownet
        yield sized.warp_by_flow(direction), pwc
        yield sized.align(direction, 256), 1000
    yield sized.NMS, 100_000
    yield sized.NMS_ANCHORS, 5_000_000 // shrink
    yield sized.BATCHED_NMS, 30_000
    yield sized.NMS_PADDED, 8
    yield sized.NMS_ROTATED, 20_000
    for benchmark in (sized.VOXELIZE, sized.VOXELIZE_DYNAMIC, sized.scatter(64, "mean")):
        yield benchmark, 10 * workloads.SWEEP_POINTS
    yield sized.search(1), 1_000_000
    yield sized.search(1, 16), 100_000
    yield sized.FARTHEST, 115_384
    yield sized.BALLS, 16_384
    yield sized.KEPT_INDEX, 1_000_000 // shrink
    yield sized.ATTENTION, 2
    yield sized.DEFORM_CONV, (2, 256, 100, 168) if on_gpu else (1, 256, 25, 42)
    yield sized.PYRAMID_POOLING, 1000 // shrink
    yield sized.BACKBONE, 10 // shrink
    yield sized.LOOKUP, (2160, 3840) if on_gpu else (440, 1024)
    for benchmark in sized.HASH_BENCHMARKS:
        yield benchmark, 10_000_000 // shrink
    for benchmark in (sized.interpolate(False), sized.interpolate(True), sized.RAYS):
        yield benchmark, grid.POINTS // shrink
    for benchmark in (sized.MESHING, sized.FUSION):
        yield benchmark, Sphere(grid.RADIUS if on_gpu else grid.RADIUS // 4)


def _enlarged(size: Size) -> Size:
    if isinstance(size, Sphere):
        return Sphere(size.radius * 16 // 5)  # 10.24 times the area.
    return FACTOR * size if isinstance(size, int) else (FACTOR * size[0], *size[1:])


def _is_ours(name: str) -> bool:
    return name == OURS


def rows(device: str) -> Iterator[Row]:
    for benchmark, largest in _largest(device == "cuda"):
        form = Format(torch.int32) if benchmark in sized.HASH_BENCHMARKS else Format()
        for size in (largest, _enlarged(largest)):
            yield benchmark.row(size, form, "scale", device, _is_ours)
