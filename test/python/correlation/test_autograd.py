"""Derivatives against finite differences, and the form in which gradients come back."""

from dataclasses import replace

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import sceneops
from correlation.cases import GENERAL_OPTIONS, TYPICAL, Case
from support.compare import assert_exact
from support.running import output_and_gradients

SHAPE = (1, 2, 3, 4)
TWICE_DIFFERENTIABLE = [
    Case("correlation", SHAPE, {"patch_size": (2, 3)}),
    Case("correlation", SHAPE, GENERAL_OPTIONS),
    Case("cost_volume", SHAPE, {"radius": 1, "step": 2, "normalize": False}),
    *(
        Case("cost_volume", SHAPE, {"radius": 1, "negative_slope": s})
        for s in (1.0, 0.1, 0.0, -0.5)
    ),
]


def leaf(shape, device):
    return torch.randn(shape, dtype=torch.float64).to(device).requires_grad_()


@pytest.mark.parametrize("case", TWICE_DIFFERENTIABLE, ids=str)
def test_first_and_second_derivatives(case, device):
    inputs = leaf(SHAPE, device), leaf(SHAPE, device)
    assert gradcheck(case, inputs)
    assert gradgradcheck(case, inputs)


@pytest.mark.parametrize("constant", [0, 1])
@pytest.mark.parametrize("case", TWICE_DIFFERENTIABLE[1::3], ids=str)
def test_second_derivative_with_one_input_constant(case, constant, device):
    inputs = leaf(SHAPE, device), leaf(SHAPE, device)
    inputs[constant].requires_grad_(False)
    assert gradgradcheck(case, inputs, fast_mode=True)


@pytest.mark.parametrize("threshold", [0.9999, 0.0])
def test_first_derivative_of_warp(threshold, device):
    inputs = leaf((1, 2, 4, 5), device), leaf((1, 2, 4, 5), device), 0.625, threshold
    assert gradcheck(sceneops.warp, inputs, nondet_tol=1e-12)


@pytest.mark.parametrize("index", [0, 1], ids=["input", "flow"])
def test_second_derivative_of_warp_raises(index, device):
    inputs = leaf(SHAPE, device), leaf(SHAPE, device)
    grads = torch.autograd.grad(sceneops.warp(*inputs).sum(), inputs, create_graph=True)
    with pytest.raises(RuntimeError, match="warp"):
        grads[index].sum().backward()


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_gradients_follow_the_memory_format_of_the_inputs(typical, layout, device):
    case = replace(typical, layouts=(layout, layout, "contiguous"))
    *inputs, grad = case.tensors(device)
    output, *grads = output_and_gradients(case, inputs, grad)
    assert [tensor.stride() for tensor in grads] == [tensor.stride() for tensor in inputs]
    assert output.stride() == (inputs[0] if case.operator == "warp" else grad).stride()


@pytest.mark.parametrize("mask", [[True, False], [False, True], [False, False]], ids=str)
def test_gradient_left_out_by_the_mask_is_empty(typical, mask, device):
    first, second, grad = tensors = typical.tensors(device)
    grads = typical.backward_operator(*typical.backward_arguments(first, second, grad), mask)
    for actual, expected, wanted in zip(grads, typical.expected(tensors)[1:], mask, strict=True):
        if wanted:
            typical.compare(actual, expected)
        else:
            assert actual.shape == (0,)


def test_changing_an_input_before_backward_is_noticed(typical, device):
    first, second, grad = typical.tensors(device)
    output = typical(first.requires_grad_(), second)
    second.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.backward(grad)


@pytest.mark.parametrize("case", [TYPICAL["correlation"], Case("cost_volume", SHAPE)], ids=str)
def test_output_may_be_activated_in_place(case, device):
    *inputs, grad = case.tensors(device)
    expected = output_and_gradients(lambda a, b: case(a, b).relu(), inputs, grad)
    actual = output_and_gradients(lambda a, b: case(a, b).relu_(), inputs, grad)
    assert_exact(torch.stack(actual[1:]), torch.stack(expected[1:]))


def test_second_derivative_keeps_its_dtype_inside_an_autocast_region(device):
    first, second = (torch.randn(1, 8, 5, 6, device=device, requires_grad=True) for _ in range(2))
    output = sceneops.cost_volume(first, second, radius=1)
    grad = torch.randn_like(output, requires_grad=True)
    (slope,) = torch.autograd.grad(output, first, grad, create_graph=True)
    change = torch.randn_like(slope)
    (expected,) = torch.autograd.grad(slope, grad, change, retain_graph=True)
    with torch.autocast(device, torch.bfloat16):
        (actual,) = torch.autograd.grad(slope, grad, change)
    assert torch.equal(actual, expected)
