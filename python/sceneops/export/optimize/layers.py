"""Tells torch's own layers from what users have made of them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

_CALL_METHODS = ("forward", "_conv_forward", "_output_padding")
_IDENTITIES = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)


def calls_only_forward(module: nn.Module) -> bool:
    """Returns whether a call runs the `forward` of the module's class, and nothing else."""
    return not hooks(module) and has_plain_call(module)


def hooks(module: nn.Module) -> list[Any]:
    """Returns the hooks that run around the module's `forward`."""
    everyones = nn.modules.module
    tables = [module._forward_pre_hooks, module._forward_hooks]
    tables += [everyones._global_forward_pre_hooks, everyones._global_forward_hooks]
    return [hook for table in tables for hook in table.values()]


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
