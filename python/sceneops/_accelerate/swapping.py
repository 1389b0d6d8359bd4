"""Applies a rule to one module, by moving it to a subclass of its own class.

The object stays the same, and so do its parameters, hooks and owners. Unlike a function stored on
the instance, a subclass's method is right in every copy and replica, and TorchScript compiles it.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from torch import nn
from torch.fx._symbolic_trace import _wrapped_fns_to_patch

from sceneops._accelerate.rule import Rule, find_rule, library_of

_subclasses: dict[type, type] = {}


def is_swapped(module: nn.Module) -> bool:
    """Returns whether a rule has been applied to the module."""
    return any(cls in _subclasses.values() for cls in type(module).__mro__)


def obstacle(module: nn.Module, cls: type, rule: Rule) -> str | None:
    """Says why the rule for `cls` could change what this instance of it computes, if it could."""
    if type(module) is not cls:
        return f"{type(module).__name__} is a subclass of {cls.__name__}"
    if name := _unknown_member(module, cls, rule) or _unknown_call(cls, rule):
        return f"{name} is patched, or is from an unknown version of {library_of(cls)}"
    return None


def swap(module: nn.Module, rule: Rule) -> None:
    """Applies the rule to a module that has no `obstacle`."""
    module.__class__ = _subclass(type(module), rule)
    vars(module).update({name: ours for name, ours in rule.members.items() if name in vars(module)})


def new_instance(cls: type) -> Any:
    """Returns an empty swapped `cls` for pickle or `copy` to fill. Pickles name this function."""
    rule = find_rule(cls)
    if rule is not None and (cls in _subclasses or not _unknown_call(cls, rule)):
        cls = _subclass(cls, rule)
    return object.__new__(cls)


def _unknown_member(module: nn.Module, cls: type, rule: Rule) -> str | None:
    for name in [*rule.members, *[rule.caller] * bool(rule.calls)]:
        is_hidden = name in vars(module) and hasattr(cls, name)
        theirs = vars(module).get(name, getattr(cls, name, None))
        if is_hidden or not _is_original(theirs, cls, rule.members.get(name)):
            return name
    return None


def _unknown_call(cls: type, rule: Rule) -> str | None:
    if not rule.calls:
        return None
    caller: Any = getattr(cls, rule.caller, None)
    if not _is_original(caller, cls):
        return rule.caller
    for path in [*rule.calls, *rule.bypassed]:
        theirs = sys.modules[cls.__module__]
        for name in path.split("."):
            theirs = getattr(theirs, name, None)  # type: ignore[assignment]
        is_called = path in rule.bypassed or name in caller.__code__.co_names
        if not is_called or not _is_original(theirs, cls, rule.calls.get(path)):
            return path
    return None


def _is_original(theirs: Any, cls: type, ours: Callable[..., Any] | None = None) -> bool:
    """Whether a function is the library's own, with the parameters that `ours` has."""
    # `functools.wraps` copies a function's names, but not its globals.
    return (
        isinstance(theirs, FunctionType)
        and theirs.__globals__.get("__name__", "").partition(".")[0] == library_of(cls)
        and (ours is None or _parameters(theirs) == _parameters(ours))
    )


def _parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def _subclass(cls: type, rule: Rule) -> type:
    if cls in _subclasses:
        return _subclasses[cls]

    def __reduce_ex__(self: Any, protocol: int) -> Any:
        # pickle finds a class by its name, which this one does not have in a new process.
        reduced: Any = object.__reduce_ex__(self, max(protocol, 2))
        return (new_instance, (cls,), *reduced[2:]) if type(self) is _subclasses[cls] else reduced

    body = {name: ours for name, ours in rule.members.items() if hasattr(cls, name)}
    if rule.calls:
        body[rule.caller] = _with_calls(getattr(cls, rule.caller), rule.calls)
    # The name stays, since transformers and FSDP choose modules by it.
    made = type(cls.__name__, (cls,), {**body, "__reduce_ex__": __reduce_ex__})
    return _subclasses.setdefault(cls, made)


def _with_calls(function: Any, calls: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """Returns a function with the same code, whose own copy of the globals holds `calls`."""
    scope = dict(function.__globals__)
    del scope["__name__"]  # Or Dynamo would look the globals up in the library's module.
    for path, ours in calls.items():
        owner, _, name = path.rpartition(".")
        if owner:
            original, scope[owner] = scope[owner], ModuleType(f"{__name__}.{owner}")
            public = {key: x for key, x in vars(original).items() if not key.startswith("__")}
            vars(scope[owner]).update(public, **{name: ours})
        else:
            scope[name] = ours
    # What `torch.fx.wrap` has made a leaf in the library's globals must be one in the copy too.
    for (_, name), wrapped_in in list(_wrapped_fns_to_patch.items()):
        if wrapped_in is function.__globals__:
            _wrapped_fns_to_patch[id(scope), name] = scope
    code = function.__code__.replace()  # Dynamo caches graphs on the code object.
    copy = FunctionType(code, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(copy, function)
    del copy.__wrapped__  # type: ignore[attr-defined]
    return copy
