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
    attention,
    chamfer,
    correlation,
    deform_conv,
    grid,
    hash,
    lookup,
    nms,
    reconstruction,
    roi_align,
    sampling,
    sparse,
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


def _attend(images: int, form: Format, device: str) -> Contest:
    _, levels, queries = attention.CASES["DETR encoder" if device == "cuda" else "RT-DETR decoder"]
    return attention.contest((images, levels, queries), form.dtype, True, device)


def _deform(shape: tuple[int, int, int, int], form: Format, device: str) -> Contest:
    setting = deform_conv.Setting(Features(shape, form.dtype, form.channels_last))
    return deform_conv.deform_contest(setting, "with backward", device)


def _pool_pyramid(boxes: int, form: Format, device: str) -> Contest:
    return roi_align.pyramid_contest(Features((1, 256, 200, 336), form.dtype), device, boxes)


def _backbone(sweeps: int, form: Format, device: str) -> Contest:
    size, bounds, points, _ = workloads.NUSCENES_VOXELS
    setting = size, bounds, points, sweeps * workloads.SWEEP_POINTS  # No voxel is dropped.
    case = sparse.Case(partial(workloads.lidar_sweeps, sweeps), setting, True, math.inf)
    return sparse.contest(case, form.dtype, False, device)


def _farthest(n: int, _: Format, device: str) -> Contest:
    return sampling.sampling(partial(workloads.surface_points, 1, n), 4096, device)


ATTENTION = Benchmark("deformable_attention with backward, images", _attend, "kernel")
DEFORM_CONV = Benchmark("deform_conv2d with backward", _deform, "kernel")
PYRAMID_POOLING = Benchmark("MultiScaleRoIAlign, boxes", _pool_pyramid)
BACKBONE = Benchmark("CenterPoint backbone, sweeps", _backbone)
LOOKUP = Benchmark(
    "feature_lookup",
    lambda size, form, device: lookup.on_demand(size, form.dtype, device),
    "kernel",
)
FARTHEST = Benchmark("farthest_points, to 4,096", _farthest)
BALLS = Benchmark("ball_query, batch 16", lambda n, _, device: sampling.balls(device, n))
KEPT_INDEX = Benchmark("NeighborIndex", lambda n, _, device: sampling.kept_index(device, n))
