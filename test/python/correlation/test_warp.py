"""Where `warp` samples, and what it masks."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import sceneops
from correlation import oracle
from correlation.cases import Case
from support.compare import assert_all, assert_exact
from support.running import output_and_gradients
from support.tensors import HALF_DTYPES, dtype_name, integers


def uniform_flow(features, u, v):
    batch, _, height, width = features.shape
    return features.new_tensor([u, v]).view(1, 2, 1, 1).repeat(batch, 1, height, width)


def grid_sample_warp(features, flow, flow_scale):
    """The layer as PWC-Net builds it."""
    height, width = features.shape[2:]
    x = torch.arange(width) + flow_scale * flow[:, 0]
    y = torch.arange(height)[:, None] + flow_scale * flow[:, 1]
    grid = torch.stack([2 * x / (width - 1) - 1, 2 * y / (height - 1) - 1], -1)
    mask = F.grid_sample(torch.ones_like(features), grid, align_corners=True) >= 0.9999
    return F.grid_sample(features, grid, align_corners=True) * mask


def test_operator_and_oracle_equal_masked_grid_sample(device):
    features, grad = torch.randn(2, 2, 5, 11, 14, dtype=torch.float64)
    flow = torch.randn(2, 2, 11, 14, dtype=torch.float64)
    expected = output_and_gradients(
        partial(grid_sample_warp, flow_scale=2.5), [features, flow], grad
    )
    torch.testing.assert_close(oracle.warp(features, flow, grad, flow_scale=2.5), expected)

    *inputs, grad = (tensor.to(device) for tensor in (features, flow, grad))
    actual = output_and_gradients(partial(sceneops.warp, flow_scale=2.5), inputs, grad)
    torch.testing.assert_close(actual, expected, check_device=False)


@pytest.mark.parametrize("size", [(5, 7), (1, 7), (5, 1), (1, 1)], ids=str)
def test_zero_flow_changes_nothing(size, device):
    features = torch.randn(2, 3, *size, device=device)
    assert_exact(sceneops.warp(features, uniform_flow(features, 0, 0)), features)


def test_flow_points_right_and_down_in_pixels(device):
    features = torch.arange(1.0, 7.0, device=device).view(1, 1, 2, 3)
    warped = sceneops.warp(features, uniform_flow(features, 0.25, 0.5), flow_scale=2.0)
    assert_exact(warped[0, 0], [[4.5, 5.5, 0], [0, 0, 0]])


def test_flow_counts_along_a_side_of_one(device):
    # A normalised grid would lose the vertical flow here.
    features = torch.full((1, 1, 1, 2), 8.0, device=device)
    flow = uniform_flow(features, 0, 0.25)
    assert_exact(sceneops.warp(features, flow, mask_threshold=0.0).flatten(), [6, 6])
    assert_exact(sceneops.warp(features, flow).flatten(), [0, 0])


@pytest.mark.parametrize(("threshold", "expected"), [(0.75, 6), (0.7501, 0)])
def test_coverage_equal_to_the_threshold_is_kept(threshold, expected, device):
    features = torch.full((1, 1, 2, 2), 8.0, device=device)
    warped = sceneops.warp(features, uniform_flow(features, 0.25, 0), mask_threshold=threshold)
    assert_exact(warped[0, 0], [[8, expected]] * 2)


@pytest.mark.kernels
@pytest.mark.parametrize("threshold", [0.9999, 0.0])
@pytest.mark.parametrize("axis", ["u", "v"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 3e38, -3e9, 2.0**32])
def test_wild_flow_gives_zeros(value, axis, threshold, device):
    features = torch.randn(1, 3, 4, 6, device=device)
    flow = uniform_flow(features, *((value, 0) if axis == "u" else (0, value)))
    warp = partial(sceneops.warp, mask_threshold=threshold)
    for result in output_and_gradients(warp, [features, flow], torch.ones_like(features)):
        assert result.eq(0).all()


def test_masked_pixels_pass_neither_inf_nor_nan(device):
    features = torch.full((1, 3, 1, 6), math.inf, device=device)
    inputs = [features, uniform_flow(features, 0, 0.5)]
    for result in output_and_gradients(sceneops.warp, inputs, torch.full_like(features, math.nan)):
        assert result.eq(0).all()


@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=dtype_name)
def test_half_flow_is_added_to_positions_in_float32(dtype, device):
    # Neither half type can tell neighbouring columns apart this far out.
    Case("warp", (1, 2, 6, 4100), dtype=dtype).check(device)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, *HALF_DTYPES], ids=dtype_name)
def test_every_pixel_may_sample_the_same_place(dtype, device):
    features = integers((1, 2, 64, 64), dtype, device)
    y, x = torch.meshgrid(torch.arange(64.0), torch.arange(64.0), indexing="ij")
    flow = torch.stack([3 - x, 5 - y])[None].to(device)
    # The 4,096 ones that meet in one pixel would stall a sum kept in a half type.
    grad = torch.ones_like(features)
    results = output_and_gradients(sceneops.warp, [features, flow], grad)
    assert_all(assert_exact, results, oracle.warp(features, flow, grad))


@pytest.mark.cuda
@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, *HALF_DTYPES], ids=dtype_name)
@pytest.mark.parametrize("threshold", [0.0, 0.9999])
def test_gradients_of_a_map_large_enough_for_lists(dtype, threshold):
    features, grad = (integers((4, 35, 121, 127), dtype, "cuda", limit=4) for _ in range(2))
    flow = integers((4, 2, 121, 127), device="cuda") / 4
    flow[1, 0, 7] = (60 - torch.arange(127)) / 2  # A whole row meets in a few pixels.
    flow[2] = 0.25
    flow[3] /= 16
    flow[1, 0, 9, 9] = math.nan
    warp = partial(sceneops.warp, flow_scale=2.0, mask_threshold=threshold)
    expected = output_and_gradients(warp, [features.cpu(), flow.cpu()], grad.cpu())
    assert_all(assert_exact, output_and_gradients(warp, [features, flow], grad), expected)
    _, alone = output_and_gradients(lambda x: warp(x, flow), [features], grad)
    assert_exact(alone, expected[1])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_hole_left_out_of_the_loss_spoils_no_gradient(value, layout, device):
    whole = integers((2, 19, 5, 6), device=device).contiguous(memory_format=layout)
    holed, flow = whole.clone(), uniform_flow(whole, 0.25, 0.5)
    holed[1, 4, 2, 3] = value
    grad = sceneops.warp(holed, flow).isfinite().float()
    actual, expected = (
        output_and_gradients(sceneops.warp, [x, flow], grad) for x in (holed, whole)
    )
    assert_all(assert_exact, actual[1:], expected[1:])
