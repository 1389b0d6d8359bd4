"""Finds what a call changes in a model, and so what a file has to keep between calls."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from sceneops._layers import only_watches

_USES = ("eq", "ne", "lt", "le", "gt", "ge", "bool", "mod", "floordiv", "truediv", "and", "rshift")
_TORCHS_OWN = vars(nn.Module()).keys()


class Snapshot:
    """The attributes of a model's modules at one moment. Names are dotted paths."""

    def __init__(self, model: nn.Module) -> None:
        self.values: dict[str, Any] = {}
        for path, module in model.named_modules():
            own = {key: x for key, x in vars(module).items() if key not in _TORCHS_OWN}
            own |= dict(module.named_parameters(recurse=False))
            own |= dict(module.named_buffers(recurse=False))
            self.values |= {f"{path}.{key}".lstrip("."): x for key, x in own.items()}
        # Holding the objects keeps their identities from being reused.
        self._parts = {name: _parts(x) for name, x in self.values.items()}
        self._prints = {name: list(map(_identify, x)) for name, x in self._parts.items()}
        self.tensors = [x for y in self._parts.values() for x in y if isinstance(x, Tensor)]
        self._versions = list(map(_version, self.tensors))

    def has_written(self) -> bool:
        """Returns whether any of the tensors has since been written to in place."""
        return list(map(_version, self.tensors)) != self._versions

    def assigned(self, later: "Snapshot") -> list[str]:
        """Returns the attributes that hold other objects or numbers in `later`."""
        old, new = self._prints, later._prints
        return [name for name in old | new if old.get(name, []) != new.get(name, [])]

    def has_grown(self, later: "Snapshot") -> bool:
        """Returns whether an attribute holds more items in `later`."""
        return any(len(later._parts.get(name, ())) > len(x) for name, x in self._parts.items())


def _parts(value: Any, depth: int = 4) -> list[Any]:
    """The tensors and constants in a value. Modules have entries of their own."""
    if isinstance(value, Tensor | bool | int | float | str | None):
        return [value]
    if isinstance(value, dict):
        items = list(value.values())
    elif isinstance(value, list | tuple | set | deque):
        items = list(value)
    elif hasattr(value, "__array_interface__"):
        return [hash(value.tobytes())]
    else:
        items = [] if callable(value) else list(getattr(value, "__dict__", {}).values())
    return [x for item in items if depth for x in _parts(item, depth - 1)]


def _identify(x: Any) -> Any:
    return id(x) if isinstance(x, Tensor) else repr(x)


def _version(x: Tensor) -> int:
    return 0 if x.is_inference() else x._version


def find_counters(model: nn.Module, names: list[str], call: Callable[[], object]) -> list[str]:
    """Returns those of the named integers that `call` uses for more than counting on.

    A few calls cannot show what such a number does: it may matter in every hundredth.
    """
    used: list[str] = []

    def spy_on(name: str, value: int) -> int:
        def noting(method: str) -> Callable[..., Any]:
            def use(*operands: Any) -> Any:
                used.append(name)
                return getattr(int, method)(*operands)

            return use

        def add(x: int, step: Any) -> Any:
            return spy_on(name, int(x) + step) if type(step) is int else NotImplemented

        methods: dict[str, Any] = {f"__{x}__": noting(f"__{x}__") for x in _USES}
        methods |= {"__add__": add, "__sub__": lambda x, step: x + -step, "__hash__": int.__hash__}
        return type("int", (int,), methods)(value)

    for name in names:
        path, _, key = name.rpartition(".")
        attributes = vars(model.get_submodule(path))
        if type(attributes.get(key)) is int:
            attributes[key] = spy_on(name, attributes[key])
    call()
    return list(dict.fromkeys(used))


@contextmanager
def protecting(model: nn.Module) -> Iterator[None]:
    """Raises `ValueError` if a copy, which runs in the block, reaches `model` itself.

    It can do so by a global name, which copying cannot change.
    """
    advice = "reach it through `self`, and not by a global name"
    names, thread = {id(x): name for name, x in model.named_modules()}, get_ident()

    @only_watches
    def refuse(module: nn.Module, _: Any) -> None:
        if id(module) in names and get_ident() == thread:
            raise ValueError(
                f"a copy of the model calls the original's '{names[id(module)]}'; {advice}"
            )

    before = Snapshot(model)
    try:
        with register_module_forward_pre_hook(refuse):
            yield
    finally:
        for name in before.assigned(Snapshot(model)):
            raise ValueError(f"a copy of the model writes to the original's '{name}'; {advice}")
