"""The shared library as other programs meet it: its schemas, loaded alone, on other processors."""

import inspect

import pytest
import torch

import sceneops
from support.running import run_python

# Saved models name these arguments and leave the defaults out: a change here breaks their files.
SCHEMAS = {
    "correlation": "(Tensor input1, Tensor input2, int[2] kernel_size=1, int[2] patch_size=1, "
    "int[2] stride=1, int[2] padding=0, int[2] dilation=1, int[2] dilation_patch=1) -> Tensor",
    "cost_volume": "(Tensor input1, Tensor input2, int radius=4, int step=1, bool normalize=True, "
    "float negative_slope=1.0) -> Tensor",
    "warp": "(Tensor input, Tensor flow, float flow_scale=1.0, float mask_threshold=0.9999) "
    "-> Tensor",
    "_correlation_backward": "(Tensor grad, Tensor input1, Tensor input2, int[2] kernel_size, "
    "int[2] patch_size, int[2] stride, int[2] padding, int[2] dilation, int[2] dilation_patch, "
    "bool[2] output_mask) -> (Tensor, Tensor)",
    "_cost_volume_backward": "(Tensor grad, Tensor input1, Tensor input2, Tensor? output, "
    "int radius, int step, bool normalize, float negative_slope, bool[2] output_mask) "
    "-> (Tensor, Tensor)",
    "_warp_backward": "(Tensor grad, Tensor input, Tensor flow, float flow_scale, "
    "float mask_threshold, bool[2] output_mask) -> (Tensor, Tensor)",
}

LOAD_ALONE = """
import sys
import torch

_, library, device = sys.argv
torch.ops.load_library(library)
ops = torch.ops.sceneops
# Torch aborts if its backward thread still frees tensors while the interpreter exits.
torch.autograd.set_multithreading_enabled(False)
x = torch.ones(1, 2, 3, 5, device=device, requires_grad=True)
outputs = ops.correlation(x, x, 1, 3), ops.cost_volume(x, x, 1), ops.warp(x, 0 * x)
print([torch.autograd.grad(output.sum(), x)[0].sum().item() for output in outputs])
assert "sceneops" not in sys.modules
"""

SWEEP_KERNELS = """
import torch
from correlation import sweeps

torch.manual_seed(0)
for sweep in (sweeps.patches, sweeps.all_options, sweeps.cost_volumes, sweeps.warps):
    for case in list(sweep())[::3]:
        try:
            case.check("cpu")
        except AssertionError as error:
            raise AssertionError(case) from error
print(torch.backends.cpu.get_cpu_capability())
"""

VECTOR_WIDTHS = ["DEFAULT", "AVX2", "AVX512"]


@pytest.mark.parametrize("name", SCHEMAS)
def test_schema(name):
    expected = torch._C.parse_schema(f"sceneops::{name}{SCHEMAS[name]}")
    assert str(getattr(torch.ops.sceneops, name).default._schema) == str(expected)


@pytest.mark.parametrize("name", ["correlation", "cost_volume", "warp"])
def test_python_function_has_the_names_and_defaults_of_the_schema(name):
    parameters = inspect.signature(getattr(sceneops, name)).parameters
    arguments = getattr(torch.ops.sceneops, name).default._schema.arguments
    assert list(parameters) == [argument.name for argument in arguments]
    for argument in arguments[2:]:
        default = parameters[argument.name].default
        assert argument.default_value in (default, [default, default])


def test_library_alone_gives_gradients(device):
    assert run_python(LOAD_ALONE, sceneops.library_path(), device) == "[364.0, 182.0, 30.0]"


@pytest.mark.parametrize("width", VECTOR_WIDTHS)
def test_cpu_vector_width(width):
    widest = torch.backends.cpu.get_cpu_capability()
    if widest not in VECTOR_WIDTHS[VECTOR_WIDTHS.index(width) :]:
        pytest.skip(f"this processor runs {widest}")
    assert run_python(SWEEP_KERNELS, ATEN_CPU_CAPABILITY=width.lower()) == width


def test_another_torch_version_is_named_with_the_remedy(monkeypatch):
    built_for = torch.__version__
    monkeypatch.setattr(torch, "__version__", "1.2.3")
    with pytest.raises(ImportError, match=r"torch 1\.2\.3 is installed.*scripts/build") as error:
        sceneops._library._check_build()
    assert built_for in str(error.value)
