"""Lets a function take NumPy values and tensors as numbers, also while it is compiled or traced.

In eager mode torch converts them wherever a schema asks for a number. `torch.compile` and
`torch.func` refuse them, and `torch.jit.trace`, under which every size is a tensor, would record
the example's values as constants.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, ParamSpec, TypeVar, get_args, get_origin

import numpy as np
import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as is_transforming
from torch._C import _is_tracing
from torch.compiler import is_dynamo_compiling, is_exporting

from sceneops._live_numbers import call_with_live_numbers, holds_tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class NumberParameter(NamedTuple):
    """A parameter that takes one number of this type or, with `is_list`, a list of them too."""

    type: type
    is_list: bool


def takes_numbers(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a scriptable function, whose annotations say which parameters are numbers."""
    return _wrapped(function, is_scriptable=True)


def has_onnx_form(
    form: Callable[..., Tensor],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """`takes_numbers` for a function in whose place `torch.onnx.export` records `form`."""
    return functools.partial(_wrapped, is_scriptable=True, onnx_form=form)


def passes_numbers(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`takes_numbers` for a function that cannot be scripted.

    Traced sizes are left as tensors, so the function must pass them to one that `takes_numbers`.
    """
    return _wrapped(function, is_scriptable=False)


def plain(value: Any) -> Any:
    """Converts NumPy values and tensors to Python numbers, but leaves tensors during a trace."""
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, (tuple, range)):
        return tuple([plain(each) for each in value])
    if isinstance(value, Tensor) and torch.jit.is_tracing():
        return value
    if not isinstance(value, (Tensor, np.ndarray, np.generic)):
        return value
    if is_dynamo_compiling():
        from sceneops._guarded_numbers import guarded_values  # Late: it imports Dynamo.

        return guarded_values(value if isinstance(value, Tensor) else torch.as_tensor(value))
    if isinstance(value, Tensor) and is_transforming():  # Its wrappers have no `tolist`.
        return value.item() if value.dim() == 0 else list(map(plain, value))
    return value.tolist()


def fixed(name: str, value: Any) -> Any:
    """`plain`, for an option that selects a module's code path, and so cannot vary in a trace."""
    value = plain(value)
    if holds_tensor(value):
        raise TypeError(
            f"{name} must not be a tensor or a tensor's size in a module that is built during a "
            "trace, which would keep the example's value; call the function instead of the module"
        )
    return value


def _types_in(annotation: Any) -> Iterator[Any]:
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from _types_in(argument)


def _number_of(parameter: inspect.Parameter) -> NumberParameter | None:
    types = list(_types_in(parameter.annotation))
    found = [kind for kind in (float, int, bool) if kind in types]
    is_list = list in types or Iterable in types
    return NumberParameter(found[0], is_list) if found else None


def plain_argument(value: Any, number: NumberParameter | None) -> Any:
    """Converts an argument for its parameter, unless that takes no number and so is None.

    A sequence becomes a list, or its only element if the parameter takes a single number.
    """
    if number is None:
        return value
    value = plain(value)
    if not isinstance(value, (list, tuple)):
        return value
    return value[0] if len(value) == 1 and not number.is_list else list(value)


def _plain_arguments(
    numbers: dict[str, NumberParameter | None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    in_order = [plain_argument(*pair) for pair in zip(args, numbers.values(), strict=False)]
    by_name = {name: plain_argument(value, numbers.get(name)) for name, value in kwargs.items()}
    return [*in_order, *args[len(numbers) :]], by_name


def _wrapped(
    function: Callable[..., Any],
    is_scriptable: bool,
    onnx_form: Callable[..., Tensor] | None = None,
) -> Any:
    signature = inspect.signature(function)
    numbers = {name: _number_of(parameter) for name, parameter in signature.parameters.items()}

    def traced(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        taken = {name: number for name in given if (number := numbers[name]) is not None}
        if not any(holds_tensor(given[name]) for name in taken):
            return function(*args, **kwargs)
        for name, number in taken.items():
            value = given[name]
            is_vector = number.is_list and isinstance(value, Tensor) and value.dim() > 0
            given[name] = plain_argument(value.unbind() if is_vector else value, number)
        types = {name: number.type for name, number in taken.items()}
        return call_with_live_numbers(function, given, types)

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or is_transforming():
            # No loop here: a graph break inside a loop makes Dynamo skip the whole frame.
            in_order, by_name = _plain_arguments(numbers, args, kwargs)
            return function(*in_order, **by_name)
        if _is_tracing() or is_exporting():
            if torch.onnx.is_in_onnx_export():  # Scripted calls would hide the standard forms.
                in_order, by_name = _plain_arguments(numbers, args, kwargs)
                return (onnx_form or function)(*in_order, **by_name)
            if is_scriptable and _is_tracing():
                return traced(*args, **kwargs)
        return function(*args, **kwargs)

    # Dynamo caches graphs and counts recompilations per code object, so each needs its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    call.__prepare_scriptable__ = lambda: function  # type: ignore[attr-defined]
    return functools.wraps(function)(call)
