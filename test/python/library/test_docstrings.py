"""Every public module, class, function, method and property has a docstring for `help()`."""

import dataclasses
import importlib
import inspect
import pkgutil
from typing import NamedTuple

from torch import nn

import sceneops


def is_ours(value):
    module = str(getattr(value, "__module__", ""))
    return module.partition(".")[0] == "sceneops" or module == __name__  # The test's own classes.


def public_modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def has_docstring(value):
    text = (value.__doc__ or "").strip()
    # A dataclass or a named tuple that has none gets its signature instead.
    return bool(text) and not (inspect.isclass(value) and text.startswith(f"{value.__name__}("))


def undocumented_members(cls):
    """An override may rely on the docstring of a base class of ours, but not on torch's."""
    definitions = {}
    for base in filter(is_ours, cls.__mro__):
        for name, member in vars(base).items():
            member = getattr(member, "__func__", member)  # Static and class methods.
            if not name.startswith("_") and (callable(member) or isinstance(member, property)):
                definitions.setdefault(name, []).append(member)
    return [name for name, members in definitions.items() if not any(map(has_docstring, members))]


def undocumented(module):
    if not has_docstring(module):
        yield module.__name__
    for name, value in vars(module).items():
        if name.startswith("_") or not (callable(value) and is_ours(value)):
            continue
        if not has_docstring(value):
            yield f"{module.__name__}.{name}"
        if inspect.isclass(value):
            yield from (f"{module.__name__}.{name}.{x}" for x in undocumented_members(value))


def test_every_public_name_has_a_docstring():
    modules = list(public_modules(sceneops))
    names = {module.__name__ for module in modules}
    assert {"sceneops.compat.mmcv", "sceneops.models.pwcnet.layers"} <= names
    assert [name for module in modules for name in undocumented(module)] == []


def test_generated_and_torch_docstrings_do_not_count():
    @dataclasses.dataclass
    class Record:
        size: int

    class Pair(NamedTuple):
        first: int

    class Base(nn.Module):
        def reset(self):
            """Documented here for the subclass too."""

        @property
        def size(self): ...

    class Layer(Base):
        def forward(self): ...

        def reset(self): ...

        @classmethod
        def build(cls): ...

    assert not any(map(has_docstring, (Record, Pair, Layer)))
    assert sorted(undocumented_members(Layer)) == ["build", "forward", "size"]
