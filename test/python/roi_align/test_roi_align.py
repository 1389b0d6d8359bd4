"""Values and gradients: known answers, the peer, layouts, and rois that are not ordinary."""

import math
from dataclasses import replace

import pytest
import torch

import sceneops
from roi_align.cases import STAGED, Case, pooled_and_spread
from support.compare import assert_all, assert_exact, assert_near
from support.tensors import DTYPES, HALF_DTYPES, LAYOUTS, dtype_name


@pytest.mark.parametrize(
    ("corners", "side", "ratio", "aligned", "expected"),
    [
        ([0, 0, 4, 4], 2, 2, True, [2.5, 4.5, 10.5, 12.5]),
        ([0, 0, 4, 4], 2, 2, False, [5, 6.75, 12, 13.75]),
        ([3, 3, 7, 7], 1, 2, False, [3.75]),
        ([1, 1, 1, 1], 1, 2, False, [7.5]),
        ([1, 1, 1, 1], 1, 2, True, [2.5]),
        ([1, 1, 1, 1], 1, 0, True, [0]),
        ([3, 0, 1, 2], 1, 0, True, [0]),
        # One sample, on each limit and just past it.
        ([-1.5, 0.5, -0.5, 1.5], 1, 1, False, [4]),
        ([-1.5001, 0.5, -0.5001, 1.5], 1, 1, False, [0]),
        ([3.5, 3.5, 4.5, 4.5], 1, 1, False, [15]),
        ([3.5, 3.5, 4.5, 4.5001], 1, 1, False, [0]),
    ],
    ids=str,
)
def test_known_answer(corners, side, ratio, aligned, expected, device):
    input = torch.arange(16.0, device=device).view(1, 1, 4, 4)
    rois = torch.tensor([[0.0, *corners]], device=device)
    output = sceneops.roi_align(input, rois, 1.0, side, side, ratio, aligned)
    assert_exact(output.flatten(), expected)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 0, 1, 2, 3, 7])
def test_options(ratio, aligned, device):
    Case(rois=12, ratio=ratio, aligned=aligned, scale=0.3).check(device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 2, 3])
def test_torchvision_agrees(ratio, aligned, dtype, device):
    pytest.importorskip("torchvision")
    case = Case((2, 20, 50, 84), 60, (7, 7), ratio, aligned, 1 / 16, dtype)
    tensors = case.tensors("cpu")
    expected = pooled_and_spread(*tensors, case.options, torch.ops.torchvision.roi_align)
    assert_all(assert_near, case.run(*(tensor.to(device) for tensor in tensors)), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(route, layout, device):
    replace(route, layout=layout).check(device)


@pytest.mark.parametrize("layout", ["transposed", "strided", "unaligned", "expanded_batch"])
def test_layouts_of_rois(layout, device):
    input, rois, grad = Case().tensors(device)
    Case().check_on(input, LAYOUTS[layout](rois), grad)


@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=dtype_name)
def test_float32_rois_beside_half_features(dtype, device):
    case = Case((1, 3, 5, 700), pooled=(2, 30), dtype=dtype)
    input, _, grad = case.tensors(device)
    case.check_on(input, case.random_rois().to(device), grad)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize(
    ("shape", "count"),
    [((2, 3, 4, 5), 0), ((0, 3, 4, 5), 2), ((2, 0, 4, 5), 2), ((2, 3, 0, 5), 2), ((2, 3, 4, 0), 2)],
    ids=str,
)
def test_empty(shape, count, dtype, device):
    input, rois, grad = (
        torch.ones(size, dtype=dtype, device=device)
        for size in (shape, (count, 5), (count, shape[1], 3, 4))
    )
    assert_all(assert_exact, Case().run(input, rois, grad), [0 * grad, 0 * input])


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 2, 9])
def test_inverted_rois(ratio, aligned, device):
    case = Case(rois=9, ratio=ratio, aligned=aligned)
    input, rois, grad = case.tensors(device)
    rois[:6, 1::2] = rois[:6, 1::2].flip(1)
    rois[3:, 2::2] = rois[3:, 2::2].flip(1)
    case.check_on(input, rois, grad)


@pytest.mark.kernels
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_unusable_rois_give_zero_and_harm_no_other(route, ratio, aligned, device):
    spoilers = [(0, image) for image in (-1, route.shape[0], 2**31, 2.0**63, -3e38)]
    spoilers += [(at, value) for at in range(5) for value in (math.nan, math.inf, -math.inf)]
    spoilers += [(3, 3e38), (2, -3e38), (4, 1e20)]
    case = replace(route, rois=len(spoilers) + 2, ratio=ratio, aligned=aligned)
    input, rois, grad = case.tensors(device)
    for row, (column, value) in enumerate(spoilers, 2):
        rois[row, column] = value
    grad[2:] = math.nan
    output, grad_input = case.run(input, rois, grad)
    assert not output[2:].any()
    assert_all(assert_near, [output[:2], grad_input], case.expected(input, rois[:2], grad[:2]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)
def test_huge_roi_visits_only_the_samples_inside(dtype, device):
    # Each has 1e18 samples, one a pixel. Those from 0 to 8 are counted.
    rois = torch.tensor([[0, 0, 0, 1e9, 1e9], [0, -5e8, -5e8, 5e8, 5e8]], dtype=dtype).to(device)
    input = torch.ones(1, 1, 8, 8, dtype=dtype, device=device)
    grad = torch.ones(200, 1, 1, 1, dtype=dtype, device=device)
    output, grad_input = pooled_and_spread(input, rois.repeat(100, 1), grad, (1.0, 1, 1, 0, False))
    assert output[0].item() == pytest.approx(64e-18, rel=1e-5, abs=0)
    assert 0 < output[1].item() < 1e-14
    assert grad_input.sum().item() == pytest.approx(output.sum().item(), rel=1e-4, abs=0)


def test_infinite_values_spoil_only_what_they_have_weight_in(route, device):
    input, rois, grad = route.tensors(device)
    marks = torch.zeros_like(input), torch.zeros_like(grad)
    marks[0][:, 1, 5, 6] = marks[1][0, 2, 1, 1] = 1
    reached = [result != 0 for result in route.expected(marks[0], rois, marks[1])]
    results = route.run(
        input.masked_fill(marks[0] == 1, math.inf), rois, grad.masked_fill(marks[1] == 1, math.inf)
    )
    for result, expected in zip(results, reached, strict=True):
        assert torch.equal(result.isinf().cpu(), expected)
        assert not result.isnan().any()


def test_results_repeat(device):
    case = replace(STAGED, rois=300)
    tensors = case.tensors(device)
    assert_all(assert_exact, case.run(*tensors), case.run(*tensors))
