"""The `sweep` group: series of awkward sizes, most over three decades, in each dtype and layout.

Two sizes that differ by one lie on either side of a threshold between two kernels.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch

from bench import sized
from bench.result import ALL_PAIRS
from bench.row import OURS, Row
from bench.sized import Benchmark, Format, Size, Sphere

FLOATS = torch.float32, torch.float16, torch.bfloat16, torch.float64
DTYPES = [Format(dtype) for dtype in FLOATS]
LAYOUTS = [Format(dtype, channels_last) for dtype in FLOATS for channels_last in (False, True)]
KEYS = [Format(torch.int32), Format(torch.int64)]
DIRECTIONS = "forward", "backward"
# Too slow to time at every size.
NEVER = "compiled", "sampler", ALL_PAIRS


@dataclass(frozen=True)
class Series:
    benchmark: Benchmark
    sizes: Sequence[Size]
    formats: Sequence[Format] = (Format(),)
    # The sizes for all formats but the first. By default the first, middle and last.
    fewer: Sequence[Size] = ()
    # The most work at which a slow peer is still timed.
    limits: Mapping[str, int] = field(default_factory=dict)
    # The peers that cannot take half types, or get another result in them.
    not_in_half: Sequence[str] = ()

    def rows(self, device: str) -> Iterator[Row]:
        fewer = self.fewer or [self.sizes[i] for i in (0, len(self.sizes) // 2, -1)]
        for form in self.formats:
            for size in self.sizes if form is self.formats[0] else fewer:
                yield self.benchmark.row(
                    size, form, "sweep", device, partial(self._admits, size, form)
                )

    def _admits(self, size: Size, form: Format, name: str) -> bool:
        if name in NEVER or (form.dtype.itemsize == 2 and name in self.not_in_half):
            return False
        return name == OURS or name not in self.limits or sized.work(size) <= self.limits[name]


def _feature_maps(on_gpu: bool) -> Iterator[Series]:
    def shapes(*sides: tuple[int, int]) -> list[Size]:
        return [(4 if on_gpu else 1, 32, *side) for side in sides]

    # A width that is not a multiple of the vector width takes other kernels.
    small = shapes((5, 7), (17, 31), (32, 64), (33, 65))
    sizes = small + shapes((128, 256), (129, 257))
    fewer = [sizes[0], *(sizes if on_gpu else small)[-2:]]
    by_channels = [(4 if on_gpu else 1, channels, 56, 128) for channels in (3, 32, 33, 257)]
    limits = {"eager": sized.work(small[-1])}
    for direction in DIRECTIONS:
        larger = shapes((251, 509)) if on_gpu else []
        yield Series(sized.correlate(direction), sizes + larger, LAYOUTS, fewer, limits, ["eager"])
        yield Series(sized.correlate(direction, ", by channels"), by_channels, limits=limits)
    for direction in DIRECTIONS:
        yield Series(sized.warp_by_flow(direction), [*sizes[:2], *sizes[3:]], LAYOUTS, fewer)

    # From 515 rois, an NCHW float32 map is transposed first. Backward ignores the map's layout.
    rois = [3, 31, 127, 514, 515, 1021, 4099] if on_gpu else [1, 11, 101, 1021]
    for direction, formats in zip(DIRECTIONS, (LAYOUTS, DTYPES), strict=True):
        benchmark = sized.align(direction, 256 if on_gpu else 16)
        yield Series(benchmark, rois, formats, limits={"eager": 0}, not_in_half=["torchvision"])


def _boxes(on_gpu: bool) -> Iterator[Series]:
    if on_gpu:
        # NMS changes its method after 12,288 boxes, or after 8,192 with labels.
        small, large = [31, 257, 1021], [32_771, 98_304, 98_305]
        plain = [*small, 4099, 12_288, 12_289, *large, 1_048_577]
        labelled = [*small, 4099, 8192, 8193, *large]
        rotated = plain[:-1]
    else:
        plain = labelled = rotated = [31, 127, 128, 255, 1021, 4099, 32_771]
    # More boxes would need an image on which half types cannot tell their corners apart.
    fewer = [31, 1021, 32_771 if on_gpu else 4099]
    limits = {"eager": 300, "torchvision": 33_000 if on_gpu else 5000, "mmcv": 9000}
    benchmarks = sized.NMS, sized.BATCHED_NMS, sized.NMS_ROTATED
    for benchmark, sizes in zip(benchmarks, (plain, labelled, rotated), strict=True):
        yield Series(benchmark, sizes, DTYPES, fewer, limits, ("torchvision", "mmcv", "eager"))
    images = [1, 3, 17, 129] if on_gpu else [1, 3, 17]
    yield Series(sized.NMS_PADDED, images, limits={"eager": 0, "torchvision": 17})


def _voxels(on_gpu: bool) -> Iterator[Series]:
    sizes = [1021, 8191, 65_537, 1_048_577, 4_194_301] if on_gpu else [257, 8191, 8193, 262_147]
    # Up to 83,886 voxels are zeroed before their number is known.
    around_guess = sorted([*sizes, 83_886, 83_887, 251_659]) if on_gpu else sizes
    fewer = [sizes[0], sizes[2], sizes[3]]
    yield Series(sized.VOXELIZE, around_guess, DTYPES, fewer, {"mmcv": 10_000})
    yield Series(sized.VOXELIZE_DYNAMIC, sizes, DTYPES, fewer)
    yield Series(sized.scatter(5, "mean"), sizes, DTYPES, fewer)
    yield Series(sized.scatter(64, "max"), fewer, DTYPES)


def _neighbours(on_gpu: bool) -> Iterator[Series]:
    # By batch and k. The pairs straddle the size from which the search builds a BVH.
    if on_gpu:
        sizes = {
            (1, None): [127, 1021, 8191, 17_356, 17_357, 131_071, 1_048_577],
            (32, None): [31, 127, 2049, 3940, 3941, 6063, 32_771],
            (1, 16): [127, 1021, 3842, 3843, 131_071, 1_048_577],
            (32, 16): [31, 127, 768, 769, 8191, 32_771],
        }
    else:
        sizes = {(1, None): [31, 127, 299, 300, 2003, 32_771], (1, 16): [31, 257, 2003, 32_771]}
    # More points would mostly coincide in half types.
    fewer = [127, 4099, 131_071] if on_gpu else [31, 2000, 32_771]
    for (batch, k), counts in sizes.items():
        limits = {"eager": 4099 // batch if on_gpu else 300, "pytorch3d": 10_000}
        peers = "eager", "pytorch3d", "scipy"
        yield Series(
            sized.search(batch, k), counts, DTYPES, fewer if batch == 1 else (), limits, peers
        )


def _hash_maps(on_gpu: bool) -> Iterator[Series]:
    # An insert processes 2^20 keys at a time.
    keys = [1021, 16_381, 131_071, 2**20, 2**20 + 1, 4_194_301, 2**24 + 1]
    for benchmark in sized.HASH_BENCHMARKS:
        yield Series(benchmark, keys if on_gpu else [257, 8191, 65_537, 262_147], KEYS)
    points = [1021, 16_381, 131_071, 1_048_577] if on_gpu else [31, 1021, 32_771]
    for with_backward in (False, True):
        yield Series(sized.interpolate(with_backward), points, DTYPES, limits={"eager": 200_000})


def _reconstruction(on_gpu: bool) -> Iterator[Series]:
    rays = [1021, 16_381, 131_071, 1_048_577] if on_gpu else [31, 1021, 32_771]
    yield Series(sized.RAYS, rays, limits={"eager": 200_000})
    radii = [15, 35, 115, 475] if on_gpu else [15, 35, 115]
    for benchmark in (sized.MESHING, sized.FUSION):
        yield Series(benchmark, [Sphere(radius) for radius in radii])


def rows(device: str) -> Iterator[Row]:
    for family in (_feature_maps, _boxes, _voxels, _neighbours, _hash_maps, _reconstruction):
        for series in family(device == "cuda"):
            yield from series.rows(device)
