"""The base of the containers that own a map and rows of values."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sceneops._hash_checkpoints import LOADED_BY_OWNER, Load
from sceneops._hash_engine import ASHEngine


class ASHModule(nn.Module):
    """A container with an `engine`. Its `row_names` name the tensors with a row for each index."""

    if TYPE_CHECKING:  # TorchScript would take the annotation for an interface.
        engine: ASHEngine
    row_names: list[str]

    def __init__(self, *, grow: bool = False, row_names: Iterable[str] = ()) -> None:
        super().__init__()
        self.engine = None  # type: ignore[assignment]
        self.grow = bool(grow)
        self.row_names = list(row_names)

    @property
    def capacity(self) -> int:
        return self.engine.capacity

    @property
    def device(self) -> torch.device:
        return self.engine.device

    @torch.jit.export
    def reserve(self, capacity: int) -> None:
        """Raises the capacity to at least this. Indices and rows stay."""
        self.engine.reserve(capacity)

    def _make_room(self, keys: Tensor) -> None:
        if self.grow and not torch.jit.is_tracing():
            self.reserve(self.engine.capacity_for(keys))

    def _reserve_with(self, parameter: Tensor, capacity: int, deviation: float) -> None:
        """The parameter's new rows are normal, with that deviation."""
        held = parameter.size(0)
        if capacity <= held:
            return
        rows = with_rows(parameter.detach(), capacity)
        if deviation > 0:
            rows[held:].normal_(0.0, deviation)
        # Whatever may run out of memory comes before the first change.
        grad = _gradient_with_rows(parameter, capacity)
        self.engine.reserve(capacity)
        _adopt_rows(parameter, rows, grad)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        load = Load(state_dict, prefix, *rest)
        load.run_hooks(self)
        if isinstance(self.engine, ASHEngine) and not self._load_engine(load):
            return
        hooks, self._load_state_dict_pre_hooks = self._load_state_dict_pre_hooks, OrderedDict()
        try:
            super()._load_from_state_dict(state_dict, prefix, *rest)
        finally:
            self._load_state_dict_pre_hooks = hooks

    def _load_engine(self, load: Load) -> bool:
        """Keys and rows belong together: if either is bad, this reports it and loads neither."""
        errors = len(load.error_msgs)
        state = self.engine._read(load._replace(prefix=f"{load.prefix}engine."), self.grow)
        self.engine.__dict__[LOADED_BY_OWNER] = True
        capacity = self.capacity if state is None else len(state[1])
        entries, resizes = load.entries(), capacity != self.capacity
        for name in self.row_names:
            shape = (capacity, *getattr(self, name).shape[1:])
            found = getattr(entries.get(name), "shape", None)
            if found != shape and (name in entries or resizes):
                load.refuse(f"size mismatch for {name}: expected {list(shape)}, but got {found}")
        if len(load.error_msgs) > errors:
            return False
        for name in self.row_names if resizes else []:
            rows = getattr(self, name)
            replace_rows(rows, rows.new_zeros(capacity, *rows.shape[1:]))
        if state is not None:
            self.engine._take(state, load.assigns)
        return True


def with_rows(rows: Tensor, count: int) -> Tensor:
    """A copy with zeros up to that many rows."""
    longer = rows.new_zeros([count] + list(rows.shape[1:]))  # noqa: RUF005 - for TorchScript.
    longer[: rows.size(0)] = rows
    return longer


def gradient_of(tensor: Tensor) -> Tensor | None:
    if torch.jit.is_scripting() and not torch.ops.sceneops._has_gradient(tensor):
        return None
    return tensor.grad


def replace_rows(tensor: Tensor, rows: Tensor) -> None:
    """Gives the tensor other memory and keeps its identity. Its gradient follows the new shape."""
    _adopt_rows(tensor, rows, _gradient_with_rows(tensor, rows.size(0)))


def _gradient_with_rows(tensor: Tensor, count: int) -> Tensor | None:
    grad = gradient_of(tensor)
    return None if grad is None else with_rows(grad.detach()[:count], count)


def _adopt_rows(tensor: Tensor, rows: Tensor, grad_rows: Tensor | None) -> None:
    grad = gradient_of(tensor)
    with torch.no_grad():
        tensor.set_(rows)  # type: ignore[call-overload]
        if grad is not None and grad_rows is not None:
            grad.set_(grad_rows)  # type: ignore[call-overload]
