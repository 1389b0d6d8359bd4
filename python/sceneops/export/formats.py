"""Saves any model as TorchScript or as an AOTInductor package, replacing the file atomically."""

import io
import os
import shutil
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from sceneops import _torchscript
from sceneops._files import write_whole

from .signature import METADATA_KEY, Input, describe_inputs, find_inputs

_COMPILER_OPTIONS = {
    # Otherwise the package keeps the number of threads that it was compiled with.
    "cpp.dynamic_threads": True,
    # Timing several variants of each elementwise kernel is most of a compilation for CUDA.
    "triton.autotune_pointwise": False,
}


def save_torchscript(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Scripts `model`, unless it is TorchScript already, and writes it to `path`.

    A failure leaves any earlier file at `path` as it was.
    """
    content = io.BytesIO()
    with _torchscript.without_deprecation_warnings():
        _torchscript.save(_torchscript.script(model), content)
    write_whole(path, content.getvalue())


def save_package(
    program: torch.export.ExportedProgram,
    path: str | os.PathLike[str],
    options: Mapping[str, Any] | None = None,
) -> None:
    """Compiles an exported program with AOTInductor, and writes it as a .pt2 package.

    Under any loader, the package accepts inputs of any strides. It raises if an input has the wrong
    shape, dtype or device, or if an operator fails. Compiling needs a C++ compiler, and for CUDA
    the toolkit, and can take minutes.

    Args:
        program: The result of `torch.export.export`, on the device where the package is to run.
        path: The file to write. A failure leaves any earlier file there as it was.
        options: Inductor's options, as for `torch.compile`.

    Raises:
        ValueError: A compiler is missing, or the program was exported with one example tensor for
            two inputs, which makes it ignore one of them.
    """
    # Imported late, because these imports take seconds.
    from torch._inductor import aoti_compile_and_package

    from .guard import guarding

    inputs = find_inputs(program)
    _require_distinct_examples(program, inputs)
    settings = {**_COMPILER_OPTIONS, **(options or {})}
    settings["aot_inductor.metadata"] = {
        **settings.get("aot_inductor.metadata", {}),
        METADATA_KEY: describe_inputs(inputs),
    }
    values = (node.meta.get("val") for node in program.graph.nodes)
    find_compilers(any(isinstance(value, Tensor) and value.is_cuda for value in values))
    content = io.BytesIO()
    tries_small_sizes = settings.get("aot_inductor.check_lowerbound", True)
    with torch.no_grad(), warnings.catch_warnings():
        # Torch warns of its own use of this class.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        with guarding(program, inputs, tries_small_sizes):
            aoti_compile_and_package(program, package_path=content, inductor_configs=settings)
    write_whole(path, content.getvalue())


def _require_distinct_examples(program: torch.export.ExportedProgram, inputs: list[Input]) -> None:
    """Refuses one example for two inputs: torch.export would read the last of them for both."""
    examples = [x for x in tree_leaves(program.example_inputs) if isinstance(x, Tensor)]
    readers = {id(example): x for example, x in zip(examples, inputs, strict=False) if x.node.users}
    for example, x in zip(examples, inputs, strict=False):
        if not x.node.users and (reader := readers.get(id(example))):
            raise ValueError(
                f"'{x.name}' and '{reader.name}' were exported with one example tensor, so the "
                f"program ignores '{x.name}'; export it with a tensor for each"
            )


def find_compilers(for_cuda: bool) -> None:
    """Raises `ValueError` if there is no C++ compiler or, with `for_cuda`, no CUDA toolkit.

    Inductor would fail much later, with a long message. This also sets `CUDA_HOME` for it.
    """
    compiler = os.environ.get("CXX", "g++")
    if shutil.which(compiler) is None:
        raise ValueError(f"a .pt2 package needs a C++ compiler, but {compiler} was not found")
    if for_cuda:
        from torch.utils.cpp_extension import CUDA_HOME

        if CUDA_HOME is None:
            raise ValueError("a .pt2 package for CUDA needs the CUDA toolkit: set CUDA_HOME")
        # Only with this does Inductor find the toolkit's stub of the driver, which it links to.
        os.environ.setdefault("CUDA_HOME", CUDA_HOME)
