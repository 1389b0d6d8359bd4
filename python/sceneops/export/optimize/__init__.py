"""Makes a copy of any model that is quick to serve, in either file format.

`planning` finds the largest modules that `tracing` can follow, `fusion` rewrites their graphs, and
each then gets its graph as a new `forward`. The copy keeps the model's modules and attributes, so
code that was not traced finds what it expects.
"""

import functools
import linecache
import warnings
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from .copying import copy_for_inference
from .fusion import Program
from .planning import Plan

__all__ = ["optimize"]

# The classes whose `_for_serving` is running. One that passes itself on gets the general rewriting.
_SERVING: ContextVar[tuple[type, ...]] = ContextVar("serving", default=())


def optimize(model: nn.Module, dtype: torch.dtype = torch.float32) -> nn.Module:
    """Returns an inference-only copy of `model`, in eval mode, with its convolutions fused.

    The copy takes and returns the dtypes that the model does, runs on any device, and scripts,
    traces and exports. Only its `forward` is meant to be called. Whatever cannot be shown to give
    the same results, but for rounding, is left as it is.

    A module may define `_for_serving(self, dtype)`, whose result then takes its place. That may
    call `optimize` on the module's children, and on the module itself for the general rewriting.

    Args:
        model: Any module. It is not changed.
        dtype: float32, float16 or bfloat16, for the convolutions, the maps between them, and large
            linear layers.

    Raises:
        TypeError: `model` is not a module.
        ValueError: `dtype` is none of the three.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize: expected a torch.nn.Module, got {type(model).__name__}")
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"optimize: expected float32, float16 or bfloat16, got {dtype}")

    @functools.cache
    def replacement(module: Any) -> nn.Module:
        if module is root and type(module) in _SERVING.get():
            return module
        token = _SERVING.set((*_SERVING.get(), type(module)))
        try:
            return module._for_serving(dtype).eval()
        finally:
            _SERVING.reset(token)

    # Outside inference mode, so that the copy's tensors serve in any mode.
    with torch.inference_mode(False), torch.no_grad():
        root = copy_for_inference(model)
        plan = Plan(root, dtype, replacement)
        for module, program in plan.programs.items():
            _install(module, program)
        for layer in plan.unused_weights():
            layer.weight = nn.Parameter(layer.weight.new_empty(0), requires_grad=False)
        for parent in list(root.modules()):
            for name, child in list(parent._modules.items()):
                if child in plan.replacements:
                    parent._modules[name] = plan.replacements[child]
    if plan.has_scripted_parts and dtype != torch.float32:
        warnings.warn(
            "modules that are TorchScript already keep their precision; to lower it, pass the "
            "model from before it was scripted or traced",
            stacklevel=2,
        )
    return plan.replacements.get(root, root)


def _install(module: nn.Module, program: Program) -> None:
    """Gives `module` a subclass of its class, with the program as its `forward`."""
    for name, tensor in program.tensors.items():
        module.register_buffer(name, tensor)
    code, base = program.graph.python_code("self"), type(module)
    # TorchScript and tracebacks read the source from this cache.
    path = f"<optimized {base.__name__} {hash(code.src):x}>"
    linecache.cache[path] = len(code.src), None, code.src.splitlines(keepends=True), path
    names = {**code.globals, "__name__": __name__}
    exec(compile(code.src, path, "exec", dont_inherit=True), names)
    members = {"forward": names["forward"], "_is_optimized": True, "__module__": base.__module__}
    module.__class__ = type(base.__name__, (base,), members)
