"""Links an engine to its container's rows, so that calls on the engine update those too."""

from typing import Any

import torch
from torch import Tensor, nn

from sceneops._hash_optimizers import attach_optimizers


class Owner:
    """Finds a container's rows by name on each use, since `to` or a load may replace the tensors.

    It holds the container's dictionaries, because the container itself would make a reference
    cycle.
    """

    def __init__(self, container: nn.Module, names: list[str]) -> None:
        self.parameters, self.buffers = container._parameters, container._buffers
        self.names = names

    def rows(self) -> list[Tensor]:
        found = [self.parameters.get(name, self.buffers.get(name)) for name in self.names]
        return [rows for rows in found if rows is not None]


class RowsOfOwner:
    """A descriptor that is assigned an `Owner` or None, and reads as the owner's list of rows.

    TorchScript would try to compile a property. For a descriptor it stores the list instead, whose
    tensors are the container's own.
    """

    def __get__(self, engine: Any, _: type | None = None) -> list[Tensor]:
        owner = None if engine is None else engine._owner
        return [] if owner is None else owner.rows()

    def __set__(self, engine: Any, owner: Owner | None) -> None:
        # TorchScript looks for attributes by the names in `__dict__`.
        engine.__dict__.update(_owner=owner, rows=None)


def prepare_eviction(engine: Any, rows: list[Tensor]) -> None:
    """Checks that the rows can be zeroed or renumbered, and registers their optimizer state."""
    owner = engine._owner
    for name in owner.names if owner else ():
        if name not in owner.parameters and name not in owner.buffers:
            raise RuntimeError(
                f"{name} is computed from other tensors, whose rows would stay behind: remove its "
                "parametrization before erasing or resizing"
            )
    attach_optimizers(engine._buffers["stored_keys"], rows)


def announce_resize(engine: Any) -> None:
    """Makes `torch.compile` check shapes again, which it does only if a module's dict changes."""
    (_touch_outside_the_graph if torch.compiler.is_compiling() else _touch)(engine)


def _touch(engine: Any) -> None:
    owner = engine._owner
    for tensors in (engine._buffers, *((owner.parameters, owner.buffers) if owner else ())):
        for name, tensor in list(tensors.items())[:1]:
            tensors.update([(name, None), (name, tensor)])  # Atomic under the GIL.


_touch_outside_the_graph = torch._disable_dynamo(_touch)


def writable(rows: Tensor) -> Tensor:
    """Returns rows for an operator to mutate, detached only under `torch.compile` or export.

    The compiler refuses to mutate a parameter. In eager mode the tensor is passed untouched,
    because another thread may be resizing it, and only the operator holds the map's lock.
    """
    return rows.detach() if torch.compiler.is_compiling() else rows


def erasable(storage: list[Tensor]) -> list[Tensor]:
    """`writable` for an operator that zeros rows.

    In a compiled graph the operator cannot find the rows' gradients, so they are added to the list.
    """
    if not torch.jit.is_scripting() and torch.compiler.is_compiling():
        return _detached_with_gradients(storage)
    return storage


def _detached_with_gradients(storage: list[Tensor]) -> list[Tensor]:
    gradients = [rows.grad for rows in storage if rows.grad is not None]
    return [rows.detach() for rows in storage + gradients]
