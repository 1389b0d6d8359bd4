"""Decides which modules get a new `forward`, from the root down.

A module that cannot be traced keeps its code. The names in that code show which modules below it
may call, read or change.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch._jit_internal import FunctionModifiers, get_torchscript_modifier

from . import layers
from .bytecode import Untraceable, Uses
from .fusion import Program, TensorPool
from .tracing import Trace, is_closed

# With these, code reaches a module's children without naming them.
_LISTING = {"getattr", "vars", "__dict__", "_modules", "children", "named_children"}
# With these it reaches every tensor below.
_READING = {"parameters", "named_parameters", "_parameters", "state_dict", "get_parameter"}
# Code with these may do anything to the modules below, or chooses their precision itself.
_UNBOUNDED = {"modules", "named_modules", "get_submodule", "functional_call", "load_state_dict"}
_UNBOUNDED |= {"autocast", "register_forward_hook", "register_forward_pre_hook"}
# With these it may change a module that it reaches, or notice that its class has changed.
_CHANGING = {"setattr", "delattr", "type"}


class Plan:
    """What to do to a model. Making it changes nothing.

    Args:
        root: The model.
        dtype: That of its convolutions.
        replacement: Returns the result of a module's `_for_serving`.

    Attributes:
        programs: The modules that get a new `forward`.
        replacements: The modules that give way to another.
        has_scripted_parts: Whether a module with weights is TorchScript, and so stays as it is.
    """

    def __init__(
        self, root: nn.Module, dtype: torch.dtype, replacement: Callable[[nn.Module], nn.Module]
    ) -> None:
        self._dtype, self._replacement = dtype, replacement
        self._pool = TensorPool()
        self._volatile: set[nn.Module] = set()  # Their attributes may change between calls.
        self._entered: set[nn.Module] = set()  # Untraced code uses what they contain.
        self._asked: dict[nn.Module, set[str]] = {}  # The plain attributes that it may read.
        self.has_scripted_parts = False
        # Code that is met late can overturn what was assumed of a module that two parents share.
        while True:
            self.programs: dict[nn.Module, Program] = {}
            self.replacements: dict[nn.Module, nn.Module] = {}
            self._visited: set[nn.Module] = set()
            self._assumed_fixed: set[nn.Module] = set()
            self._needed: set[nn.Module] = set()  # Their own weights may be read.
            for module in root.modules():
                if is_closed(module):
                    continue
                for alias in _unregistered_modules(list(vars(module).values()), module._modules):
                    self._needed.update(alias.modules())
                if exported := list(_exported_methods(module)):
                    self._follow_untraced(module, exported)
            self._visit(root)
            if not (self._assumed_fixed & self._volatile or self._entered & {*self.replacements}):
                return

    def unused_weights(self) -> list[Any]:
        """Returns the layers whose weights only the programs use, which have their own copies."""
        copied = {layer for program in self.programs.values() for layer in program.copied}
        return [x for x in copied - self._needed if "weight" in x._parameters]

    def _visit(self, module: nn.Module, may_rewrite: bool = True) -> None:
        """Plans for a module that untraced code, or a graph, calls."""
        if module in self._visited:
            return
        self._visited.add(module)
        if is_closed(module):
            is_scripted = isinstance(module, torch.jit.ScriptModule)
            self.has_scripted_parts |= is_scripted and any(True for _ in module.parameters())
            return
        if hooks := layers.hooks(module):
            self._follow_untraced(module, hooks)
        if self._replace(module) or (may_rewrite and self._rewrite(module)):
            return
        self._needed.add(module)
        if layers.stock_class(module) is not None and not module._modules:
            return
        code = [type(module).forward, vars(module).get("forward")]
        if type(module).__call__ is not nn.Module.__call__:
            code.append(type(module).__call__)
        self._follow_untraced(module, code, calls_children=True)

    def _replace(self, module: nn.Module) -> bool:
        if not hasattr(type(module), "_for_serving") or not layers.calls_only_forward(module):
            return False
        if module in self._entered or module in self._volatile:
            return False
        replacement = self._replacement(module)
        asked = self._asked.get(module, ())
        if replacement is module or not all(hasattr(replacement, name) for name in asked):
            return False
        self.replacements[module] = replacement
        self._assumed_fixed.add(module)
        self._needed.update(replacement.modules())
        return True

    def _rewrite(self, module: nn.Module) -> bool:
        if not layers.has_plain_call(module):
            return False
        try:
            trace = Trace(module, self._volatile)
            program = Program(trace.graph, self._dtype, self._pool)
        except Untraceable:
            return False
        if not program.is_faster or module in program.called:
            return False
        self.programs[module] = program
        self._assumed_fixed |= trace.read
        self._needed.update(program.read)
        for child in program.called:
            self._visit(child)
        return True

    def _follow_untraced(
        self, module: nn.Module, code: list[Any], calls_children: bool = False
    ) -> None:
        uses = _uses(module, code)
        names = uses.names
        if names & _READING:
            self._needed.update(module.modules())
        if names & _UNBOUNDED:
            self._needed.update(module.modules())
            self._volatile.update(module.modules())
            self._visited.update(module.modules())
            return
        callees: dict[nn.Module, bool] = {}

        def hold(held: nn.Module) -> bool:
            """Notes that the code has a module as a value. Returns whether it looks inside."""
            tensors = {*held._parameters, *held._buffers}
            tensors |= {name for name, x in vars(held).items() if isinstance(x, torch.Tensor)}
            attributes = {*vars(held), *dir(type(held)), *tensors, *held._modules}
            lists = {name for name, x in vars(held).items() if isinstance(x, list | dict)}
            is_changed = uses.stored & attributes or uses.mutated & tensors or uses.taken & lists
            if is_changed or (held is not module and uses.globals & _CHANGING):
                self._volatile.add(held)
            if held is not module and "train" in uses.called:
                self._volatile.update(held.modules())
            if names & tensors or names & _LISTING:
                self._needed.add(held)
            lists_children = bool(names & _LISTING) or _is_container(held)
            for name, child in held._modules.items():
                if child is None:
                    continue
                if (lists_children or name in uses.taken) and not is_closed(child):
                    is_entered = hold(child)
                    callees[child] = lists_children or name in uses.called or not is_entered
                elif lists_children or name in names or (calls_children and held is module):
                    callees.setdefault(child, True)
            methods = {x for x in names - {"forward"} if _user_member(type(held), x) is not None}
            is_entered = bool(methods or names & {*tensors, *held._modules})
            if held is not module:
                self._asked.setdefault(held, set()).update(names & vars(held).keys())
                self._entered.update([held] if is_entered else [])
            return is_entered

        hold(module)
        for child, is_called in callees.items():
            self._visit(child, may_rewrite=is_called)


def _unregistered_modules(value: Any, registered: Any) -> Iterator[nn.Module]:
    """The modules in plain containers and bound methods, through which any code may reach them."""
    if isinstance(value, nn.Module):
        yield value
    elif inspect.ismethod(value):
        yield from _unregistered_modules(value.__self__, registered)
    elif isinstance(value, list | tuple | dict) and value is not registered:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _unregistered_modules(item, registered)


def _is_container(module: nn.Module) -> bool:
    return hasattr(type(module), "__iter__") or hasattr(type(module), "__getitem__")


def _user_member(cls: type, name: str) -> Any:
    """A method or property that `nn.Module` does not have."""
    member = inspect.getattr_static(cls, name, None)
    is_code = inspect.isroutine(member) or isinstance(member, property)
    return member if is_code and not hasattr(nn.Module, name) else None


def _exported_methods(module: nn.Module) -> Iterator[Any]:
    for base in type(module).__mro__:
        for member in vars(base).values():
            is_users = inspect.isfunction(member) and not base.__module__.startswith("torch.")
            if is_users and get_torchscript_modifier(member) is FunctionModifiers.EXPORT:
                yield member


def _uses(module: nn.Module, code: list[Any]) -> Uses:
    """The uses of the code, and of every method below `module` that has a name that it mentions."""
    uses = Uses()
    for function in code:
        uses.add(function)
    below = [x for x in module.modules() if not is_closed(x)]
    classes = {base for x in below for base in type(x).__mro__} - {nn.Module, object}
    classes = {x for x in classes if x in type(module).__mro__ or x.__module__[:6] != "torch."}
    followed: set[str] = set()
    while names := uses.names - followed:
        followed |= names
        if "super" in names:
            for base in classes.intersection(type(module).__mro__):
                uses.add(vars(base).get("forward"))
        for owner in (*classes, *below):
            for name in (names - {"forward", "__init__"}) & vars(owner).keys():
                uses.add(vars(owner)[name])
    return uses
