"""Outputs and gradients against the oracle, over the settings that choose and stress kernels."""

import math
from dataclasses import replace

import pytest
import torch

from correlation import series
from correlation.cases import TYPICAL, Case
from support.running import deterministic_algorithms
from support.tensors import DTYPES, HALF_DTYPES, dtype_name

pytestmark = pytest.mark.kernels


def over(cases):
    return pytest.mark.parametrize("case", list(cases), ids=str)


@over(series.patches())
def test_patches(case, device):
    case.check(device)


@over(series.channel_counts())
def test_channel_counts(case, device):
    case.check(device)


@over(series.layouts())
def test_layouts(case, device):
    case.check(device)


@over(series.large_maps())
def test_large_maps(case, device):
    case.check(device)


@over(series.all_options())
def test_all_options(case, device):
    case.check(device)


@over(series.few_shifts())
def test_few_shifts(case, device):
    case.check(device)


@over(series.cost_volumes())
def test_cost_volume(case, device):
    case.check(device)


@over(series.warps())
def test_warp(case, device):
    case.check(device)


@over(list(series.warps())[::3])
def test_deterministic_warp(case, device):
    with deterministic_algorithms():
        case.check(device)


@pytest.mark.parametrize("dtype", [torch.float32, *HALF_DTYPES], ids=dtype_name)
@pytest.mark.parametrize("spoiled", range(3), ids=["input1", "input2", "grad"])
@over(
    [
        Case("correlation", (1, 16, 12, 40), {"patch_size": 9}),
        Case("correlation", (1, 3, 9, 13), {"patch_size": (4, 7), "dilation_patch": 2}),
        Case("cost_volume", (1, 5, 12, 24), {"radius": 3}),
        TYPICAL["windowed_correlation"],
        # Windows that miss the last row and column, and windows that skip most pixels.
        Case("correlation", (1, 3, 9, 13), {"patch_size": 3, "kernel_size": 2, "stride": 2}),
        Case("correlation", (1, 3, 12, 24), {"patch_size": 3, "stride": 4}),
        Case("correlation", (1, 3, 9, 13), {"patch_size": 3, "padding": (-1, 2)}),
        # So few shifts that the CPU goes term by term, along runs of pixels.
        Case("correlation", (1, 3, 13, 39), {"patch_size": (1, 2), "kernel_size": 4, "stride": 4}),
    ]
)
def test_inf_and_nan_reach_only_their_own_terms(case, spoiled, dtype, device):
    case = replace(case, dtype=dtype)
    tensors = case.tensors("cpu")
    # With mixed signs, the order of a sum over windows would decide between inf and NaN.
    tensors[2].abs_().add_(1)
    target = tensors[spoiled].flatten(1, -3)[0]
    # Corners, where shifts leave the image, and one pixel inside.
    target[0, 0, 0] = math.inf
    target[-1, -1, -1] = -math.inf
    target[0, -1, 0] = math.nan
    target[-1, 2, 5] = math.inf
    case.check(device, [tensor.to(device) for tensor in tensors])


@pytest.mark.parametrize("dtype", DTYPES[:3], ids=dtype_name)
@pytest.mark.parametrize("shape", [(0, 3, 6, 8), (2, 0, 6, 8)], ids=["no_items", "no_channels"])
@pytest.mark.parametrize("name", TYPICAL)
def test_empty_inputs(name, shape, dtype, device):
    replace(TYPICAL[name], shape=shape, dtype=dtype).check(device)


@pytest.mark.parametrize("shape", [(2, 3, 0, 8), (2, 3, 6, 0)], ids=["no_rows", "no_columns"])
@pytest.mark.parametrize("name", ["correlation", "cost_volume", "warp"])
def test_empty_images(name, shape, device):
    replace(TYPICAL[name], shape=shape).check(device)
