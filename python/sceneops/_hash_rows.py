"""How an engine reaches the rows of its container, so that its own calls leave none behind."""

from typing import Any

import torch
from torch import Tensor, nn

from sceneops._hash_optimizers import attach_optimizers


class Owner:
    """A container's rows. They are looked up anew, since moving or loading may replace them.

    It holds the container's dictionaries: the container itself would make a reference cycle.
    """

    def __init__(self, container: nn.Module, names: list[str]) -> None:
        self.parameters, self.buffers = container._parameters, container._buffers
        self.names = names

    def rows(self) -> list[Tensor]:
        found = [self.parameters.get(name, self.buffers.get(name)) for name in self.names]
        return [rows for rows in found if rows is not None]


class RowsOfOwner:
    """An attribute that is set to an `Owner` or None, and reads as the list of rows.

    TorchScript would compile a property. Of this it keeps the list, with the container's tensors.
    """

    def __get__(self, engine: Any, _: type | None = None) -> list[Tensor]:
        owner = None if engine is None else engine._owner
        return [] if owner is None else owner.rows()

    def __set__(self, engine: Any, owner: Owner | None) -> None:
        # TorchScript looks for attributes by the names in `__dict__`.
        engine.__dict__.update(_owner=owner, rows=None)


def prepare_eviction(engine: Any, rows: list[Tensor]) -> None:
    """Before a call that zeros or renumbers rows."""
    owner = engine._owner
    for name in owner.names if owner else ():
        if name not in owner.parameters and name not in owner.buffers:
            raise RuntimeError(
                f"{name} is computed from other tensors, whose rows would stay behind: remove its "
                "parametrization before erasing or resizing"
            )
    attach_optimizers(engine._buffers["stored_keys"], rows)


def announce_resize(engine: Any) -> None:
    """torch.compile looks at a tensor's shape again only if its module's dictionary has changed."""
    (_touch_outside_the_graph if torch.compiler.is_compiling() else _touch)(engine)


def _touch(engine: Any) -> None:
    owner = engine._owner
    for tensors in (engine._buffers, *((owner.parameters, owner.buffers) if owner else ())):
        for name, tensor in list(tensors.items())[:1]:
            tensors.update([(name, None), (name, tensor)])  # One step, for other threads.


_touch_outside_the_graph = torch._disable_dynamo(_touch)


def writable(rows: Tensor) -> Tensor:
    """Rows for an operator to write to. A compiler refuses that for a parameter.

    Otherwise they go as they are: only the operator may look at what another thread can resize.
    """
    return rows.detach() if torch.compiler.is_compiling() else rows


def erasable(storage: list[Tensor]) -> list[Tensor]:
    """The same for an operator that zeros rows. In a compiled graph it finds no gradients."""
    if not torch.jit.is_scripting() and torch.compiler.is_compiling():
        return _detached_with_gradients(storage)
    return storage


def _detached_with_gradients(storage: list[Tensor]) -> list[Tensor]:
    gradients = [rows.grad for rows in storage if rows.grad is not None]
    return [rows.detach() for rows in storage + gradients]
