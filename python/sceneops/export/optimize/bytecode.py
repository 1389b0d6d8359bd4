"""Reads what a Python function may do from its bytecode, which exists where its source does not."""

import builtins
import dis
import enum
import functools
import math
import sys
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
# Side effects, `with`, `try` and `match`, as the supported versions of Python name them.
_UNTRACEABLE_INSTRUCTIONS = {
    *("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"),
    *("SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL", "SETUP_FINALLY", "PUSH_EXC_INFO"),
    *("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"),
}
# Given a traced value, each of these either does the right thing or raises.
_TRACEABLE_FUNCTIONS = (
    *(abs, all, any, bool, dict, enumerate, float, getattr, hasattr, int, len, list, map, max, min),
    *(range, reversed, round, slice, str, sum, tuple, zip, OrderedDict),
    *(torch.jit.is_scripting, torch.jit.is_tracing, torch.jit.annotate, torch._assert),
)
_TORCH_FUNCTION_MODULES = ("torch.nn.functional", "torch.functional", "torch._C._nn")
_CONSTANT_TYPES = (
    *(type(None), type(...), bool, int, float, str),
    *(torch.dtype, torch.memory_format, torch.device),
)


class Untraceable(Exception):
    """A graph might not do what the code does."""


def is_constant(value: Any) -> bool:
    """Returns whether `value` can never change, and can be written as Python."""
    if type(value) in (tuple, torch.Size):
        return all(map(is_constant, value))
    return type(value) in _CONSTANT_TYPES


def audit(value: Any, seen: set[FunctionType] | None = None) -> bool:
    """Raises `Untraceable` unless `value` is a constant, or a function that a trace captures.

    Returns whether it compares anything but an attribute to None. A traced value cannot notice
    that, and always passes for something else.
    """
    if (
        is_constant(value)
        or isinstance(value, enum.Enum | torch._ops.OpOverloadPacket | torch._ops.OpOverload)
        or (isinstance(value, type) and issubclass(value, Exception))
        or any(value is function for function in _TRACEABLE_FUNCTIONS)
        or getattr(value, "__self__", None) is math
        or _is_torch_function(value)
    ):
        return False
    if not isinstance(value, FunctionType):
        raise Untraceable(f"it uses a {type(value).__name__}")
    seen = set() if seen is None else seen
    if value in seen:
        return False
    seen.add(value)

    tests_identity = False
    for code in _nested(value.__code__):
        previous, follows_constant = "", False
        for step in _instructions(code):
            name = step.opname
            is_nonlocal = name == "STORE_DEREF" and step.argval in value.__code__.co_freevars
            is_special = name in _ATTRIBUTE_LOADS and step.argval.startswith("__")
            compares_objects = name == "IS_OP" and not follows_constant
            if name in _UNTRACEABLE_INSTRUCTIONS or is_nonlocal or is_special or compares_objects:
                raise Untraceable(f"{value.__qualname__} has {name}")
            tests_identity |= (name == "IS_OP" or "NONE" in name) and previous != "LOAD_ATTR"
            follows_constant = name == "LOAD_CONST"
            if not follows_constant:
                previous = name
    return any([tests_identity, *(audit(x, seen) for x in outer_values(value))])


@dataclass
class Uses:
    """The names in some functions, and in all those outside torch that they can call.

    Attributes:
        called: Attributes that are called at once.
        taken: Attributes that are used in any other way, and strings, which may name one.
        stored: Attributes that are assigned to.
        mutated: Attributes in a function that changes something in place.
        globals: Global and built-in names.
    """

    called: set[str] = field(default_factory=set)
    taken: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    mutated: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    _seen: dict[int, Any] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        """Every name."""
        return self.called | self.taken | self.stored | self.globals

    def add(self, value: Any) -> None:
        """Adds a function, or those that a method, a property or a callable object stands for."""
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, MethodType | staticmethod | classmethod):
            self.add(value.__func__)
        elif isinstance(value, property):
            self.add(value.fget)
        elif isinstance(value, functools.partial | functools.cached_property):
            self.add(value.func)
        elif callable(value) and not isinstance(value, torch.nn.Module | type):
            self.add(type(value).__call__)

    def _add_function(self, function: FunctionType) -> None:
        attributes, is_mutating = set(), False
        for code in _nested(function.__code__):
            for step in _instructions(code):
                name = step.argval
                if step.opname in _ATTRIBUTE_LOADS:
                    is_call = step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr
                    (self.called if is_call else self.taken).add(name)
                    attributes.add(name)
                    is_mutating |= name.endswith("_") and not name.endswith("__")
                elif step.opname in ("STORE_ATTR", "DELETE_ATTR"):
                    self.stored.add(name)
                    is_mutating |= name == "data"
                elif step.opname == "LOAD_GLOBAL":
                    self.globals.add(name)
                elif step.opname == "LOAD_CONST" and isinstance(name, str):
                    self.taken.update(name.split("."))
                is_mutating |= _is_in_place(step)
        if is_mutating:
            self.mutated |= attributes
        for value in outer_values(function):
            is_foreign = isinstance(value, FunctionType) and not is_users(value)
            if not is_foreign or value is getattr(function, "__wrapped__", None):
                self.add(value)


def unpacked_count(frame: Any) -> int | None:
    """Returns how many names the frame is now assigning a sequence to, if it is doing that."""
    for step in _instructions(frame.f_code):
        if step.offset == frame.f_lasti and step.opname == "UNPACK_SEQUENCE":
            return step.argval
    return None


def is_users(value: Any) -> bool:
    """Returns whether a function or a class comes from outside Python, torch and NumPy."""
    package = str(value.__module__).partition(".")[0]
    return package not in sys.stdlib_module_names and package not in ("torch", "numpy")


def _is_in_place(step: dis.Instruction) -> bool:
    is_augmented = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    return is_augmented or step.opname.startswith(("INPLACE_", "STORE_SUBSCR", "STORE_SLICE"))


def _is_torch_function(value: Any) -> bool:
    """Whether a trace records a call of it, whatever the arguments."""
    if not callable(value) or isinstance(value, type):
        return False
    name = getattr(value, "__name__", "")
    return (
        getattr(value, "__module__", None) in _TORCH_FUNCTION_MODULES
        or getattr(torch._C._VariableFunctions, name, None) is value
    )


@functools.lru_cache(maxsize=4096)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def outer_values(function: FunctionType) -> Iterator[Any]:
    """Yields what a function takes from its defaults, its closure, globals and their modules."""
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    unknown = object()
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            cells[name] = cell.cell_contents
        except ValueError:  # It has no value yet.
            cells[name] = unknown
    for code in _nested(function.__code__):
        steps = _instructions(code)
        for index, step in enumerate(steps):
            if step.opname == "LOAD_GLOBAL":
                builtin = getattr(builtins, step.argval, unknown)
                value = function.__globals__.get(step.argval, builtin)
            elif step.opname == "LOAD_DEREF" and step.argval in cells:
                value = cells[step.argval]
            else:
                continue
            for following in steps[index + 1 :]:
                if not isinstance(value, ModuleType) or following.opname not in _ATTRIBUTE_LOADS:
                    break
                value = getattr(value, following.argval, unknown)
            yield value
