"""Decides which modules get a new `forward`, from the root down.

A module that cannot be traced keeps its code, and `reach` tells what that needs of those below.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch._jit_internal import FunctionModifiers, get_torchscript_modifier

from sceneops import _layers as layers

from .aliases import Aliases
from .bytecode import Untraceable
from .fusion import Program, TensorPool
from .reach import Reach
from .tracing import Trace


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
        aliases = Aliases(root)
        self._shared = aliases.shared
        self._volatile = aliases.foreign  # Their attributes may change between calls.
        self._entered: set[nn.Module] = set()  # Untraced code uses what they contain.
        self._asked: dict[nn.Module, set[str]] = {}  # The plain attributes that it may read.
        self.has_scripted_parts = False
        # Code that is met late can overturn what was assumed of a module that two parents share.
        while True:
            self.programs: dict[nn.Module, Program] = {}
            self.replacements: dict[nn.Module, nn.Module] = {}
            self._visited: set[nn.Module] = set()
            self._assumed_fixed: set[nn.Module] = set()
            # The modules whose own weights may be read.
            self._needed = {x for module in aliases.modules for x in module.modules()}
            for module in root.modules():
                exported = [] if layers.is_closed(module) else list(_exported_methods(module))
                if exported and not self._replace(module):  # A replacement brings its own.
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
        if layers.is_closed(module):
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
        forward = type(module).forward  # A `ModuleList` has none.
        code = [None if forward is nn.Module.forward else forward, vars(module).get("forward")]
        if type(module).__call__ is not nn.Module.__call__:
            code.append(type(module).__call__)
        self._follow_untraced(module, code)
        for child in module.children():  # The code may have them by other names.
            self._visit(child)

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
            trace = Trace(module, self._volatile, self._shared)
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

    def _follow_untraced(self, module: nn.Module, code: list[Any]) -> None:
        reach = Reach(module, code)
        if reach.is_unbounded:
            for found in (self._needed, self._volatile, self._visited):
                found.update(module.modules())
            return
        self._needed |= reach.read
        self._volatile |= reach.changed
        self._entered |= reach.entered
        for held, attributes in reach.held.items():
            self._asked.setdefault(held, set()).update(attributes)
        for child in reach.called:
            self._visit(child)
        # A module that is only looked into must still work if it is called, but need not be quick.
        for held in reach.held:
            self._visit(held, may_rewrite=held not in reach.entered)


def _exported_methods(module: nn.Module) -> Iterator[Any]:
    for base in type(module).__mro__:
        for member in vars(base).values():
            is_users = inspect.isfunction(member) and not base.__module__.startswith("torch.")
            if is_users and get_torchscript_modifier(member) is FunctionModifiers.EXPORT:
                yield member
