"""The operator that CONTRIBUTING.md adds compiles and works."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import torch

from deploy.commands import output_of
from support.checkout import CHECKOUT

TORCH = Path(torch.__file__).parent
PAGE = (CHECKOUT / "CONTRIBUTING.md").read_text()
PUBLIC, INTERFACE, CPU, CUDA, HOST, SCHEMA = re.findall(r"^```cpp\n(.*?)^```", PAGE, re.S | re.M)
KERNELS_H = f'#include "ops/nms/kernels.h"\nnamespace sceneops::nms_ops {{\n{INTERFACE}}}\n'

# A library of this operator alone, since building the real one again would take minutes.
LIBRARY = f"""
#include "ops/nms/nms.h"
namespace sceneops {{\n{PUBLIC}}}
{KERNELS_H}{CPU}{HOST}
#include "ops/common/torch/runtime.cpp"
#include "ops/common/torch/tensors.cpp"
#include "registration/define.h"
namespace sceneops {{ TORCH_LIBRARY_FRAGMENT(sceneops, m) {{\n{SCHEMA}}} }}
"""

USE = """
import sys, torch
torch.ops.load_library(sys.argv[1])
area = torch.ops.sceneops.box_area.default
boxes = torch.tensor([[0.0, 1, 2, 4], [1, 1, 5, 3]])
assert area(boxes).tolist() == area(boxes.half()).tolist() == [6, 8]
assert area(boxes.to("meta")).shape == (2,)
with torch.autocast("cpu"):
    assert area(boxes.bfloat16()).dtype == torch.float32
torch.autograd.gradcheck(area, boxes.double().requires_grad_())
torch.autograd.gradgradcheck(area, boxes.double().requires_grad_())
"""


@pytest.mark.long
def test_the_operator_runs(tmp_path):
    source, library = tmp_path / "area.cpp", tmp_path / "area.so"
    source.write_text(LIBRARY)
    output_of(
        *("c++", "-std=c++20", "-shared", "-fPIC", "-fopenmp", "-Wall", "-Wextra", "-Werror"),
        *(f"-I{CHECKOUT}", f"-isystem{TORCH}/include"),
        f"-isystem{TORCH}/include/torch/csrc/api/include",
        *(source, "-o", library, f"-L{TORCH}/lib", "-ltorch_cpu", "-lc10"),
    )
    output_of(sys.executable, "-c", USE, library)


def test_its_cuda_kernel_compiles(tmp_path):
    nvcc = shutil.which("nvcc")
    if nvcc is None:
        pytest.skip("needs nvcc")
    source = tmp_path / "area.cu"
    source.write_text(KERNELS_H + CUDA)
    output_of(nvcc, "-std=c++20", f"-I{CHECKOUT}", "--ptx", source, "-o", tmp_path / "area.ptx")
