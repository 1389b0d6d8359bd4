"""Autograd, autocast and the Meta device."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import sceneops
from roi_align.cases import Case
from support.compare import assert_exact
from support.tensors import HALF_DTYPES, dtype_name


@pytest.mark.parametrize(("ratio", "aligned"), [(0, True), (2, False)])
def test_first_and_second_derivatives(ratio, aligned, device):
    case = Case((2, 2, 3, 4), 3, (2, 3), ratio, aligned, dtype=torch.float64)
    input, rois, _ = case.tensors(device)

    def pool(maps):
        return sceneops.roi_align(maps, rois, *case.options)

    assert gradcheck(pool, input.requires_grad_())
    assert gradgradcheck(pool, input)


@pytest.mark.parametrize("input_needs_grad", [False, True])
def test_rois_get_no_gradient(input_needs_grad, device):
    input, rois, grad = Case().tensors(device)
    input.requires_grad_(input_needs_grad)
    sceneops.roi_align(input, rois.requires_grad_(), *Case().options).backward(grad)
    assert rois.grad is None
    assert (input.grad is not None) == input_needs_grad


def test_input_and_output_may_change_before_the_backward_pass(device):
    leaf, rois, grad = Case().tensors(device)
    input = leaf.requires_grad_().clone()
    output = sceneops.roi_align(input, rois, *Case().options)
    input.zero_()
    output.add_(1).backward(grad)
    assert_exact(leaf.grad, Case().run(leaf, rois, grad)[1])


@pytest.mark.parametrize("low", HALF_DTYPES, ids=dtype_name)
@pytest.mark.parametrize(
    ("input_dtype", "rois_dtype"),
    [
        (torch.float32, torch.float32),
        (torch.float32, torch.float16),
        (torch.float16, torch.bfloat16),
        (torch.bfloat16, torch.float32),
        (torch.float64, torch.float64),
    ],
    ids=dtype_name,
)
def test_autocast_keeps_the_input_dtype(input_dtype, rois_dtype, low, device):
    case = Case(dtype=input_dtype)
    input, rois, grad = case.tensors(device)
    with torch.autocast(device, low):
        case.check_on(input, rois.to(rois_dtype), grad)


def test_meta(route):
    input, _, grad = tensors = route.tensors("meta")
    assert [result.shape for result in route.run(*tensors)] == [grad.shape, input.shape]
