"""The operators under autocast and repetition."""

from dataclasses import replace

import pytest
import torch

from support.compare import assert_all, assert_exact
from support.running import deterministic_algorithms, output_and_gradients, with_threads
from support.tensors import HALF_DTYPES, dtype_name


@pytest.mark.parametrize("low", HALF_DTYPES, ids=dtype_name)
@pytest.mark.parametrize("mixed", [False, True], ids=["float32_inputs", "mixed_inputs"])
def test_autocast_lowers_features_and_keeps_flow_in_float32(typical, mixed, low, device):
    first, second, grad = map(torch.randn_like, typical.tensors(device))
    if mixed:
        second = second.to(low)

    def cast_by_hand(a, b):
        return typical(a.to(low), b.float() if typical.operator == "warp" else b.to(low))

    with deterministic_algorithms():
        expected = output_and_gradients(cast_by_hand, [first, second], grad.to(low))
        autocast = torch.autocast(device, low)(typical)
        actual = output_and_gradients(autocast, [first, second], grad.to(low))
    assert [tensor.dtype for tensor in actual] == [low, first.dtype, second.dtype]
    assert_all(assert_exact, actual, expected)


def test_autocast_leaves_float64_alone(typical, device):
    with torch.autocast(device, torch.bfloat16):
        replace(typical, dtype=torch.float64).check(device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=dtype_name)
@pytest.mark.parametrize("shape", [(2, 196, 7, 16), (2, 16, 40, 72)], ids=str)
def test_results_repeat_bit_for_bit(typical, shape, dtype, device):
    case = replace(typical, shape=shape, dtype=dtype)
    *inputs, grad = map(torch.randn_like, case.tensors(device))
    uses_atomics = case.operator == "warp" and device == "cuda"
    with deterministic_algorithms(uses_atomics):
        first, *repeats = (output_and_gradients(case, inputs, grad) for _ in range(4))
    for repeat in repeats:
        assert_all(assert_exact, repeat, first)


def test_results_do_not_depend_on_the_number_of_threads(typical):
    case = replace(typical, shape=(2, 16, 40, 72))
    *inputs, grad = map(torch.randn_like, case.tensors("cpu"))
    run = output_and_gradients, case, inputs, grad
    assert_all(assert_exact, with_threads(1, *run), with_threads(3, *run))
