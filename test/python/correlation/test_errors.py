"""Bad input is refused, on every device, by a message that names the operator and the argument."""

import math
import re

import pytest
import torch

import sceneops
from correlation.cases import TYPICAL

SHAPE = (2, 3, 6, 8)
FLOW_SHAPE = (2, 2, 6, 8)
INPUT_NAMES = {
    "correlation": ("input1", "input2"),
    "cost_volume": ("input1", "input2"),
    "warp": ("input", "flow"),
}
POSITIVE_OPTIONS = ["kernel_size", "patch_size", "stride", "dilation", "dilation_patch"]


@pytest.fixture(params=["cpu", "meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def ones(request):
    return lambda *shape, dtype=None: torch.ones(shape or SHAPE, dtype=dtype, device=request.param)


def refused(error, operator, argument):
    return pytest.raises(error, match=rf"sceneops::{operator}: .*\b{argument}\b")


def good_inputs(operator, ones, dtype=None):
    return ones(dtype=dtype), ones(*(FLOW_SHAPE if operator == "warp" else SHAPE), dtype=dtype)


@pytest.mark.parametrize("operator", INPUT_NAMES)
class TestInputs:
    @pytest.mark.parametrize("index", [0, None], ids=["three", "five"])
    def test_rank(self, operator, index, ones):
        first, second = good_inputs(operator, ones)
        with refused(ValueError, operator, INPUT_NAMES[operator][0]):
            getattr(sceneops, operator)(first[index], second[index])

    @pytest.mark.parametrize("axis", range(4))
    def test_unequal_shapes(self, operator, axis, ones):
        first, second = good_inputs(operator, ones)
        with refused(ValueError, operator, INPUT_NAMES[operator][1]):
            getattr(sceneops, operator)(first, torch.cat([second, second], axis))

    @pytest.mark.parametrize("dtype", [torch.float64, torch.float16], ids=str)
    def test_unequal_dtypes(self, operator, dtype, ones):
        first, second = good_inputs(operator, ones)
        with refused(TypeError, operator, INPUT_NAMES[operator][1]):
            getattr(sceneops, operator)(first, second.to(dtype))

    @pytest.mark.parametrize("dtype", [torch.int32, torch.bool, torch.complex64], ids=str)
    def test_unsupported_dtype(self, operator, dtype, ones):
        with refused(TypeError, operator, INPUT_NAMES[operator][0]):
            getattr(sceneops, operator)(*good_inputs(operator, ones, dtype))

    @pytest.mark.parametrize("moved", [0, 1])
    @pytest.mark.parametrize("other", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
    def test_unequal_devices(self, operator, other, moved):
        inputs = TYPICAL[operator].tensors("cpu")[:2]
        inputs[moved] = inputs[moved].to(other)
        with refused(ValueError, operator, INPUT_NAMES[operator][1]):
            getattr(sceneops, operator)(*inputs)


def test_message_says_what_was_expected_and_what_came(ones):
    message = "sceneops::correlation: stride must be positive, but got [0, 0]"
    with pytest.raises(ValueError, match=re.escape(message)):
        sceneops.correlation(ones(), ones(), stride=0)


@pytest.mark.parametrize("value", [0, (1, 0), (-1, 1)], ids=str)
@pytest.mark.parametrize("option", POSITIVE_OPTIONS)
def test_option_that_is_not_positive(option, value, ones):
    with refused(ValueError, "correlation", option):
        sceneops.correlation(ones(), ones(), **{option: value})


@pytest.mark.parametrize("value", [[], (1, 1, 1)], ids=str)
@pytest.mark.parametrize("option", [*POSITIVE_OPTIONS, "padding"])
def test_option_of_another_length(option, value, ones):
    with refused(ValueError, "correlation", option):
        sceneops.correlation(ones(), ones(), **{option: value})


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": (7, 1)},
        {"kernel_size": (1, 9), "stride": 4},
        {"kernel_size": 3, "dilation": 4, "padding": 1},
        {"padding": -3},
    ],
    ids=str,
)
def test_window_larger_than_the_padded_image(options, ones):
    with refused(ValueError, "correlation", "(kernel_size|padding)"):
        sceneops.correlation(ones(), ones(), **options)


@pytest.mark.parametrize("option", ["kernel_size", "patch_size", "padding"])
def test_option_that_would_overflow_the_sizes(option, ones):
    with refused(ValueError, "correlation", option):
        sceneops.correlation(ones(), ones(), **{option: 2**63 - 1})


@pytest.mark.parametrize(("option", "value"), [("radius", -1), ("radius", 2**62), ("step", 0)])
def test_cost_volume_option_out_of_range(option, value, ones):
    with refused(ValueError, "cost_volume", option):
        sceneops.cost_volume(ones(), ones(), **{option: value})


@pytest.mark.parametrize(
    ("operator", "option"),
    [("cost_volume", "negative_slope"), ("warp", "flow_scale"), ("warp", "mask_threshold")],
)
def test_option_that_is_not_a_number(operator, option, ones):
    with refused(ValueError, operator, option):
        getattr(sceneops, operator)(*good_inputs(operator, ones), **{option: math.nan})


def test_flow_of_the_other_half_type(ones):
    with refused(TypeError, "warp", "flow"):
        sceneops.warp(ones(dtype=torch.float16), ones(*FLOW_SHAPE, dtype=torch.bfloat16))


def call_backward(operator, grad, first, second, output=None, negative_slope=1.0):
    options = {
        "correlation": (1, 3, 1, 0, 1, 1),
        "cost_volume": (output, 1, 1, True, negative_slope),
        "warp": (1.0, 0.9999),
    }
    backward = getattr(torch.ops.sceneops, f"_{operator}_backward")
    return backward(grad, first, second, *options[operator], [True, True])


@pytest.mark.parametrize(
    ("operator", "grad_shape"),
    [("correlation", (2, 3, 3, 6, 8)), ("cost_volume", (2, 9, 6, 8)), ("warp", SHAPE)],
    ids=list(INPUT_NAMES),
)
class TestBackwardOperators:
    def test_gradient_of_another_shape(self, operator, grad_shape, ones):
        with refused(ValueError, f"_{operator}_backward", "grad"):
            call_backward(operator, ones(*grad_shape)[..., 1:], *good_inputs(operator, ones))

    def test_gradient_of_another_rank(self, operator, grad_shape, ones):
        with refused(ValueError, f"_{operator}_backward", "grad"):
            call_backward(operator, ones(*grad_shape).flatten(1, 2), *good_inputs(operator, ones))

    def test_gradient_of_another_dtype(self, operator, grad_shape, ones):
        with refused(TypeError, f"_{operator}_backward", "grad"):
            call_backward(operator, ones(*grad_shape).double(), *good_inputs(operator, ones))

    def test_gradient_on_another_device(self, operator, grad_shape, ones):
        inputs = good_inputs(operator, ones)
        grad = torch.ones(grad_shape, device="meta" if inputs[0].is_cpu else "cpu")
        with refused(ValueError, f"_{operator}_backward", "grad"):
            call_backward(operator, grad, *inputs)

    def test_inputs_of_unequal_shapes(self, operator, grad_shape, ones):
        first, second = good_inputs(operator, ones)
        with refused(ValueError, f"_{operator}_backward", INPUT_NAMES[operator][1]):
            call_backward(operator, ones(*grad_shape), first, second[..., 1:])


def test_leaky_backward_needs_the_whole_output(ones):
    grad = ones(2, 9, 6, 8)
    for output in (None, grad[:1]):
        with refused(ValueError, "_cost_volume_backward", "output"):
            call_backward("cost_volume", grad, ones(), ones(), output, negative_slope=0.1)
