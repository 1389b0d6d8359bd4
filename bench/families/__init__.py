"""One module for each family of operators or model. Each has `CONTENDERS` and `rows(device)`."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType

from bench.row import Row


def _families() -> Iterator[ModuleType]:
    for module in pkgutil.iter_modules(__path__):
        yield importlib.import_module(f"{__name__}.{module.name}")


def contenders() -> list[str]:
    return sorted({name for family in _families() for name in family.CONTENDERS})


def rows(device: str) -> Iterator[Row]:
    for family in _families():
        yield from family.rows(device)
