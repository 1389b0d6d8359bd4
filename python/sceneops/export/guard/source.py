"""Puts the guard into the C++ that Inductor wrote for a package."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import sympy
import torch
from torch.utils._sympy.printers import CppPrinter, PythonPrinter

from ..signature import Input
from .sizes import Sizes, expression

_ENTRY_POINTS = ("AOTInductorModelContainerRun", "AOTInductorModelContainerRunSingleThreaded")
_LONGEST_CONDITION = 200  # Resizing leads to some that run over pages.

_BEGIN_RUN = """
try {
#ifdef USE_CUDA
AOTICudaStreamGuard guard_stream(stream, this->device_idx_);
#endif
auto guarded_inputs = sceneops_guard::admit(input_handles, this->device_idx_);
"""
_END_RUN = """
guarded_inputs.write_back();
} catch (const std::exception& error) {
    sceneops_guard::hold_failure(error);
}
}
"""


def add_guard(source: str, inputs: list[Input], sizes: Sizes, is_written: list[bool]) -> str:
    """Returns Inductor's C++ `source` with input checks and error handling added.

    `is_written` says for each input whether the program mutates it. Raises `ValueError` if the
    source does not have the expected form.
    """
    # The guard replaces torch's own check, which is off unless the environment asks for it.
    source = _replace(
        source, r"__check_inputs_outputs\(input_handles, output_handles\);", _BEGIN_RUN
    )
    source = _replace(source, r"\} // AOTInductorModel\w*::run_impl$", _END_RUN)
    for name in _ENTRY_POINTS:
        source = _replace(
            source, rf"AOTIRuntimeError {name}\(", f"static AOTIRuntimeError unguarded_{name}("
        )
    source = source.replace(
        "aoti_torch_proxy_executor_call_function(", "sceneops_guard::call_operator("
    )
    admit = "\n".join(_admit(inputs, sizes, is_written))
    return "\n".join(
        [_read("failures.h"), _read("inputs.h"), admit, source, _read("entry_points.h")]
    )


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def _replace(source: str, pattern: str, text: str) -> str:
    changed, count = re.subn(pattern, text, source, flags=re.MULTILINE)
    if count != 1:
        raise ValueError(
            f"cannot guard the code that torch {torch.__version__} writes with these options: "
            f"it has '{pattern}' {count} times"
        )
    return changed


def _admit(inputs: list[Input], sizes: Sizes, is_written: list[bool]) -> Iterator[str]:
    """The lines of the function that checks and lays out this package's inputs."""
    cpp = CppPrinter().doprint
    yield "#include <c10/util/generic_math.h>"
    yield "#include <cmath>"
    yield "namespace sceneops_guard {"
    yield "static Inputs admit(AtenTensorHandle* handles, int32_t device_index) {"
    yield "static const std::vector<Parameter> parameters = {"
    yield from map(_parameter, inputs, is_written)
    yield "};"
    yield "Inputs inputs(parameters, handles, device_index);"
    for symbol, (index, axis) in sizes.axes.items():
        yield f"const int64_t {symbol} = inputs.size({index}, {axis});"
    for symbol, value in sizes.variables.items():
        yield f"const int64_t {symbol} = {cpp(value)};"
    for condition in sizes.conditions:
        text, involved = _explain(condition, inputs, sizes)
        yield f"inputs.require({cpp(condition)}, {json.dumps(text)}, {_braces(involved)});"
    for index, x in enumerate(inputs):
        strides = [cpp(expression(stride)) for stride in x.tensor.stride()]
        yield f"inputs.lay_out({index}, {_braces(strides)});"
    yield "inputs.hand_on();"
    yield "return inputs;"
    yield "}"
    yield "}"


def _parameter(x: Input, is_written: bool) -> str:
    device = x.tensor.device.type
    shape = ", ".join(x.sizes) + "," * (len(x.sizes) == 1)
    fields = [
        json.dumps(x.name),
        json.dumps(f"{' or '.join(x.dtypes)} ({shape}) on {device}"),
        f"aoti_torch_dtype_{x.dtypes[0]}()",
        f"aoti_torch_device_type_{device}()",
        _braces([size if size.isdigit() else "kAnySize" for size in x.sizes]),
        json.dumps("uint8" in x.dtypes[1:] and not is_written),
        json.dumps(is_written),
    ]
    return _braces(fields) + ","


def _explain(condition: sympy.Basic, inputs: list[Input], sizes: Sizes) -> tuple[str, list[int]]:
    """The condition in terms of the inputs' sizes, and the inputs that it names."""
    python = PythonPrinter().doprint
    text, involved = python(condition), set()
    for symbol, value in sizes.variables.items():
        meaning = python(value) if value.is_Symbol else f"({python(value)})"
        text = re.sub(rf"\b{symbol}\b", meaning, text)
    for symbol, (index, axis) in sizes.axes.items():
        text, count = re.subn(rf"\b{symbol}\b", f"{inputs[index].name}.size({axis})", text)
        if count:
            involved.add(index)
    return text if len(text) <= _LONGEST_CONDITION else "other sizes", sorted(involved)


def _braces(items: list[str] | list[int]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"
