"""roi_align_max against its definition, and mmcv's spelling of both modes."""

from math import inf, nan

import numpy as np
import pytest
import torch

import sceneops
from roi_align import oracle
from roi_align.cases import Case, pooled_and_spread
from sceneops.compat import mmcv
from support.compare import assert_all, assert_exact, assert_identical, assert_near
from support.running import deterministic_algorithms, saved_and_loaded
from support.tensors import DTYPES

CASES = [
    *(Case(ratio=ratio, aligned=aligned) for ratio in (0, 1, 3) for aligned in (False, True)),
    *(Case(dtype=dtype, ratio=0) for dtype in DTYPES[1:]),
    *(Case(layout=layout) for layout in ("channels_last", "cropped", "transposed")),
    Case((1, 37, 6, 5)),
    Case((1, 2, 1, 1)),
    Case(pooled=(1, 2), ratio=41, dtype=torch.float64),
    Case((1, 2, 40, 70), pooled=(1, 2), ratio=0, dtype=torch.float64),
]


def run(function, *arguments):
    return pooled_and_spread(*arguments, function)


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.kernels
def test_values_and_gradients(case, device):
    input, rois, grad = case.tensors(device)
    actual = run(sceneops.roi_align_max, input, rois, grad, case.options)
    wide = input.cpu().double(), rois, grad.cpu().double(), case.options
    assert all(result.dtype == case.dtype for result in actual)
    assert_all(assert_near, actual, run(oracle.roi_align_max, *wide))


@pytest.mark.parametrize(("corners", "pixel"), [([0, 0, 2, 2], 0), ([2, 2, 0, 0], 3)], ids=str)
def test_the_first_of_equal_samples_gets_the_gradient(corners, pixel, device):
    input = torch.zeros(1, 1, 2, 2, device=device)
    arguments = input.new_tensor([[0, *corners]]), input.new_ones(1, 1, 1, 1), (1.0, 1, 1, 2, True)
    gradient = run(sceneops.roi_align_max, input, *arguments)[1]
    assert_exact(gradient.flatten(), torch.eye(4)[pixel])


@pytest.mark.parametrize(
    ("pixels", "roi", "expected"),
    [
        ([-3e4, -2e4], [0, 0, 0, 2, 1], -2e4),
        ([-3, -2], [0, 0, 0, 4, 1], 0),
        ([nan, -2], [0, 0, 0, 2, 1], -2),
        ([-3, nan], [0, 0, 0, 2, 1], -3),
        ([nan, nan], [0, 0, 0, 2, 1], nan),
        ([1, inf], [0, 0, 0, 1, 1], 1),
        ([1, 2], [0, 1, 0, 1, 1], 0),
        ([1, 2], [1, 0, 0, 2, 1], 0),
        ([1, 2], [0, 0, 0, nan, 1], 0),
    ],
    ids=str,
)
@pytest.mark.kernels
def test_edge_cases(pixels, roi, expected, device):
    input, rois = (torch.tensor(x, dtype=torch.float32, device=device) for x in (pixels, [roi]))
    pooled = sceneops.roi_align_max(input.view(1, 1, 1, 2), rois, 1.0, 1, 1, 0, True)
    assert_exact(pooled.flatten(), [expected])


def test_a_huge_roi_or_ratio_costs_only_the_pixels_under_it(device):
    input = torch.rand(1, 3, 4, 5, dtype=torch.float64, device=device)
    rois = input.new_tensor([[0, -1e8, -1e8, 1e8, 1e8]])
    assert_near(
        sceneops.roi_align_max(input, rois, 1.0, 1, 1, 0, True).flatten(), input.amax((0, 2, 3))
    )
    rois = input.new_tensor([[0, 0, 0, 5, 4]])
    pooled = sceneops.roi_align_max(input, rois, 1.0, 1, 1, 32768, True)
    torch.testing.assert_close(pooled.flatten(), input.amax((0, 2, 3)), rtol=0, atol=2e-4)


def test_derivatives_of_any_order(device):
    case = Case((2, 2, 4, 5), rois=3, pooled=(2, 2), dtype=torch.float64)
    input, rois, _ = case.tensors(device)

    def pool(maps):
        return sceneops.roi_align_max(maps, rois, *case.options).square()

    with deterministic_algorithms():
        assert torch.autograd.gradcheck(pool, input.requires_grad_())
        assert torch.autograd.gradgradcheck(pool, input)


@pytest.mark.parametrize(("shape", "rois"), [((2, 3, 4, 5), 0), ((2, 3, 0, 5), 2)], ids=str)
def test_empty_inputs(shape, rois, device):
    input, rois = torch.ones(shape, device=device), torch.ones(rois, 5, device=device)
    grad = input.new_ones(len(rois), 3, 2, 2)
    actual = run(sceneops.roi_align_max, input, rois, grad, (1.0, 2, 2, 2, False))
    assert_identical(actual, (0 * grad, 0 * input))


@pytest.mark.parametrize(
    ("mode", "definition"), [("avg", oracle.roi_align), ("max", oracle.roi_align_max)]
)
def test_mmcv_is_aligned_and_adaptive_by_default(mode, definition, device):
    input, rois, grad = Case().tensors(device)
    wide = input.cpu().double(), rois, grad.cpu().double()
    expected = run(definition, *wide, (0.5, 3, 4, 0, True))
    module = mmcv.RoIAlign((3, 4), 0.5, pool_mode=mode)
    for layer in (module, saved_and_loaded(torch.jit.script(module))):
        assert_all(assert_near, run(layer, input, rois, grad, ()), expected)
    assert_near(mmcv.roi_align(input, rois, (3, 4), 0.5, 0, mode), expected[0])


def test_mmcv_module_arguments():
    input, rois, _ = Case().tensors("cpu")
    module = mmcv.RoIAlign(out_size=np.int64(3), sample_num=2, spatial_scale=1, aligned=False)
    assert (module.output_size, module.sampling_ratio) == ((3, 3), 2)
    expected = sceneops.roi_align(input, rois, 1.0, 3, 3, 2, False)
    assert_exact(torch.jit.script(module)(input, rois), expected)
    assert_exact(mmcv.RoIAlign(3, 1, 2, "max", False, use_torchvision=True)(input, rois), expected)
    with pytest.raises(ValueError, match="pool_mode must be 'avg' or 'max', but got 'sum'"):
        mmcv.RoIAlign(3, pool_mode="sum")
    with pytest.raises(TypeError, match="needs either output_size"):
        mmcv.RoIAlign()


def test_rois_alone_are_not_differentiated(device):
    rois = torch.tensor([[0.0, 0, 0, 3, 3]], device=device, requires_grad=True)
    maps = torch.ones(1, 1, 4, 4, device=device)
    assert not sceneops.roi_align_max(maps, rois, 1.0, 2, 2, 2, True).requires_grad
