"""Tells modules that are as they were built from what users have made of them."""

import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

_CALL_METHODS = ("forward", "_conv_forward", "_output_padding")
_IDENTITIES = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)


def is_as_built(
    model: nn.Module, build: Callable[[], nn.Module], settings: Collection[str] = ()
) -> bool:
    """Returns whether `model` differs from what `build` returns only in weights and `settings`.

    Replaced or reshaped layers, overridden methods, hooks and float64 all count as changes.

    Args:
        model: It may be of a subclass, but its layers may not.
        build: Makes the reference. It runs on the meta device.
        settings: The names of attributes that may have any value, in any layer.
    """
    with torch.device("meta"):
        built = dict(build().named_modules())
    modules, free = dict(model.named_modules()), {"inplace", "training", *settings}
    return modules.keys() == built.keys() and all(
        (module is model or type(module) is type(built[name]))
        and _is_like(module, built[name], free)
        for name, module in modules.items()
    )


def is_plain(module: nn.Module, cls: type) -> bool:
    """Returns whether the module is of exactly this class, and a call runs only its `forward`."""
    return type(module) is cls and calls_only_forward(module)


def has_methods_of(module: nn.Module, cls: type, names: Iterable[str]) -> bool:
    """Returns whether the named methods are those of `cls`, which no subclass or patch replaces."""
    return all(getattr(getattr(module, x), "__func__", None) is getattr(cls, x) for x in names)


def calls_only_forward(module: nn.Module) -> bool:
    """Returns whether a call runs the `forward` of the module's class, and nothing else."""
    return not hooks(module) and has_plain_call(module)


def hooks(module: nn.Module) -> list[Any]:
    """Returns the hooks that run around the module's `forward`, except `only_watches` ones."""
    everyones = nn.modules.module
    tables = [module._forward_pre_hooks, module._forward_hooks]
    tables += [everyones._global_forward_pre_hooks, everyones._global_forward_hooks]
    return [x for table in tables for x in table.values() if not hasattr(x, "_only_watches")]


def only_watches(hook: Any) -> Any:
    """Marks a hook that changes no value, so that a model takes its usual path under it."""
    hook._only_watches = True
    return hook


def has_plain_call(module: nn.Module) -> bool:
    """Returns whether a call reaches the `forward` of the module's class."""
    return type(module).__call__ is nn.Module.__call__ and "forward" not in vars(module)


def is_closed(module: nn.Module) -> bool:
    """Returns whether a module's code is TorchScript, or has been optimised already."""
    return isinstance(module, torch.jit.ScriptModule) or hasattr(type(module), "_is_optimized")


def stock_class(module: nn.Module) -> type | None:
    """Returns the class of torch.nn whose computation `module` has, if there is one."""
    base: Any = next(x for x in type(module).__mro__ if x.__module__.startswith("torch.nn.modules"))
    for name in _CALL_METHODS:
        if name in vars(module) or getattr(type(module), name, 0) is not getattr(base, name, 0):
            return None
    if parametrize.is_parametrized(module):
        # Torch's give the same weight in every call. A user's might not.
        steps: Any = module.parametrizations
        if not all(type(x).__module__.startswith("torch.") for x in steps.modules()):
            return None
    elif hasattr(type(module), "weight") or hasattr(type(module), "bias"):
        return None
    weight = module._parameters.get("weight")
    return base if weight is None or type(weight) in (nn.Parameter, Tensor) else None


def is_identity(module: nn.Module) -> bool:
    """Returns whether the module gives back its argument."""
    name = f"{type(module).__module__}.{type(module).__name__}"
    is_dropout = name == "torchvision.ops.stochastic_depth.StochasticDepth"
    return not module.training and (is_dropout or stock_class(module) in _IDENTITIES)


def _is_like(module: nn.Module, built: nn.Module, free: Collection[str]) -> bool:
    methods = {k for k, x in vars(type(built)).items() if inspect.isfunction(x)} - {"__init__"}
    options = {k: x for k, x in vars(built).items() if k[0] != "_" and k not in free}
    shapes = [{k: x.shape for k, x in m.named_parameters(recurse=False)} for m in (module, built)]
    return (
        calls_only_forward(module)
        and has_methods_of(module, type(built), methods)
        and all(getattr(module, k, None) == x for k, x in options.items())
        and shapes[0] == shapes[1]
        and all(x.dtype != torch.float64 for x in module.parameters(recurse=False))
    )
