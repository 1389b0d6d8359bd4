"""The operators between a served flow network's convolutions, against torch's own in float64."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from sceneops.models.pwcnet.resizing import propagate, upsample_convex

from support.compare import assert_near
from support.tensors import DTYPES, LAYOUTS, dtype_name

pytestmark = pytest.mark.kernels

ops = torch.ops.sceneops
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)


def maps(*shape, dtype=torch.float32, device="cpu"):
    return LAYOUTS["channels_last"](torch.randn(shape).to(device, dtype))


def exact(tensor):
    return tensor.cpu().double()


@every_dtype
@pytest.mark.parametrize(
    ("widths", "start", "channels"),
    [([40, 32, 24], 8, 16), ([16] * 8, 0, 16), ([24, 16], 3, 8), ([9], 2, 5), ([2400], 0, 2400)],
)
def test_sum_slices(device, dtype, widths, start, channels):
    terms = [maps(2, width, 5, 7, dtype=dtype, device=device) for width in widths]
    total = sum(exact(x)[:, start : start + channels] for x in terms)
    for kind in {dtype, torch.promote_types(dtype, torch.float32)}:
        bias = torch.randn(channels, 1, 1).to(device, kind)
        for residual in (None, torch.randn(2, channels, 5, 7).to(device, kind)):
            result = ops._sum_slices(terms, start, bias, residual, 0.1)
            expected = total + exact(bias)
            expected = expected if residual is None else expected + exact(residual)
            assert result.dtype == kind
            assert_near(result.cpu(), F.leaky_relu(expected, 0.1))


def warped(features, flow, threshold):
    height, width = flow.shape[2:]
    x = torch.arange(width) + flow[:, 0]
    y = torch.arange(height)[:, None] + flow[:, 1]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
    inside = F.grid_sample(torch.ones_like(flow[:, :1]), grid, align_corners=False)
    return F.grid_sample(features, grid, align_corners=False) * (inside >= threshold)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *product([(2, 96, 5, 7), (2, 11, 3, 4), (1, 8, 30, 37)], DTYPES),
        ((1, 1, 513, 512), torch.float16),
    ],
    ids=str,
)
def test_unit_features(device, shape, dtype):
    """The two largest sum their pixels in two and in three steps."""
    pairs, channels, *size = shape
    features = maps(2 * pairs, channels, *size, dtype=dtype, device=device)
    features += torch.randn(2 * pairs, channels, 1, 1).to(features)
    flow = torch.randint(-16, 17, (pairs, 2, *size), device=device) / 8
    first, second = exact(features).chunk(2)
    mean = (first + second).mean([2, 3], keepdim=True) / 2
    centred = torch.cat([first - mean, warped(second - mean, exact(flow), 0.49)])
    expected = centred / (centred.square().mean(1, keepdim=True) + 0.25).sqrt()
    sums = ops._sum_pixels(features)
    assert_near(ops._unit_features(features, sums, flow, 0.49, 0.25).cpu(), expected)
    unwarped = ops._unit_features(features, sums, None, 0.49, 0.25)
    assert unwarped.equal(ops._unit_features(features, sums, 0 * flow, 0.49, 0.25))


def shifted(flow, down, right):
    """Each pixel's neighbour, or the nearest pixel to that."""
    rows, columns = (
        (torch.arange(size) + step).clamp(0, size - 1)
        for size, step in zip(flow.shape[2:], (down, right), strict=True)
    )
    return flow[:, :, rows[:, None], columns]


@every_dtype
@pytest.mark.parametrize("shape", [(2, 48, 5, 7), (1, 11, 1, 40)], ids=str)
def test_neighbour_gains(device, shape, dtype):
    pairs, channels, *size = shape
    features = maps(2 * pairs, channels, *size, dtype=dtype, device=device) + 1
    flow = torch.randint(-9, 10, (pairs, 2, *size), device=device) / 8
    first, second = exact(features).chunk(2)
    mean = (first + second).mean([2, 3], keepdim=True) / 2
    cosines = []
    for offset in product((-2, 0, 2), repeat=2):
        both = first - mean, warped(second - mean, shifted(exact(flow), *offset), 0.49)
        a, b = (x / (x.square().mean(1, keepdim=True) + 0.25).sqrt() for x in both)
        cosines.append((a * b).mean(1))
    result = ops._neighbour_gains(features, ops._sum_pixels(features), flow, 2, 0.49, 0.25)
    assert_near(result.cpu(), torch.stack(cosines, 1) - cosines[4][:, None])


@pytest.mark.parametrize("size", [(1, 1), (9, 6)])
def test_propagate_flow(device, size):
    flow, gains = maps(2, 2, *size, device=device), maps(2, 9, *size, device=device)
    others = torch.stack([shifted(exact(flow), *x) for x in product((-3, 0, 3), repeat=2)])
    margins = torch.tensor([0.5] * 4 + [0] + [0.5] * 4).view(9, 1, 1)
    weights = (4 * (exact(gains) - margins)).softmax(1)
    expected = torch.einsum("nkyx,kncyx->ncyx", weights, others)
    for function in (ops._propagate_flow, propagate):
        assert_near(function(flow, gains, 3, 0.5, 4.0).cpu(), expected)


@pytest.mark.parametrize("size", [(1, 1), (5, 6)])
def test_upsample_convex(device, size):
    flow, logits = maps(2, 2, *size, device=device), 40 * maps(2, 36, *size, device=device)
    others = torch.stack([shifted(exact(flow), *x) for x in product((-1, 0, 1), repeat=2)])
    expected = torch.empty(2, 2, 2 * size[0], 2 * size[1], dtype=torch.float64)
    for (y, x), own in zip(product((0, 1), repeat=2), exact(logits).split(9, 1), strict=True):
        expected[..., y::2, x::2] = 2 * torch.einsum("nkyx,kncyx->ncyx", own.softmax(1), others)
    assert_near(ops._upsample_convex(flow, logits).cpu(), expected)
    assert_near(upsample_convex(flow, logits).cpu(), expected)


@pytest.mark.parametrize("size", [(1, 1), (4, 30), (19, 17)])
def test_high_pass(device, size):
    flow, windows = maps(2, 2, *size, device=device), [3, 7, 15, 1]
    means = [F.avg_pool2d(exact(flow), x, 1, x // 2, count_include_pad=False) for x in windows]
    assert_near(ops._high_pass(flow, windows).cpu(), torch.cat([exact(flow) - x for x in means], 1))


@pytest.mark.parametrize("size", [(4, 6), (8, 12), (13, 5), (1, 1)])
def test_resize_flow(device, size):
    flow, valid = maps(2, 2, 4, 6, device=device), torch.tensor([False, True], device=device)
    scales = 5 * torch.tensor([size[1] / 6, size[0] / 4], dtype=torch.float64).view(2, 1, 1)
    expected = F.interpolate(exact(flow), size, mode="bilinear") * scales
    assert_near(ops._resize_flow(flow, size, 5.0, None).cpu(), expected)
    spoiled, kept = ops._resize_flow(flow, size, 5.0, valid).cpu()
    assert spoiled.isnan().all()
    assert_near(kept, expected[1])


@pytest.mark.parametrize("size", [(1, 1), (5, 6)])
def test_upsample_flow(device, size):
    flow, weight, bias = (
        maps(*x, device=device) for x in [(3, 2, *size), (2, 2, 4, 4), (1, 2, 1, 1)]
    )
    expected = F.conv_transpose2d(exact(flow), exact(weight), stride=2, padding=1) + exact(bias)
    assert_near(ops._upsample_flow(flow, weight, bias[0]).cpu(), expected)


@pytest.mark.parametrize("shape", [(33000, 2, 1, 1), (1, 2, 66000, 1), (1, 2, 1, 300)])
def test_more_planes_or_rows_than_a_grid_has_and_several_blocks_in_a_row(device, shape):
    flow = torch.randn(shape, device=device)
    assert ops._resize_flow(flow, shape[2:], 2.0, None).equal(2 * flow)


def test_wrong_arguments():
    flow, features, bias = torch.zeros(1, 2, 3, 4), torch.zeros(2, 8, 3, 4), torch.zeros(8, 1, 1)
    sums = ops._sum_pixels(features)
    calls = {
        r"at least start \+ len\(bias\)": lambda: ops._sum_slices([features], 1, bias, None, 1.0),
        "between 1 and 8": lambda: ops._sum_slices([features] * 9, 0, bias, None, 1.0),
        "shape of the first": lambda: ops._sum_slices([features, flow], 0, bias[:2], None, 1.0),
        "residual must": lambda: ops._sum_slices([features], 0, bias, flow, 1.0),
        "two images for each": lambda: ops._unit_features(features[:1], sums[:1], flow, 0.5, 0.0),
        "flow must have the shape": lambda: ops._unit_features(
            features, sums, flow[..., 1:], 0.5, 0.0
        ),
        "sums must": lambda: ops._neighbour_gains(features, sums[:1], flow, 1, 0.5, 0.0),
        "gains must": lambda: ops._propagate_flow(flow, flow, 1, 0.5, 1.0),
        "logits must": lambda: ops._upsample_convex(flow, flow),
        "odd numbers from 1 to 15": lambda: ops._high_pass(flow, [3, 17]),
        "have 2 channels": lambda: ops._high_pass(features, [3]),
        "valid must": lambda: ops._resize_flow(flow, [2, 2], 1.0, bias.bool()),
        "weight must": lambda: ops._upsample_flow(flow, flow, bias[:2]),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
