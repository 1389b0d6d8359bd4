"""Roofline bounds from the bytes that a call cannot avoid moving."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from bench.row import Cost


def reading(*inputs: Tensor | int | None) -> Callable[[Any], Cost]:
    """The cost of reading these tensors, or numbers of bytes, and of writing the result once."""
    read = _size_bytes(inputs)
    return lambda result: Cost(read + _size_bytes(result))


def _size_bytes(value: Any) -> int:
    if isinstance(value, Sequence):
        return sum(map(_size_bytes, value))
    return value.nbytes if isinstance(value, Tensor) else value or 0
