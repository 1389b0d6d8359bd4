"""Each operator's contest as a function of its size, for the groups that vary the size."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from bench import workloads
from bench.families import (
    chamfer,
    correlation,
    grid,
    hash,
    nms,
    reconstruction,
    roi_align,
    voxel,
    warp,
)
from bench.features import Features, describe
from bench.row import Contest, Group, Row, Step


@dataclass(frozen=True)
class Sphere:
    """A grid's scene. Its camera has whole pixels if the radius is a multiple of 5."""

    radius: int


# A count, a shape or a scene. The work is taken to grow with the product, or with the area.
Size = int | tuple[int, ...] | Sphere


@dataclass(frozen=True)
class Format:
    dtype: torch.dtype = torch.float32
    channels_last: bool = False


@dataclass(frozen=True)
class Benchmark:
    name: str
    # Takes the size, the format and the device.
    contest: Callable[[Any, Format, str], Contest]
    gpu_timing: Literal["kernel", "call"] = "call"

    def row(
        self, size: Size, form: Format, group: Group, device: str, admits: Callable[[str], bool]
    ) -> Row:
        series = self.name + describe(form.dtype, form.channels_last)
        label = _label(size)
        timing = self.gpu_timing if device == "cuda" else "call"
        contest = partial(self.contest, size, form, device)
        step = Step(series, label, work(size))
        return Row(f"{series}: {label}", group, device, timing, contest, step=step, admits=admits)


def _label(size: Size) -> str:
    if isinstance(size, Sphere):
        return f"radius {size.radius}"
    return f"{size:,}" if isinstance(size, int) else "x".join(map(str, size))


def work(size: Size) -> int:
    if isinstance(size, Sphere):
        return size.radius**2
    return size if isinstance(size, int) else math.prod(size)


def _inputs(
    workload: Callable[..., Any], form: Format, device: str, *sizes: int
) -> Callable[[], Any]:
    def make() -> Any:
        made = workloads.on(device, workload, *sizes)
        return made.to(form.dtype) if isinstance(made, Tensor) else [x.to(form.dtype) for x in made]

    return make


def correlate(direction: str, detail: str = "", patch: int = 9, step: int = 1) -> Benchmark:
    def contest(shape: tuple[int, int, int, int], form: Format, device: str) -> Contest:
        features = Features(shape, form.dtype, form.channels_last)
        options = correlation.Options((patch, patch), step)
        return correlation.correlation_contest(features, options, direction, device)

    return Benchmark(f"correlation {direction}{detail}", contest, "kernel")


def warp_by_flow(direction: str) -> Benchmark:
    def contest(shape: tuple[int, int, int, int], form: Format, device: str) -> Contest:
        return warp.warp_contest(Features(shape, form.dtype, form.channels_last), direction, device)

    return Benchmark(f"warp {direction}", contest, "kernel")


def align(direction: str, channels: int) -> Benchmark:
    def contest(rois: int, form: Format, device: str) -> Contest:
        features = Features((1, channels, *roi_align.FINE[2:]), form.dtype, form.channels_last)
        return roi_align.roi_contest(roi_align.Setting(features, rois), direction, device)

    return Benchmark(f"roi_align {direction}, {channels} channels", contest, "kernel")


def _suppress(name: str, workload: Callable[[int], Any], **options: Any) -> Benchmark:
    def contest(n: int, form: Format, device: str) -> Contest:
        return nms.nms_contest(_inputs(workload, form, device, n), device, **options)

    return Benchmark(name, contest)


NMS = _suppress("nms clustered", workloads.clustered_boxes)
NMS_ANCHORS = _suppress("nms anchors", workloads.anchor_boxes, threshold=nms.ANCHOR_THRESHOLD)
BATCHED_NMS = _suppress("batched_nms", workloads.clustered_boxes, with_labels=True)
NMS_ROTATED = _suppress("nms_rotated", workloads.rotated_boxes)
NMS_PADDED = Benchmark("nms_padded, images", lambda n, _, device: nms.padded_contest(device, n))


def _voxelize(n: int, form: Format, device: str) -> Contest:
    # Room for a voxel a point, so that the result grows with the input.
    setting = (*workloads.NUSCENES_VOXELS[:3], n)
    return voxel.voxelize_contest(_inputs(workloads.lidar_points, form, device, n), setting, device)


def _cells(n: int, form: Format, device: str) -> Contest:
    return voxel.cells_contest(_inputs(workloads.lidar_points, form, device, n), device)


VOXELIZE = Benchmark("voxelize", _voxelize)
VOXELIZE_DYNAMIC = Benchmark("voxelize_dynamic", _cells)


def scatter(channels: int, reduce: str) -> Benchmark:
    def contest(n: int, form: Format, device: str) -> Contest:
        cloud = _inputs(workloads.lidar_points, Format(), device, n)
        return voxel.scatter_contest(cloud, channels, reduce, device, form.dtype)

    return Benchmark(f"dynamic_scatter {reduce}, {channels} channels", contest)


def search(batch: int, k: int | None = None) -> Benchmark:
    def contest(n: int, form: Format, device: str) -> Contest:
        pair = _inputs(chamfer.surfaces, form, device, batch, n)
        return chamfer.search_contest(pair, k, device, with_scipy=device == "cpu")

    return Benchmark(f"{f'knn k={k}' if k else 'chamfer'}, batch {batch}", contest)


def _hash(name: str, make: Callable[[hash.Keys, str], Contest]) -> Benchmark:
    def contest(n: int, form: Format, device: str) -> Contest:
        return make(_inputs(workloads.distinct_keys, form, device, n), device)

    return Benchmark(f"hash {name}", contest)


HASH_BENCHMARKS = _hash("insert", hash.insert_contest), _hash("find", hash.find_contest)


def interpolate(with_backward: bool) -> Benchmark:
    def contest(n: int, form: Format, device: str) -> Contest:
        # A CPU takes seconds to fill the full grid.
        scene = grid.Scene(n, grid.RADIUS if device == "cuda" else grid.RADIUS // 5, device)
        return grid.interpolation_contest(8, int(with_backward), device, scene, form.dtype)

    return Benchmark("grid linear" + (" with backward" if with_backward else ""), contest)


def _on_sphere(name: str, make: Callable[[bool, str, grid.Scene], Contest]) -> Benchmark:
    def contest(sphere: Sphere, _: Format, device: str) -> Contest:
        points = grid.POINTS * sphere.radius**2 // grid.RADIUS**2
        return make(False, device, grid.Scene(points, sphere.radius))

    return Benchmark(name, contest)


RAYS = Benchmark("ray_sample", lambda n, _, device: reconstruction.ray_contest(64, device, n))
MESHING = _on_sphere("marching_cubes", reconstruction.mesh_contest)
FUSION = _on_sphere("integrate_", reconstruction.fusion_contest)
