"""One module for each family of operators or model. Each defines `rows(device)`."""

import importlib
import pkgutil
from collections.abc import Iterator

from bench.row import Row


def rows(device: str) -> Iterator[Row]:
    for module in pkgutil.iter_modules(__path__):
        yield from importlib.import_module(f"{__name__}.{module.name}").rows(device)
