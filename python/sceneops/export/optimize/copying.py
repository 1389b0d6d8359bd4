"""Copies a model for inference, with the hooks that refer to it."""

import copy
import operator
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .layers import is_closed


def copy_for_inference(model: nn.Module) -> nn.Module:
    """Returns a deep copy in eval mode, whose weights need no gradient and no hook."""
    memo: dict[int, Any] = {}
    for module in model.modules():
        for x in _held_values(module):
            if isinstance(x, Tensor) and not x.is_leaf:  # `deepcopy` refuses one with a history.
                memo[id(x)] = x.detach().clone()
    result = copy.deepcopy(model, memo)
    with suppress(NotImplementedError):  # The module of an exported program has only one mode.
        result.eval()
    for module in result.modules():
        if not is_closed(module):
            tables: list[Any] = [module._forward_pre_hooks, module._forward_hooks, vars(module)]
            for table in tables:
                functions = {key: x for key, x in table.items() if isinstance(x, FunctionType)}
                table.update({key: _rebound(x, memo) for key, x in functions.items()})
        # These hooks compute the same weight before every call.
        for key, hook in list(module._forward_pre_hooks.items()):
            if isinstance(hook, WeightNorm | SpectralNorm | prune.BasePruningMethod):
                hook.remove(module)
                del module._forward_pre_hooks[key]
    for parameter in result.parameters():
        parameter.requires_grad = False
    return result


def _held_values(module: nn.Module) -> list[Any]:
    """Its attributes, and the items of those that are containers, as its buffers are."""
    values = list(vars(module).values())
    for container in vars(module).values():
        if isinstance(container, list | tuple | dict):
            values += container.values() if isinstance(container, dict) else container
    return values


def _rebound(value: Any, memo: dict[int, Any], outer: tuple[Any, ...] = ()) -> Any:
    """Returns the copy's counterpart of a value.

    `deepcopy` shares functions, so a closure would go on reading and writing the model itself.
    """
    if not isinstance(value, FunctionType) or value in outer:
        return memo.get(id(value), value)

    def rebound(x: Any) -> Any:
        return _rebound(x, memo, (*outer, value))

    def rebound_cell(cell: CellType) -> CellType:
        if cell == CellType():  # It has no value yet.
            return cell
        content = rebound(cell.cell_contents)
        return cell if content is cell.cell_contents else CellType(content)

    before = *(value.__defaults__ or ()), *(value.__closure__ or ())
    defaults = tuple(map(rebound, value.__defaults__ or ()))
    closure = tuple(map(rebound_cell, value.__closure__ or ()))
    if all(map(operator.is_, before, (*defaults, *closure))):
        return value
    function = FunctionType(value.__code__, value.__globals__, value.__name__, defaults, closure)
    function.__kwdefaults__ = value.__kwdefaults__
    return function
