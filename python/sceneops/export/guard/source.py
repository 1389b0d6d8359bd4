"""Puts the guard into the C++ that Inductor wrote for a package."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import sympy
import torch
from torch.utils._sympy.printers import CppPrinter, PythonPrinter

from ..record import Size, dtype_name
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
        yield f"inputs.require({cpp(condition)}, {_string(text)}, {_braces(involved)});"
    for index, x in enumerate(inputs):
        strides = [cpp(expression(stride)) for stride in x.tensor.stride()]
        yield f"inputs.lay_out({index}, {_braces(strides)});"
    yield "inputs.hand_on();"
    yield "return inputs;"
    yield "}"
    yield "}"


def _parameter(x: Input, is_written: bool) -> str:
    device, dtype, traits = x.tensor.device.type, dtype_name(x.tensor.dtype), x.traits
    takes_uint8, takes_frames = (
        y and not is_written for y in (traits.takes_uint8, traits.takes_frames)
    )
    description = f"{dtype}{' or uint8' * takes_uint8} {_shape(x.sizes)}"
    if traits.is_batch_optional:
        description += f" or {_shape(x.sizes[1:])}"
    description += f" on {device}"
    if takes_frames:
        description += f", or uint8 {_shape([x.sizes[0], *x.sizes[2:], 3])}"
    fields = [
        _string(x.name),
        _string(description),
        f"aoti_torch_dtype_{dtype}()",
        f"aoti_torch_device_type_{device}()",
        _braces([str(size) if isinstance(size, int) else "kAnySize" for size in x.sizes]),
        *map(json.dumps, (takes_uint8, takes_frames, traits.channels == "BGR")),
        *map(json.dumps, (traits.is_batch_optional, is_written)),
    ]
    return _braces(fields) + ","


def _shape(sizes: list[Size]) -> str:
    return "(" + ", ".join(map(str, sizes)) + "," * (len(sizes) == 1) + ")"


def _string(text: str) -> str:
    """A C++ literal. A dict's key, which is part of an input's name, can hold any character."""
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'


def _explain(condition: sympy.Basic, inputs: list[Input], sizes: Sizes) -> tuple[str, list[int]]:
    """The condition in terms of the inputs' sizes, and the inputs that it names."""
    python = PythonPrinter().doprint
    text, involved = python(condition), set()
    for symbol, value in sizes.variables.items():
        meaning = python(value) if value.is_Symbol else f"({python(value)})"
        text = re.sub(rf"\b{symbol}\b", meaning, text)
    for symbol, (index, axis) in sizes.axes.items():
        size = f"{inputs[index].name}.size({axis})".replace("\\", r"\\")
        text, count = re.subn(rf"\b{symbol}\b", size, text)
        if count:
            involved.add(index)
    return text if len(text) <= _LONGEST_CONDITION else "other sizes", sorted(involved)


def _braces(items: list[str] | list[int]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"
