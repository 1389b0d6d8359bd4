"""Shows the library each optimizer's state for a container's rows, which then moves with them."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import sceneops._library  # noqa: F401 - It defines the operators.

_ops = torch.ops.sceneops


def _states(optimizer: Optimizer) -> list[tuple[Tensor, list[Tensor]]]:
    """Each parameter that holds a map's rows, and its state that may have rows too."""
    # Only the library knows those of a scripted container.
    known = () if torch.compiler.is_compiling() else _ops._optimizer_parameters()
    if not known:
        return []
    return [
        (parameter, _with_rank(optimizer.state.get(parameter, {}), parameter.dim()))
        for group in optimizer.param_groups
        for parameter in group["params"]
        if parameter._cdata in known
    ]


def _with_rank(state: dict[str, Any], rank: int) -> list[Tensor]:
    return [x for x in state.values() if type(x) is Tensor and x.dim() == rank]


def _before_step(optimizer: Optimizer, *_: Any) -> None:
    for parameter, state in _states(optimizer):
        _ops._optimizer_step_begins(parameter, state)


def _after_step(optimizer: Optimizer, *_: Any) -> None:
    for parameter, state in _states(optimizer):
        _ops._optimizer_step_ends(parameter, state)


register_optimizer_step_pre_hook(_before_step)
register_optimizer_step_post_hook(_after_step)
