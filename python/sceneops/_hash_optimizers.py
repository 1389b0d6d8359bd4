"""Registers optimizer state with the library, so that it moves and is zeroed with a map's rows.

Global hooks around `Optimizer.step` register it for every container, scripted ones included. An
eager container also registers it before each change, which covers state that was loaded from a
checkpoint and has not been through a step yet.
"""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.optim import LBFGS, Adagrad, Optimizer, Rprop
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import sceneops._library  # noqa: F401 - It defines the operators.

_ops = torch.ops.sceneops
_optimizers: "weakref.WeakValueDictionary[int, Optimizer]" = weakref.WeakValueDictionary()
# For each LBFGS, its parameters' shapes and version counters after its last step.
_left_by_lbfgs: "weakref.WeakKeyDictionary[Optimizer, Any]" = weakref.WeakKeyDictionary()


def attach_optimizers(keys: Tensor, storage: list[Tensor]) -> None:
    """Registers each optimizer's state for these tensors, before a call that may move rows."""
    for rows in storage:
        if not rows.requires_grad or torch.compiler.is_compiling() or torch.jit.is_tracing():
            continue
        for reference in _optimizers.valuerefs():
            if state := _state_with_rows(reference(), rows):
                _ops._optimizer_attach(keys, state)


def _state_with_rows(optimizer: Optimizer | None, parameter: Tensor) -> list[Tensor]:
    state = dict(getattr(optimizer, "state", {}).get(parameter, {}))
    if parameter.dim() == 2:
        state.pop("col_var", None)  # Adafactor shares this one row among all rows.
    return [x for x in state.values() if type(x) is Tensor and x.dim() == parameter.dim()]


def _parameters(optimizer: Optimizer) -> list[tuple[dict[str, Any], Tensor]]:
    """Each parameter that holds a map's rows, with its group."""
    known = _ops._optimizer_parameters()
    groups = optimizer.param_groups if known else []
    return [(group, x) for group in groups for x in group["params"] if x._cdata in known]


def _start_new_rows(optimizer: Optimizer, group: dict[str, Any], parameter: Tensor) -> None:
    """Initialises the state of new rows for Rprop and Adagrad, which do not start from zero."""
    state = optimizer.state.get(parameter, {})
    if isinstance(optimizer, Rprop) and "step_size" in state:
        state["step_size"].masked_fill_(state["step_size"] == 0, group["lr"])
    if isinstance(optimizer, Adagrad) and "sum" in state and group["initial_accumulator_value"]:
        state["sum"].masked_fill_(state["sum"] == 0, group["initial_accumulator_value"])


def _shapes_and_versions(optimizer: Optimizer) -> list[tuple[torch.Size, int]]:
    return [(parameter.shape, parameter._version) for _, parameter in _parameters(optimizer)]


class _Arguments(tuple[Any, ...]):
    """A step's arguments, with the leases that keep other threads from moving rows during it.

    The step's frame holds this tuple, so the leases are released even if the step raises.
    """

    leases: list[Tensor]


def _begin(optimizer: Optimizer, arguments: Any, options: Any) -> tuple[Any, Any] | None:
    parameters, held = _parameters(optimizer), _Arguments(arguments)
    held.leases = [
        _ops._optimizer_step_begins(parameter, _state_with_rows(optimizer, parameter))
        for _, parameter in parameters
    ]
    for group, parameter in parameters:
        _start_new_rows(optimizer, group, parameter)
    # LBFGS keeps a flattened history that cannot follow rows, so reset it if they have changed.
    if optimizer in _left_by_lbfgs and _left_by_lbfgs[optimizer] != _shapes_and_versions(optimizer):
        optimizer.state.clear()
        optimizer._numel_cache = None  # type: ignore[attr-defined]
    return (held, options) if parameters else None


def _end(optimizer: Optimizer) -> None:
    for _, parameter in _parameters(optimizer):
        _ops._optimizer_attach(parameter, _state_with_rows(optimizer, parameter))
    if isinstance(optimizer, LBFGS):
        _left_by_lbfgs[optimizer] = _shapes_and_versions(optimizer)


def _has_learned_rows() -> bool:
    return bool(_ops._optimizer_parameters())


# This is torch.compiler.assume_constant_result, without importing Dynamo. It spares a compiled
# optimizer step a graph break unless there is a map to train.
_has_learned_rows._dynamo_marked_constant = True  # type: ignore[attr-defined]
_begin_uncompiled, _end_uncompiled = torch._disable_dynamo(_begin), torch._disable_dynamo(_end)


def _before_step(optimizer: Optimizer, arguments: Any, options: Any) -> tuple[Any, Any] | None:
    return _begin_uncompiled(optimizer, arguments, options) if _has_learned_rows() else None


def _after_step(optimizer: Optimizer, *_: Any) -> None:
    if _has_learned_rows():
        _end_uncompiled(optimizer)


def _new_optimizer(kind: type[Optimizer], *_: Any, **__: Any) -> Optimizer:
    optimizer = object.__new__(kind)
    _optimizers[id(optimizer)] = optimizer
    return optimizer


register_optimizer_step_pre_hook(_before_step)
register_optimizer_step_post_hook(_after_step)
# Torch has no global hook for making an optimizer, or for loading its state.
Optimizer.__new__ = staticmethod(_new_optimizer)  # type: ignore[method-assign, assignment]
