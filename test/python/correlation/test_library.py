"""The shared library as other programs meet it: loaded alone, and on other processors."""

import pytest
import torch

import sceneops
from support.running import check_at_narrower_width, narrower_widths, run_python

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
"""


def test_library_alone_gives_gradients(device):
    assert run_python(LOAD_ALONE, sceneops.library_path(), device) == "[364.0, 182.0, 30.0]"


@narrower_widths
def test_narrower_cpu_vectors(width):
    check_at_narrower_width(width, SWEEP_KERNELS)


def test_another_torch_version_is_named_with_the_remedy(monkeypatch):
    built_for = torch.__version__
    monkeypatch.setattr(torch, "__version__", "1.2.3")
    with pytest.raises(ImportError, match=r"torch 1\.2\.3 is installed.*scripts/build") as error:
        sceneops._library._check_build()
    assert built_for in str(error.value)
