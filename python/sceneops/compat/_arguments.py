"""Argument handling that several of the replacements share."""

from typing import Any

import torch
from torch import Tensor

from sceneops._correlation import IntOrPair, _as_list
from sceneops._numbers import plain


def pair(name: str, value: IntOrPair) -> tuple[int, int]:
    """Returns an int or a pair as (height, width)."""
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript needs a separate `if`.
        if isinstance(value, str):  # Such as the padding "same" of `nn.Conv2d`.
            raise TypeError(f"{name} must be an int or a pair, but got '{value}'")
    values = _as_list(value)
    if len(values) != 2:
        raise ValueError(f"{name} must be an int or a pair, but got {values}")
    return values[0], values[1]


def height_and_width(output_size: IntOrPair) -> tuple[int, int]:
    """`pair` for a pooler's `output_size`."""
    return pair("output_size", output_size)


def as_scale(value: float) -> Any:
    """Converts a module's attribute to float, since TorchScript does not accept an int for one."""
    return plain(value) * 1.0


def on_device_of(boxes: Tensor, labels: Tensor) -> Tensor:
    """Returns `labels` on the device of `boxes`."""
    # A trace would record the device of a move, even of one that does nothing.
    return labels if labels.device == boxes.device else labels.to(boxes.device)


def are_equal(size: int, other: int) -> bool:
    """Compares two sizes. Under the compiler it asserts equality, as they may depend on data."""
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript needs a separate `if`.
        if torch.compiler.is_compiling():
            torch._check(size == other)
            return True
    return size == other


def at_least_one(size: int) -> int:
    """Returns `max(size, 1)` without a branch, which a trace or a data-dependent size forbids."""
    if not torch.jit.is_scripting():
        if isinstance(size, Tensor):
            return size.clamp(min=1)
        if isinstance(size, torch.SymInt):
            return torch.sym_max(size, 1)
    return max(size, 1)
