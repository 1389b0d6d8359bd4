"""Values of `correlation` that are known without the oracle, and the oracle against them."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sceneops
from correlation import oracle
from support.compare import assert_all, assert_exact
from support.running import output_and_gradients
from support.tensors import HALF_DTYPES, dtype_name, integers


@pytest.fixture(params=["oracle", "cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def correlate(request):
    """Gives the output for two inputs, and the gradients of its sum."""

    def run(input1, input2, **options):
        grad = torch.ones(oracle.correlation_shape(input1.shape, **options))
        if request.param == "oracle":
            return oracle.correlation(input1, input2, grad, **options)
        *inputs, grad = (tensor.to(request.param) for tensor in (input1, input2, grad))
        return output_and_gradients(partial(sceneops.correlation, **options), inputs, grad)

    return run


def image(rows):
    return torch.tensor([[rows]], dtype=torch.float32)


def test_three_by_three_patch(correlate):
    a = image([[1, 2, 3], [4, 5, 6]])
    output, grad1, grad2 = correlate(a, 10 * a, patch_size=3)
    assert output.shape == (1, 3, 3, 2, 3)
    assert_exact(output[0, 1, 1], [[10, 40, 90], [160, 250, 360]])
    assert_exact(output[0, 1, 2], [[20, 60, 0], [200, 300, 0]])
    assert_exact(output[0, 2, 1], [[40, 100, 180], [0, 0, 0]])
    assert_exact(output[0, 0, 0], [[0, 0, 0], [0, 50, 120]])
    assert_exact(grad1, image([[120, 210, 160]] * 2))
    assert_exact(grad2, image([[12, 21, 16]] * 2))


def test_strided_padded_window(correlate):
    a = image([[1, 2, 3], [4, 5, 6]])
    output, *grads = correlate(a, 10 * a, kernel_size=2, patch_size=(1, 3), stride=2, padding=1)
    assert_exact(output, [[[[[0, 80], [0, 500]], [[10, 130], [160, 610]], [[20, 60], [200, 300]]]]])
    assert_exact(grads[0], image([[30, 60, 50], [90, 150, 110]]))
    assert_exact(grads[1], image([[3, 6, 5], [9, 15, 11]]))


def test_even_patch_reaches_further_on_the_positive_side(correlate):
    a = image([[1, 2, 3, 4]])
    output, *_ = correlate(a, 10 * a, patch_size=(1, 2), dilation_patch=2)
    assert_exact(output, [[[[[10, 40, 90, 160]], [[30, 80, 0, 0]]]]])


def test_inf_gives_zero_at_shifts_that_leave_the_image(correlate):
    output, *_ = correlate(image([[math.inf]]), image([[1]]), patch_size=(1, 3))
    assert_exact(output.flatten(), [0, math.inf, 0])


def test_gradient_through_a_four_dimensional_view(device):
    inputs = [torch.ones(1, 2, 3, 5, device=device, requires_grad=True) for _ in range(2)]
    total = sceneops.correlation(*inputs, patch_size=3).view(1, 9, 3, 5).sum()
    total.backward()
    assert total.item() == 182
    for tensor in inputs:
        assert_exact(tensor.grad, [[[[4, 6, 6, 6, 4], [6, 9, 9, 9, 6], [4, 6, 6, 6, 4]]] * 2])


def test_one_tensor_as_both_inputs(device):
    features, grad = integers((1, 3, 5, 8), device=device), integers((1, 3, 3, 5, 8), device=device)
    output, grad1, grad2 = oracle.correlation(features, features, grad, patch_size=3)
    results = output_and_gradients(lambda x: sceneops.correlation(x, x, 1, 3), [features], grad)
    assert_all(assert_exact, results, [output, grad1 + grad2])


@pytest.mark.parametrize("three", [3, [3], [3, 3], (3, 3), np.int64(3)], ids=repr)
def test_spellings_of_an_option(three, device):
    a, b = integers((2, 1, 2, 9, 9), device=device)
    expected = sceneops.correlation(a, b, *[(3, 3)] * 6)
    assert expected.shape == (1, 3, 3, 3, 3)
    assert_exact(sceneops.correlation(a, b, *[three] * 6), expected)


@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=dtype_name)
def test_half_types_multiply_and_sum_in_float32(dtype, device):
    # A sum of ones stalls at 2,048 in float16, and at 256 in bfloat16.
    ones = torch.ones(1, 4096, 2, 8, dtype=dtype, device=device)
    assert sceneops.correlation(ones, ones, patch_size=3)[0, 1, 1].eq(4096).all()
    # Each product overflows float16, and they cancel only across the window.
    large = torch.tensor([[[[512, 512]]]], dtype=dtype, device=device)
    signs = torch.tensor([1, -1], dtype=dtype, device=device)
    assert sceneops.correlation(large, large * signs, kernel_size=(1, 2)).item() == 0


def test_matching_patches_recovers_the_flow_of_rubber_whale(data_dir, device):
    image_files = pytest.importorskip("PIL.Image")

    def unit_patches(name):
        pixels = np.asarray(image_files.open(data_dir / "flow" / name).convert("RGB"))
        grey = torch.from_numpy(pixels.mean(-1) / 255).to(device)
        patches = F.unfold(grey[None, None], 5, padding=2).view(1, 25, *grey.shape)
        patches = patches - patches.mean(1, keepdim=True)
        return patches / (patches.norm(dim=1, keepdim=True) + 1e-6)

    scores = sceneops.correlation(unit_patches("frame10.png"), unit_patches("frame11.png"), 1, 9)
    best = scores[0].flatten(0, 1).argmax(0).cpu().numpy()
    flow = np.stack([best % 9 - 4, best // 9 - 4], -1)
    truth = np.fromfile(data_dir / "flow/flow10.flo", "<f4", offset=12).reshape(flow.shape)
    known = (abs(truth) <= 1e9).all(-1)
    assert known.sum() == 222_970
    assert np.linalg.norm((flow - truth)[known], axis=-1).mean() == pytest.approx(0.387, abs=1e-3)
