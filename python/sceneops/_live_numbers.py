"""Keeps a traced size variable when an operator takes it as a number.

Under `torch.jit.trace` a size is a tensor. The tracer records a number that an operator receives as
a constant, but it records a scripted function as a call. So the operator is called from a small
scripted function, which converts the tensors to numbers on every run.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def holds_tensor(value: Any) -> bool:
    """Returns whether `value` is a tensor, or a list or tuple that contains one."""
    if isinstance(value, list | tuple):
        return any(map(holds_tensor, value))
    return isinstance(value, Tensor)


def call_with_live_numbers(
    function: Callable[..., Any], arguments: dict[str, Any], types: dict[str, type]
) -> Any:
    """Calls `function(**arguments)` from TorchScript.

    `types` maps the name of each argument that is a number to int, float or bool.
    """
    values: list[Any] = []

    def spelled(value: Any, kind: type | None) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(spelled(each, kind) for each in value)}]"
        if value is None or isinstance(value, str):
            return repr(value)
        # TorchScript would optimise float(size) to the int itself, which a float schema refuses.
        values.append(value.double() if kind is float and isinstance(value, Tensor) else value)
        name = f"value{len(values) - 1}"
        return name if kind is None else f"{kind.__name__}({name})"

    call = ", ".join(f"{name}={spelled(each, types.get(name))}" for name, each in arguments.items())
    parameters = ", ".join(
        f"value{index}: {'Tensor' if isinstance(value, Tensor) else type(value).__name__}"
        for index, value in enumerate(values)
    )
    source = f"def call({parameters}):\n    return function({call})\n"
    return _compiled(function, source)(*values)


@functools.cache  # It also keeps the code alive for the traces that call it.
def _compiled(function: Callable[..., Any], source: str) -> Any:
    # A CompilationUnit would leave the name unqualified, and a saved trace could not resolve that.
    jit: Any = torch._C
    names = {"function": function, "Tensor": Tensor}
    definition = jit._parse_source_def(source)
    return jit._jit_script_compile(f"__torch__.{__name__}.call", definition, names.get, {})
