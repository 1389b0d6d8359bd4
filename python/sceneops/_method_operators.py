"""Wraps the containers' operators so that a number may be a NumPy value, tensor or traced size.

`takes_numbers` does this for functions, but TorchScript cannot compile a method that it wraps.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.jit._builtins import _register_builtin

import sceneops._library  # noqa: F401 - It defines the operators.
from sceneops._live_numbers import call_with_live_numbers, holds_tensor
from sceneops._numbers import NumberParameter, plain_argument

_NUMBER_TYPES = {"int": int, "float": float, "Optional[float]": float, "bool": bool}


def _for_script(value: Any) -> Any:
    if isinstance(value, torch.dtype):  # TorchScript represents a dtype as an int.
        return torch.ops.prim.dtype(torch.empty(0, dtype=value))
    return value


def _operator(name: str) -> Callable[..., Any]:
    """Wraps an operator for positional calls. TorchScript compiles it as the operator itself."""
    operator = getattr(torch.ops.sceneops, name)
    declared = {entry.name: str(entry.type) for entry in operator.default._schema.arguments}
    types = {name: _NUMBER_TYPES[kind] for name, kind in declared.items() if kind in _NUMBER_TYPES}
    numbers = [NumberParameter(types[x], is_list=False) if x in types else None for x in declared]

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            pairs = zip(arguments, numbers, strict=False)
            return operator(*[plain_argument(value, number) for value, number in pairs])
        if torch._C._is_tracing():
            given = dict(zip(declared, arguments, strict=False))
            if any(holds_tensor(given.get(name)) for name in types):
                given = {name: _for_script(x) for name, x in given.items()}
                return call_with_live_numbers(operator, given, types)
        return operator(*arguments)

    # Dynamo caches graphs and counts recompilations per code object, so each needs its own.
    call.__code__ = call.__code__.replace(co_name=name)
    _register_builtin(call, f"sceneops::{name}")
    return call


grid_blocks = _operator("grid_blocks")
grid_depth_blocks = _operator("grid_depth_blocks")
grid_gaussian_filter_ = _operator("grid_gaussian_filter_")
grid_integrate_ = _operator("grid_integrate_")
grid_interpolate = _operator("grid_interpolate")
grid_marching_cubes = _operator("grid_marching_cubes")
grid_ray_find_near_far = _operator("grid_ray_find_near_far")
grid_ray_sample = _operator("grid_ray_sample")
grid_uniform_sample = _operator("grid_uniform_sample")
hash_reserve_ = _operator("hash_reserve_")
hash_resize_ = _operator("hash_resize_")
