"""What CMake decides and says, for sceneops itself and for a project that looks for it."""

import shutil
import venv
from pathlib import Path

import pytest
import torch

import sceneops
from deploy.commands import cmake, error_of, output_of
from support.checkout import CHECKOUT

RELEASE = str(torch.__version__).partition("+")[0]


def project(folder, body):
    """The command that configures a project with no compiler to detect."""
    head = "cmake_minimum_required(VERSION 3.25)\nproject(outside NONE)\n"
    (folder / "CMakeLists.txt").write_text(head + body)
    return cmake(), "-S", folder, "-B", folder / "build", f"-DCHECKOUT={CHECKOUT}"


def test_a_build_without_torch_says_what_to_do(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    command = project(tmp_path, 'include("${CHECKOUT}/cmake/Torch.cmake")')
    message = error_of(*command, f"-DPython_EXECUTABLE={tmp_path}/bare/bin/python", PYTHONPATH="")
    assert "cannot import torch" in message
    assert "pip install torch scikit-build-core" in message
    assert "pip install --no-build-isolation" in message


def make_nvcc(folder):
    nvcc = folder / "nvcc"
    nvcc.write_text("#!/bin/sh\nprintf 'compute_%s\\n' 75 80 86 87 90 120 100\n")
    nvcc.chmod(0o755)


@pytest.fixture
def choosing(tmp_path):
    """The command that prints CMake's architectures for a list, or for a toolkit's default."""
    make_nvcc(tmp_path)
    body = """
include("${CHECKOUT}/cmake/Architectures.cmake")
set(CMAKE_SYSTEM_PROCESSOR ${PROCESSOR})
if(DEFINED CUDA)
  sceneops_default_architectures(LIST ${CUDA})
endif()
sceneops_parse_architectures(chosen "${LIST}" "${CMAKE_SOURCE_DIR}/nvcc")
message(STATUS "<${chosen}>")
"""
    return project(tmp_path, body)


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("-DCUDA=13.0.88", "75-real;80-real;86-real;90;100-real;120-real"),
        ("-DCUDA=12.6.85", "75-real;80-real;86-real;90"),
        ("-DLIST=8.0", "80-real"),
        ("-DLIST=7.5;8.6, 9.0a 12.0+PTX", "75-real;86-real;90a-real;120"),
        ("-DLIST=compute_75", "75-virtual"),
    ],
)
def test_architectures(choosing, option, expected):
    assert f"<{expected}>" in output_of(*choosing, option, "-DPROCESSOR=x86_64")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("printf '12.0\\n8.6\\n8.6\\n'", "8.6 12.0+PTX"),
        ("printf '9.0\\n6.1\\n'", ""),
        ("echo 'driver 9.0 failed'; exit 9", ""),
    ],
)
def test_a_build_is_for_this_machines_gpus_if_nvcc_knows_them(tmp_path, answer, expected):
    make_nvcc(tmp_path)
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    body = """
include("${CHECKOUT}/cmake/Architectures.cmake")
set(ENV{PATH} "${CMAKE_SOURCE_DIR}")
sceneops_local_architectures(chosen "${CMAKE_SOURCE_DIR}/nvcc")
message(STATUS "<${chosen}>")
"""
    assert f"<{expected}>" in output_of(*project(tmp_path, body))


def test_the_default_on_arm_serves_jetson_orin(choosing):
    output = output_of(*choosing, "-DCUDA=12.6.68", "-DPROCESSOR=aarch64")
    assert "<75-real;80-real;86-real;87-real;90>" in output


@pytest.fixture
def with_cuda_12(tmp_path):
    """The command that decides on CUDA for a described toolkit, and prints the decision."""
    (tmp_path / "FindCUDAToolkit.cmake").write_text("""
set(CUDAToolkit_FOUND ON)
set(CUDAToolkit_VERSION_MAJOR 12)
set(CUDAToolkit_NVCC_EXECUTABLE "${CMAKE_SOURCE_DIR}/nvcc")
""")
    body = """
set(CMAKE_MODULE_PATH "${CMAKE_SOURCE_DIR}")
set(TORCH_CUDA_VERSION 12.6)
add_library(sceneops_torch_cuda INTERFACE)
macro(enable_language)
endmacro()
include("${CHECKOUT}/cmake/Cuda.cmake")
message(STATUS "<${SCENEOPS_BUILD_SUMMARY}>")
"""
    make_nvcc(tmp_path)
    return *project(tmp_path, body), "-DTORCH_CUDA_ARCH_LIST=8.0"


@pytest.mark.parametrize("version", ["12.0.140", "12.4.131"])
def test_a_toolkit_that_is_too_old_is_refused_by_name(with_cuda_12, version):
    command = *with_cuda_12, f"-DCUDAToolkit_VERSION={version}"
    reason = f"the toolkit is CUDA {version}, but sceneops needs 12.5 or later"
    assert f"<for the CPU only ({reason})>" in output_of(*command)
    assert reason in error_of(*command, "-DSCENEOPS_CUDA=ON")


def test_the_oldest_toolkit_that_serves(with_cuda_12):
    output = output_of(*with_cuda_12, "-DCUDAToolkit_VERSION=12.5.40")
    assert "<with CUDA 12.5.40 for 8.0>" in output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("8.0 Hopper", "expected entries like 8.0, 9.0+PTX or compute_75, got 'Hopper'"),
        ("6.1", "cannot compile for 6.1, only for 7.5 8.0 8.6 8.7 9.0 10.0 12.0"),
        (",", "names no architecture"),
    ],
)
def test_a_bad_architecture_list(choosing, text, message):
    assert message in error_of(*choosing, f"-DLIST={text}")


def make_torch(root, version, libraries=("libtorch_cpu.so", "libtorch_cuda.so")):
    """The files by which the package knows a torch."""
    header = root / "include/torch/headeronly/version.h"
    header.parent.mkdir(parents=True)
    parts = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=False)
    header.write_text("".join(f"#define TORCH_VERSION_{name} {part}\n" for name, part in parts))
    (root / "lib").mkdir()
    for name in libraries:
        (root / "lib" / name).touch()
    return root


@pytest.fixture
def finding(tmp_path):
    """The command that finds a copy of the package in `site`, and prints which torch it links."""
    package = tmp_path / "site/sceneops"
    shutil.copytree(Path(sceneops.cmake_prefix_path, "lib/cmake"), package / "lib/cmake")
    (package / "__init__.py").touch()
    body = """
find_package(sceneops 0.1 REQUIRED)  # A project that was written for an earlier release.
find_package(sceneops REQUIRED)
get_target_property(libraries sceneops::torch INTERFACE_LINK_LIBRARIES)
message(STATUS "<${libraries}>")
"""
    return *project(tmp_path, body), f"-DCMAKE_PREFIX_PATH={package}"


def test_the_order_in_which_the_package_looks_for_torch(finding, tmp_path):
    assert f"<{Path(torch.__file__).parent}/lib/libtorch_cpu.so" in output_of(*finding)
    beside = make_torch(tmp_path / "site/torch", RELEASE)
    assert f"<{beside}/lib/libtorch_cpu.so" in output_of(*finding)
    for variable in ("TORCH_INSTALL_PREFIX", "SCENEOPS_TORCH_ROOT"):
        root = make_torch(tmp_path / variable, RELEASE)
        assert f"<{root}/lib/libtorch_cpu.so" in output_of(*finding, f"-D{variable}={root}")


def test_the_package_refuses_another_torch(finding, tmp_path):
    root = make_torch(tmp_path / "site/torch", "2.9.1")
    message = error_of(*finding)
    assert f"built for torch {torch.__version__}, but {root} holds torch 2.9.1" in message
    assert "Set SCENEOPS_TORCH_ROOT" in message


def test_the_package_refuses_a_folder_without_torch(finding, tmp_path):
    message = error_of(*finding, f"-DSCENEOPS_TORCH_ROOT={tmp_path}")
    assert f"there is no torch in {tmp_path}" in message


def test_only_a_cuda_build_needs_a_torch_with_cuda(finding, tmp_path):
    root = make_torch(tmp_path / "site/torch", RELEASE, ["libtorch_cpu.so"])
    if sceneops.built_with_cuda():
        assert f"the torch in {root} has no CUDA support" in error_of(*finding)
    else:
        assert f"<{root}/lib/libtorch_cpu.so" in output_of(*finding)
