"""Copies a model for inference, with the hooks and closures that refer to it."""

import copy
import functools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

_ATOMS = (bool, int, float, str, bytes, type(None), type, ModuleType)


def copy_for_inference(model: nn.Module) -> nn.Module:
    """Returns a deep copy in eval mode, whose weights need no gradient and no hook."""
    owned = {id(x): x for x in _reachable([model])}
    # `deepcopy` refuses a tensor with a history.
    memo: dict[int, Any] = {
        key: x.detach().clone()
        for key, x in owned.items()
        if isinstance(x, Tensor) and not x.is_leaf
    }
    # It also shares functions, so a closure would go on reading and writing the model itself.
    closures = _bound_functions(owned)
    cells = {id(x): CellType() for function in closures for x in function.__closure__ or ()}
    for function in closures:
        closure = tuple(
            cells[id(x)] if _is_bound(_contents(x), owned) else x
            for x in function.__closure__ or ()
        )
        memo[id(function)] = FunctionType(
            function.__code__, function.__globals__, function.__name__, None, closure
        )

    def counterpart(x: Any) -> Any:
        return copy.deepcopy(x, memo) if _is_bound([x], owned) else x

    with torch.no_grad():  # Or the tensors in a copy of TorchScript would have a history.
        result = copy.deepcopy(model, memo)
        for function in closures:
            twin = memo[id(function)]
            for cell in function.__closure__ or ():
                for x in _contents(cell):
                    cells[id(cell)].cell_contents = counterpart(x)
            twin.__defaults__ = tuple(map(counterpart, function.__defaults__ or ()))
            twin.__kwdefaults__ = {
                k: counterpart(x) for k, x in (function.__kwdefaults__ or {}).items()
            }
            vars(twin).update({k: counterpart(x) for k, x in vars(function).items()})

    # A closure may hold a layer that the model has not registered.
    captured = [x for function in closures for x in _captured(memo[id(function)])]
    for root in [result, *(x for x in captured if isinstance(x, nn.Module))]:
        _freeze(root)
    return result


def _reachable(roots: Iterable[Any], enters_functions: bool = False) -> Iterator[Any]:
    """Yields each object but constants that `roots` hold, in attributes and containers."""
    pending, seen = list(roots), {}
    while pending:
        x = pending.pop()
        if isinstance(x, _ATOMS) or id(x) in seen:
            continue
        seen[id(x)] = x
        yield x
        if isinstance(x, FunctionType):
            pending += _captured(x) if enters_functions else ()
        elif isinstance(x, MethodType):
            pending.append(x.__self__)
        elif isinstance(x, functools.partial):
            pending += (x.func, *x.args, *x.keywords.values())
        elif isinstance(x, dict):
            pending += x.values()
        elif isinstance(x, list | tuple | set | deque):
            pending += x
        elif isinstance(attributes := getattr(x, "__dict__", None), dict):
            pending += attributes.values()


def _contents(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # It has no value yet.
        return []


def _captured(function: FunctionType) -> list[Any]:
    defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
    return [*defaults, *(x for cell in function.__closure__ or () for x in _contents(cell))]


def _is_bound(values: list[Any], owned: dict[int, Any]) -> bool:
    """Whether any of the values leads to a layer, or to something of the model's that can change.

    Anything else stays shared: `forward` may read, by a global name, the dict that a hook fills.
    """
    changing = (Tensor, list, dict, set, deque)
    return any(
        isinstance(x, nn.Module) or (id(x) in owned and (isinstance(x, changing) or _is_plain(x)))
        for x in _reachable(values, enters_functions=True)
    )


def _is_plain(x: Any) -> bool:
    return hasattr(x, "__dict__") and not callable(x)


def _bound_functions(owned: dict[int, Any]) -> list[FunctionType]:
    held = _reachable((x for x in owned.values() if isinstance(x, FunctionType)), True)
    return [x for x in held if isinstance(x, FunctionType) and _is_bound(_captured(x), owned)]


def _freeze(root: nn.Module) -> None:
    with suppress(NotImplementedError):  # The module of an exported program has only one mode.
        root.eval()
    for module in root.modules():
        # These hooks compute the same weight before every call.
        for key, hook in list(module._forward_pre_hooks.items()):
            if isinstance(hook, WeightNorm | SpectralNorm | prune.BasePruningMethod):
                hook.remove(module)
                del module._forward_pre_hooks[key]
        if isinstance(module, nn.TransformerEncoder):  # No file format has nested tensors.
            module.use_nested_tensor = False
    for parameter in root.parameters():
        parameter.requires_grad = False
