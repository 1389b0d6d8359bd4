"""Layouts, derivatives, autocast, inference mode and narrower processors."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import sceneops
from support.compare import assert_identical
from support.running import (
    check_at_narrower_width,
    deterministic_algorithms,
    narrower_widths,
    run_python,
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


@pytest.mark.parametrize("n", [0, 60])
def test_deterministic_mode_changes_nothing(call, n, device):
    # It also fills fresh tensors with NaN, which shows an element that no kernel wrote.
    tensors = call.tensors(device, n)
    expected = results_and_gradient(call.module, *tensors)
    with deterministic_algorithms():
        assert_identical(results_and_gradient(call.module, *tensors), expected)


def test_inference_mode(call, device):
    tensors = call.tensors(device)
    with torch.inference_mode():
        results = call.module(*(tensor.clone() for tensor in tensors))
    assert_identical(results, call.module(*tensors))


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


SWEEP_CPU = """
import torch
from voxel import samples, test_scatter, test_voxelize

for dtype in (torch.float32, torch.float64):
    test_voxelize.test_points_on_both_sides_of_every_border(dtype, "cpu")
    for channels in (1, 3, 4, 13, 64):
        for reduce in samples.REDUCTIONS:
            test_scatter.test_reduction_and_its_gradient(reduce, dtype, channels, "cpu")
"""


@narrower_widths
def test_narrower_cpu_vectors(width):
    check_at_narrower_width(width, SWEEP_CPU)


LOAD_ALONE = """
import sys
import torch

torch.ops.load_library(sys.argv[1])
points = torch.tensor([[0.5, 0, 0], [7, 0, 0], [0.1, 0, 0]], requires_grad=True)
voxels, _, _, rows = torch.ops.sceneops.voxelize(points, [1, 1, 1], [0, 0, 0, 2, 2, 2], 1, 9)
sums = torch.ops.sceneops.dynamic_scatter(points, rows[:, None], "sum")[0]
(voxels.sum() + sums.sum()).backward()
print(points.grad[:, 0].tolist())
assert "sceneops" not in sys.modules
"""


def test_library_alone_gives_gradients():
    assert run_python(LOAD_ALONE, sceneops.library_path()) == "[2.0, 0.0, 1.0]"
