"""Writes a model as it is, as TorchScript or as an AOTInductor package, with no check."""

import errno
import io
import os
import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from sceneops import jit
from sceneops._files import write_whole

from .record import METADATA_KEY, Size, describe_tensor, encode_record
from .signature import Input, describe_program, find_inputs, uses_cuda
from .torchscript import serialize
from .traits import image_traits

SUFFIXES = (".pt", ".pt2")

_COMPILER_OPTIONS = {
    # Otherwise the package keeps the number of threads that it was compiled with.
    "cpp.dynamic_threads": True,
    # Timing several variants of each elementwise kernel is most of a compilation for CUDA.
    "triton.autotune_pointwise": False,
    # It takes a buffer of one element for a constant, even if the model writes to it.
    "joint_graph_constant_folding": False,
}


def save_torchscript(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Scripts `model`, unless it is TorchScript already, and writes it to `path`.

    Unlike `save_model`, it neither optimises nor checks. A failure leaves any earlier file at
    `path` as it was.
    """
    with jit.without_deprecation_warnings():
        content = serialize(jit.script(model), _describe_model(model))
    write_whole(path, content)


def _describe_model(model: nn.Module) -> str | None:
    """The record of what a model says of itself, if anything."""
    inputs = []
    for name, channels in getattr(model, "_image_inputs", {}).items():
        shape: list[Size] = ["?", 3, "?", "?"]
        traits = image_traits(channels)
        entry = describe_tensor(name, torch.float32, shape, traits)
        for dtype in (torch.float16, torch.bfloat16, torch.float64):
            entry["forms"].append(describe_tensor(name, dtype, shape, traits)["forms"][0])
        inputs.append(entry)
    return encode_record(inputs=inputs) if inputs else None


def save_package(
    program: torch.export.ExportedProgram,
    path: str | os.PathLike[str],
    options: Mapping[str, Any] | None = None,
) -> None:
    """Compiles an exported program with AOTInductor, and writes it as a .pt2 package.

    Under any loader, the package accepts inputs of any strides. It raises if an input has the wrong
    shape, dtype or device, or if an operator fails. Compiling needs a C++ compiler, and for CUDA
    the toolkit, and can take minutes. Unlike `save_model`, it neither optimises nor checks.

    Args:
        program: The result of `torch.export.export`, on the device where the package is to run.
        path: The file to write. A failure leaves any earlier file there as it was.
        options: Inductor's options, as for `torch.compile`.

    Raises:
        ValueError: A compiler is missing, or the program was exported with one example tensor for
            two inputs, which makes it ignore one of them.
    """
    inputs = find_inputs(program)
    _require_distinct_examples(program, inputs)
    write_whole(path, compile_package(program, inputs, options))


def compile_package(
    program: torch.export.ExportedProgram,
    inputs: list[Input],
    options: Mapping[str, Any] | None,
    begin: Callable[[str], None] = lambda _: None,
    output_names: Sequence[str] | None = None,
    facts: Mapping[str, object] | None = None,
) -> bytes:
    """Returns the content of a package, with its guard and its record.

    `begin` is called with the name of each stage. The other two arguments are for the record.
    """
    # Imported late, because these imports take seconds.
    from torch._inductor import aoti_compile_and_package, config, exc

    from .guard import guarding

    def add_record(has_state: bool) -> None:
        record = describe_program(program, inputs, output_names, facts or {}, has_state)
        config.aot_inductor.metadata[METADATA_KEY] = record
        begin("compiling C++")

    find_compilers(uses_cuda(program))
    settings = {**_COMPILER_OPTIONS, **(options or {})}
    settings["aot_inductor.metadata"] = dict(settings.get("aot_inductor.metadata", {}))
    content = io.BytesIO()
    tries_small_sizes = settings.get("aot_inductor.check_lowerbound", True)
    begin("generating kernels")
    with torch.no_grad(), warnings.catch_warnings():
        # Torch warns of its own use of this class.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        # On first meeting a custom operator, Inductor prints its arguments for a log, with all that
        # they come from. Skip connections make that take exponential time.
        briefly = mock.patch.object(exc.OperatorIssue, "operator_str", lambda call, *_: str(call))
        with guarding(program, inputs, tries_small_sizes, add_record), briefly, _safe_tiling():
            aoti_compile_and_package(program, package_path=content, inductor_configs=settings)
    return content.getvalue()


def _safe_tiling() -> AbstractContextManager[Any]:
    """Keeps Inductor from a CPU loop that writes past its result.

    With an axis between the vectorised one and a reduction, its last store is a whole vector.
    """
    from torch._inductor.codegen.cpp import TilingSelect

    select = TilingSelect.select_tiling

    def select_safely(self: Any, functions: Any, sizes: Any, *others: Any) -> Any:
        factors, axes = select(self, functions, sizes, *others)
        kept, reduced = max(sizes, key=lambda pair: len(pair[1]))
        return ([], []) if axes and reduced and axes[0] + 1 < len(kept) else (factors, axes)

    return mock.patch.object(TilingSelect, "select_tiling", select_safely)


def check_target(path: str | os.PathLike[str]) -> None:
    """Finds the common mistakes in a file's name, before minutes of compilation."""
    if Path(path).suffix not in SUFFIXES:
        raise ValueError(f"{path}: expected a name that ends in .pt or .pt2")
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if not os.path.isdir(os.path.dirname(path) or os.curdir):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))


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
