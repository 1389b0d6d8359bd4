"""Modules that bear another library's names, and placeholders for what sceneops lacks."""

import importlib.util
import sys
from collections.abc import Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Callers such as OpenPCDet import these to tell spconv 1 from spconv 2.
_OF_OTHER_VERSIONS = {"spconv.utils.VoxelGenerator", "spconv.utils.VoxelGeneratorV2"}


class _Missing(type):
    """A placeholder is a class, so that callers can register it, derive from it and test for it."""

    _original: str

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"sceneops stands in for {cls._original}, but does not have it")

    def __bool__(cls) -> bool:
        return cls() if cls.__name__.isupper() else True  # A constant may be a flag.

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") or "_original" not in vars(cls):
            raise AttributeError(name)
        return _placeholder(cls._original, name)  # Such as the `apply` of a function.


def _placeholder(owner: str, name: str) -> type:
    return _Missing(name, (), {"__module__": owner, "_original": f"{owner}.{name}"})


class StandIn(ModuleType):
    """A package in which every public name and every submodule exists."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or f"{self.__name__}.{name}" in _OF_OTHER_VERSIONS:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return vars(self).setdefault(name, _placeholder(self.__name__, name))


class _Finder(MetaPathFinder, Loader):
    """Finds an empty stand-in for each further submodule of a stand-in."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        is_ours = isinstance(sys.modules.get(fullname.rpartition(".")[0]), StandIn)
        exists = is_ours and fullname not in _OF_OTHER_VERSIONS
        return ModuleSpec(fullname, self, is_package=True) if exists else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is no code to run."""


_FINDER = _Finder()


def add_stand_in(name: str, members: Mapping[str, Any]) -> None:
    """Makes `name` importable with these members. Its parent must be imported already."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)
    spec = ModuleSpec(name, _FINDER, is_package=True)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(members)
    parent, _, child = name.rpartition(".")
    if parent:
        vars(sys.modules[parent]).setdefault(child, module)  # In mmcv.ops, `nms` is a function too.
