"""Tells whether a network still computes what its class describes, as its serving form assumes."""

import inspect

import torch
from torch import nn

# The serving forms read these from the network, or do not depend on them.
_FREE = {"channel_order", "inplace", "mask_threshold", "pixels_per_unit", "training", "update_gain"}


def is_as_built(model: nn.Module, cls: type[nn.Module]) -> bool:
    """Returns whether `model` differs from a new `cls()` only in its weights and settings.

    Replaced or reshaped layers, overridden methods, hooks and float64 all count as changes.
    """
    with torch.device("meta"):
        built = dict(cls().named_modules())
    modules = dict(model.named_modules())
    return modules.keys() == built.keys() and all(
        (module is model or type(module) is type(built[name])) and _is_like(module, built[name])
        for name, module in modules.items()
    )


def _is_like(module: nn.Module, built: nn.Module) -> bool:
    methods = {k: x for k, x in vars(type(built)).items() if inspect.isfunction(x)}
    del methods["__init__"]
    options = {k: x for k, x in vars(built).items() if k[0] != "_" and k not in _FREE}
    shapes = [{k: x.shape for k, x in m.named_parameters(recurse=False)} for m in (module, built)]
    return (
        not (module._forward_hooks or module._forward_pre_hooks)
        and all(getattr(getattr(module, k), "__func__", None) is x for k, x in methods.items())
        and all(getattr(module, k, None) == x for k, x in options.items())
        and shapes[0] == shapes[1]
        and all(x.dtype != torch.float64 for x in module.parameters(recurse=False))
    )
