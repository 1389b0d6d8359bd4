"""What `cost_volume` adds to the correlation: the layout, the division and the leaky ReLU."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import sceneops
from support.compare import assert_all, assert_exact, assert_near
from support.running import output_and_gradients
from support.tensors import DTYPES, dtype_name, integers


@pytest.mark.parametrize("slope", [1.0, 0.1, 0.0, -0.3])
def test_equals_the_unfused_layers(slope, device):
    def unfused(a, b):
        sums = sceneops.correlation(a, b, patch_size=5, dilation_patch=2)
        return F.leaky_relu(sums.flatten(1, 2) / 6, slope)

    # Small values make many sums exactly zero, where the slope is a convention.
    inputs = integers((2, 2, 6, 9, 12), device=device, limit=1)
    grad = torch.randn(2, 25, 9, 12, device=device)
    fused = partial(sceneops.cost_volume, radius=2, step=2, negative_slope=slope)
    expected = output_and_gradients(unfused, inputs, grad)
    assert_all(assert_near, output_and_gradients(fused, inputs, grad), expected)


def test_defaults_are_the_mean_over_nine_by_nine_shifts(device):
    a = torch.zeros(1, 2, 9, 9, device=device)
    b = torch.zeros_like(a)
    a[0, :, 4, 4] = 1
    b[0, :, 4 + 1, 4 - 3] = -5
    expected = torch.zeros(1, 81, 9, 9)
    expected[0, (4 + 1) * 9 + (4 - 3), 4, 4] = -5
    assert_exact(sceneops.cost_volume(a, b), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("channels", [41, 49, 196])
def test_normalisation_is_a_true_division(channels, dtype, device):
    # 41 * (1 / 41) is not 1 in float32, nor 49 * (1 / 49) in float64.
    ones = torch.ones(1, channels, 3, 8, dtype=dtype, device=device)
    assert sceneops.cost_volume(ones, ones)[0, 40].eq(1).all()


def test_float16_sum_is_divided_before_it_can_overflow(device):
    features = torch.full((1, 64, 3, 8), 64, dtype=torch.float16, device=device)
    assert sceneops.cost_volume(features, features)[0, 40].eq(4096).all()
