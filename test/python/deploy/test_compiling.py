"""What the compilers make of single files, for builds other than this one."""

import re
import shutil

import pytest

from deploy.commands import output_of
from support.checkout import CHECKOUT

TMA_LOAD = """
#include "ops/common/cuda/tma.cuh"
using namespace sceneops;
__global__ void copy(const __grid_constant__ CUtensorMap map) {
  __shared__ __align__(128) float box[32];
  __shared__ tma::Mbarrier barrier;
  tma::load_4d(box, map, {0, 0, 0, 0}, barrier);
}
"""


def test_a_tma_load_calls_no_driver_function_on_sm_120(tmp_path):
    nvcc = shutil.which("nvcc")
    if nvcc is None or "sm_120" not in output_of(nvcc, "--list-gpu-code"):
        pytest.skip("needs the nvcc of CUDA 12.8 or later")
    source, cubin = tmp_path / "copy.cu", tmp_path / "copy.cubin"
    source.write_text(TMA_LOAD)
    output_of(nvcc, "-std=c++20", f"-I{CHECKOUT}", "-arch=sm_120", "--cubin", source, "-o", cubin)
    assert re.findall(rb"__cuda_syscall\w+", cubin.read_bytes()) == []


def test_the_launch_planners_headers_compile_alone():
    """scripts/check-includes compiles all the others."""
    for name in ("plan.h", "tiling.h"):
        header = CHECKOUT / "ops/correlation/cuda" / name
        output_of("c++", "-std=c++20", "-fsyntax-only", f"-I{CHECKOUT}", "-xc++", header)
