"""Finds the parts of a model that can be reached by another way than its tree of modules."""

import functools
from collections import Counter
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

from sceneops._layers import hooks, is_closed

from .bytecode import is_users, outer_values

_TORCHS_ATTRIBUTES = frozenset(vars(nn.Module()))


class Aliases:
    """What a model's hooks and plain attributes refer to.

    Attributes:
        modules: Every module among that.
        foreign: Those that a function, or a module that is not above them, could change.
        shared: The ids of the lists, dicts and tensors that more than their module could change.
    """

    def __init__(self, root: nn.Module) -> None:
        self.modules: set[nn.Module] = set()
        self.foreign: set[nn.Module] = set()
        holders: Counter[int] = Counter()
        for module in root.modules():
            if is_closed(module):
                continue
            plain = [x for name, x in vars(module).items() if name not in _TORCHS_ATTRIBUTES]
            seen: dict[tuple[int, bool], Any] = {}
            found = (x for y in (*plain, *hooks(module)) for x in _reachable(y, False, seen))
            for value, is_from_code in found:
                if isinstance(value, nn.Module):
                    self.modules.add(value)
                    if is_from_code or value not in module.modules():
                        self.foreign.add(value)
                elif isinstance(value, list | dict | Tensor):
                    holders[id(value)] += 2 if is_from_code else 1
        self.shared = {key for key, count in holders.items() if count > 1}


def _reachable(
    value: Any, is_from_code: bool, seen: dict[tuple[int, bool], Any]
) -> Iterator[tuple[Any, bool]]:
    """The value and what it refers to, short of a module's contents."""
    if (id(value), is_from_code) in seen:
        return
    seen[id(value), is_from_code] = value
    yield value, is_from_code
    inner: Any = ()
    if isinstance(value, list | tuple | dict):
        inner = value.values() if isinstance(value, dict) else value
    elif isinstance(value, FunctionType):
        inner, is_from_code = outer_values(value) if is_users(value) else (), True
    elif isinstance(value, MethodType):
        inner, is_from_code = (value.__self__, value.__func__), True
    elif isinstance(value, functools.partial):
        inner, is_from_code = (value.func, value.args, value.keywords), True
    elif not isinstance(value, nn.Module | Tensor | ModuleType | type):
        inner, is_from_code = getattr(value, "__dict__", {}).values(), True
    for x in inner:
        yield from _reachable(x, is_from_code, seen)
