"""Saves any model in one of the two formats, whole or not at all."""

import io
import os
import shutil
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sceneops import _torchscript
from sceneops._files import write_whole

from .signature import METADATA_KEY, describe_inputs

_COMPILER_OPTIONS = {
    # Otherwise the package keeps the number of threads that it was compiled with.
    "cpp.dynamic_threads": True,
    # Timing several variants of each elementwise kernel is most of a compilation for CUDA.
    "triton.autotune_pointwise": False,
}


def save_torchscript(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Scripts `model`, unless it is TorchScript already, and writes it to `path`."""
    content = io.BytesIO()
    with _torchscript.without_deprecation_warnings():
        _torchscript.save(_torchscript.script(model), content)
    write_whole(path, content.getvalue())


def save_package(
    program: torch.export.ExportedProgram,
    path: str | os.PathLike[str],
    options: Mapping[str, Any] | None = None,
) -> None:
    """Compiles `program` with AOTInductor, for the device that it is on, and writes it to `path`.

    The package records its inputs' names, dtypes and shapes, which `sceneops-run` checks.
    `options` are Inductor's, as for `torch.compile`.
    """
    from torch._inductor import aoti_compile_and_package  # Late, because it takes seconds.

    settings = {**_COMPILER_OPTIONS, **(options or {})}
    settings["aot_inductor.metadata"] = {
        **settings.get("aot_inductor.metadata", {}),
        METADATA_KEY: describe_inputs(program),
    }
    values = (node.meta.get("val") for node in program.graph.nodes)
    find_compilers(any(isinstance(value, Tensor) and value.is_cuda for value in values))
    content = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        # Torch warns of its own use of this class.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        aoti_compile_and_package(program, package_path=content, inductor_configs=settings)
    write_whole(path, content.getvalue())


def find_compilers(for_cuda: bool) -> None:
    """Says what is missing in one line, where Inductor would fail late and at length."""
    compiler = os.environ.get("CXX", "g++")
    if shutil.which(compiler) is None:
        raise ValueError(f"a .pt2 package needs a C++ compiler, but {compiler} was not found")
    if for_cuda:
        from torch.utils.cpp_extension import CUDA_HOME

        if CUDA_HOME is None:
            raise ValueError("a .pt2 package for CUDA needs the CUDA toolkit: set CUDA_HOME")
        # Only with this does Inductor find the toolkit's stub of the driver, which it links to.
        os.environ.setdefault("CUDA_HOME", CUDA_HOME)
