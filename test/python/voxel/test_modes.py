"""Layouts, derivatives, autocast and threads."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from support.compare import assert_identical
from support.running import (
    with_threads,
)
from support.tensors import LAYOUTS
from voxel.calls import CALLS, results_and_gradient


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["transposed", "strided", "unaligned", "expanded_batch"])
def test_any_layout(call, layout, device):
    first, *others = call.tensors(device)
    first = LAYOUTS[layout](first)
    others = [LAYOUTS["transposed"](other) for other in others]
    assert_identical(
        results_and_gradient(call.module, first, *others),
        results_and_gradient(call.module, *(x.contiguous().clone() for x in (first, *others))),
    )


@pytest.mark.parametrize("name", [name for name in CALLS if name != "voxelize_dynamic"])
def test_first_and_second_derivatives(name, device):
    first, *others = CALLS[name].tensors(device, 12)
    first = first.double().nan_to_num(9, 9, 9).requires_grad_()

    def run(values):
        return CALLS[name].module(values, *others)

    assert gradcheck(run, first)
    assert gradgradcheck(lambda values: run(values)[0].square(), first)


def test_integer_results_are_not_differentiable(call, device):
    first, *others = call.tensors(device)
    for result in call.module(first.requires_grad_(), *others):
        assert result.requires_grad == result.is_floating_point()


@pytest.mark.parametrize("name", CALLS)
def test_autocast_widens_points_and_leaves_features(name, device):
    first, *others = CALLS[name].tensors(device)
    first = first.bfloat16()
    with torch.autocast(device, torch.bfloat16):
        results = CALLS[name].module(first, *others)
    first = first.float() if name.startswith("voxelize") else first
    assert_identical(results, CALLS[name].module(first, *others))


def test_any_number_of_threads_gives_the_same_bits(call):
    run = results_and_gradient, call.module, *call.tensors("cpu", 40_000)
    assert_identical(with_threads(1, *run), with_threads(3, *run))
