"""`script`, `trace`, `freeze`, `save` and `load` of TorchScript, on every supported torch.

torch 2.16 has none of these names in `torch.jit`. It keeps the functions in the private modules
that have always defined them.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace, trace_module

__all__ = ["freeze", "load", "save", "script", "trace", "trace_module"]


@contextmanager
def without_deprecation_warnings() -> Iterator[None]:
    """For commands, whose users cannot act on a warning about the calls inside."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit.* is deprecated")
        yield
