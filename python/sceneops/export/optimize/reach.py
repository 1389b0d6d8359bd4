"""Finds what code that was not traced may do to the modules below its own, from the names in it."""

import inspect
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from sceneops._layers import is_closed

from .bytecode import Uses, is_users

# With these, code gets a module's children without naming them.
_LISTING = {"_modules", "children", "named_children"}
# With these it reads every tensor below.
_READING = {"parameters", "named_parameters", "_parameters", "state_dict", "get_parameter"}
# With these it may do anything to any module below.
_SEARCHING = {"modules", "named_modules", "get_submodule", "load_state_dict"}
_SEARCHING |= {"register_forward_hook", "register_forward_pre_hook"}
# With these it may change a module that it holds, or notice that its class has changed.
_CHANGING = {"setattr", "delattr", "type"}


class Reach:
    """What `code`, a list of functions that get `module`, may do. It errs on the side of more.

    The code *holds* a module that it uses in any other way than `parent.name(...)`.

    Attributes:
        called: The modules that it seems to call.
        held: The modules below that it holds, each with the plain attributes that it names.
        entered: Those of them whose tensors, children or methods it names.
        read: The modules whose own tensors it may read.
        changed: The modules whose attributes it may change.
        is_unbounded: Whether it may do anything below, or chooses the precision there itself.
    """

    def __init__(self, module: nn.Module, code: list[Any]) -> None:
        self._module, self._uses = module, Uses()
        self.called: list[nn.Module] = []
        for function in code:
            self._uses.add(function)
        holdings = self._follow_methods()
        names = self._uses.names
        self.is_unbounded = bool(
            self._uses.called & _SEARCHING or names & {"autocast", "functional_call"}
        )
        self.held = {x: names & vars(x).keys() for x in holdings if x is not module}
        self.entered = {x for x in self.held if names & _contents(x)}
        self.read = {x for x in holdings if names & _tensors(x)}
        self.read.update(module.modules() if names & _READING else ())
        self.changed = set(filter(self._may_change, holdings))
        if "train" in self._uses.called:
            self.changed.update(x for held in holdings for x in held.modules())

    def _follow_methods(self) -> list[nn.Module]:
        """Adds the methods that the code names of the modules that it holds, and returns those."""
        names: set[str] = set()
        while True:
            self.called = []
            holdings = list(self._holdings(self._module))
            if names == self._uses.names:
                return holdings
            names = self._uses.names
            own = type(self._module).__mro__[:-1]
            owners = {*own, *holdings}
            owners |= {base for x in holdings for base in type(x).__mro__ if is_users(base)}
            for owner in owners - {nn.Module}:
                inherits = "super" in names and owner in own
                for name in (names & vars(owner).keys()) - {"__init__"}:
                    if name != "forward" or inherits:
                        self._uses.add(vars(owner)[name])

    def _holdings(self, parent: nn.Module, is_named: bool = True) -> Iterator[nn.Module]:
        yield parent
        uses = self._uses
        is_container = hasattr(type(parent), "__iter__") or hasattr(type(parent), "__getitem__")
        is_looked_up = is_named and "getattr" in uses.globals
        is_listed = is_container or is_looked_up or uses.names & _LISTING
        for name, child in parent._modules.items():
            if child is None:
                continue
            if is_listed or name in uses.called:
                self.called.append(child)
            if (is_listed or name in uses.taken) and not is_closed(child):
                yield from self._holdings(child, is_container or name in uses.taken)

    def _may_change(self, held: nn.Module) -> bool:
        uses, tensors = self._uses, _tensors(held)
        lists = {name for name, x in vars(held).items() if isinstance(x, list | dict)}
        return bool(
            uses.stored & {*vars(held), *dir(type(held)), *tensors, *held._modules}
            or uses.mutated & tensors
            or uses.taken & (lists - {"_modules"})
            or (held is not self._module and uses.globals & _CHANGING)
        )


def _tensors(module: nn.Module) -> set[str]:
    plain = (name for name, x in vars(module).items() if isinstance(x, Tensor))
    return {*module._parameters, *module._buffers, *plain}


def _contents(module: nn.Module) -> set[str]:
    """The names of its tensors and children, and of the methods that `nn.Module` lacks."""
    methods = {
        name
        for base in type(module).__mro__
        for name, member in vars(base).items()
        if inspect.isroutine(member) or isinstance(member, property)
    }
    return {*_tensors(module), *module._modules, *(methods - set(dir(nn.Module)))}
