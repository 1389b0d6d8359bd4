"""Seeded lists of cases that between them reach every kernel and each of its edges."""

from dataclasses import replace
from itertools import cycle, product
from random import Random

import torch

from correlation import oracle
from correlation.cases import DISTINCT_ITEMS, TYPICAL, Case
from support.tensors import DTYPES, HALF_DTYPES, LAYOUTS

CHANNELS = [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 96, 128, 196, 200]
HEIGHTS = [1, 2, 3, 5, 7, 8, 9, 14, 16, 17, 33]
WIDTHS = [1, 2, 3, 4, 7, 8, 12, 15, 16, 17, 28, 31, 32, 33, 40, 63, 64, 66, 72, 100, 129, 136]
# The multiplications that the oracle may spend on a drawn case.
WORK_LIMIT = 6_000_000


def _draw_shape(rng, shifts):
    channels = rng.choice([c for c in CHANNELS if c * shifts * 64 <= WORK_LIMIT])
    while True:
        batch, height, width = rng.choice([1, 1, 2, 5]), rng.choice(HEIGHTS), rng.choice(WIDTHS)
        if min(batch, DISTINCT_ITEMS) * channels * height * width * shifts <= WORK_LIMIT:
            return batch, channels, height, width


def _varied(rng, case):
    """The case with a drawn dtype, layouts and choice of gradients; the usual ones most often."""
    layouts = rng.choice(
        [
            ("contiguous",) * 3,
            ("contiguous",) * 3,
            ("channels_last", "channels_last", rng.choice(["contiguous", "channels_last"])),
            tuple(rng.choices(list(LAYOUTS), k=3)),
        ]
    )
    return replace(
        case,
        dtype=rng.choice([torch.float32, *DTYPES]),
        layouts=layouts,
        needs_grad=rng.choice([(True, True)] * 4 + [(True, False), (False, True)]),
    )


def patches():
    """Correlation of single pixels, the tiled kernels' work, over every kind of patch."""
    rng = Random(1)
    squares = [(size, size) for size in range(1, 26)]
    rows = [(1, size) for size in (2, 3, 8, 9, 10, 16, 17, 24, 32, 33, 41, 49, 64, 65)]
    columns = [(size, 1) for size in (2, 9, 25)]
    unequal = [(rng.randint(1, 25), rng.randint(1, 25)) for _ in range(24)]
    settings = [(patch, 1) for patch in squares + rows + columns]
    settings += [
        (patch, rng.choice([1, 2, 2, 3, 4, 5, (rng.randint(1, 5), rng.randint(1, 5))]))
        for patch in squares + rows + unequal
    ]
    settings += product([9, 4, (1, 7)], [2, 3, 4, 5, 40, 1000, (1, 150)])
    for patch, step in settings:
        rows, columns = oracle.pair(patch)
        options = {"patch_size": patch, "dilation_patch": step}
        yield _varied(rng, Case("correlation", _draw_shape(rng, rows * columns), options))


def channel_counts():
    """The flow networks' 9x9 patch with each count of channels, in a wide and a half type."""
    sizes = cycle([(7, 16), (5, 7), (9, 40), (6, 34), (3, 72)])
    for channels, half, size in zip(CHANNELS, cycle(HALF_DTYPES), sizes):
        for dtype in (torch.float32, half):
            yield Case("correlation", (2, channels, *size), {"patch_size": 9}, dtype)


def layouts():
    """Each layout for each tensor alone, on sizes at which wide loads are otherwise possible."""
    dtypes = cycle([torch.float32, torch.float16, torch.float32, torch.bfloat16, torch.float64])
    for typical, layout in product(TYPICAL.values(), list(LAYOUTS)[1:]):
        for chosen in ((0,), (1,), (2,), (0, 1, 2)):
            names = tuple(layout if index in chosen else "contiguous" for index in range(3))
            yield replace(typical, shape=(2, 8, 5, 16), dtype=next(dtypes), layouts=names)


def large_maps():
    """Maps of many tiles, and batches with enough blocks to fill a large GPU several times."""
    channels_last = ("channels_last", "channels_last", "contiguous")
    settings = [
        ((1, 8, 112, 256), 9, 1),
        ((1, 5, 75, 203), 9, 1),
        ((1, 3, 70, 132), 21, 2),
        ((4, 20, 24, 64), 21, 2),
        ((8, 96, 28, 64), 9, 1),
        ((8, 196, 7, 16), 9, 1),
        ((1, 4, 40, 520), (1, 49), 1),
        ((24, 19, 26, 72), 9, 1),
        ((40, 9, 19, 67), 7, 3),
        ((20, 12, 24, 64), 13, 2),
        ((300, 40, 7, 16), 9, 1),
        ((600, 6, 6, 10), 4, 1),
    ]
    for (shape, patch, step), half in zip(settings, cycle(HALF_DTYPES)):
        case = Case("correlation", shape, {"patch_size": patch, "dilation_patch": step})
        yield case
        yield replace(case, dtype=half)
    for dtype in DTYPES:
        options = {"negative_slope": 0.25, "normalize": False}
        yield Case("cost_volume", (32, 16, 18, 64), options, dtype, channels_last)
    # More items than the second and third dimensions of a CUDA grid can count.
    yield Case("correlation", (66_000, 2, 2, 4), {"patch_size": 3})
    yield Case("correlation", (66_000, 2, 2, 4), {"patch_size": 3, "kernel_size": 2, "stride": 2})
    yield Case("warp", (66_000, 2, 2, 4), {"mask_threshold": 0.0})


def all_options():
    """Correlation with all six options drawn for each axis, negative padding included."""
    rng = Random(2)
    ranges = {
        "kernel_size": (1, 4),
        "patch_size": (1, 6),
        "stride": (1, 4),
        "padding": (-2, 4),
        "dilation": (1, 3),
        "dilation_patch": (1, 4),
    }
    count = 0
    while count < 120:
        # Options often keep their default, as fast paths depend on which ones do.
        options = {
            name: (rng.randint(*limits), rng.randint(*limits))
            for name, limits in ranges.items()
            if rng.random() < 0.7
        }
        shape = rng.randint(1, 3), rng.randint(1, 20), rng.randint(1, 18), rng.randint(1, 40)
        if min(oracle.correlation_shape(shape, **options)) > 0:
            count += 1
            yield _varied(rng, Case("correlation", shape, options))


def few_shifts():
    """Windows that leave gaps, touch or overlap along a row, which the CPU sums term by term."""
    for taps, stride in [(3, 4), (4, 4), (5, 4), (1, 1), (8, 8)]:
        for patch, padding in [(1, 0), ((1, 2), 3), ((2, 1), -1)]:
            options = {"kernel_size": (2, taps), "stride": (3, stride), "padding": padding}
            for dtype in (torch.float32, torch.float64):
                yield Case("correlation", (2, 5, 9, 45), {"patch_size": patch, **options}, dtype)


def cost_volumes():
    rng = Random(3)
    slopes = [1.0, 0.1, 0.25, 0.0, -0.5, 2.0]
    for radius, slope, normalize in product([0, 1, 3, 4, 10], slopes, [True, False]):
        options = {
            "radius": radius,
            "step": rng.choice([1, 1, 2, 3]),
            "normalize": normalize,
            "negative_slope": slope,
        }
        yield _varied(rng, Case("cost_volume", _draw_shape(rng, (2 * radius + 1) ** 2), options))


def warps():
    rng = Random(4)
    scales = [1.0, 0.625, 5.0, -0.5, 0.0]
    for scale, threshold, _ in product(scales, [0.9999, 1.0, 0.5, 0.0], range(3)):
        options = {"flow_scale": scale, "mask_threshold": threshold}
        case = _varied(rng, Case("warp", _draw_shape(rng, 40), options))
        if case.dtype in HALF_DTYPES and rng.random() < 0.5:
            case = replace(case, flow_dtype=torch.float32)
        yield case
