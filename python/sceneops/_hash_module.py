"""The base class of the containers that pair a hash map with tensors of values."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sceneops._hash_checkpoints import BUFFERS, FORMAT_VERSION, LOADED_BY_OWNER, Load, packed
from sceneops._hash_engine import ASHEngine
from sceneops._hash_rows import Owner


class ASHModule(nn.Module):
    """The base class of `HashSet`, `HashMap`, `HashEmbedding` and the grids.

    A container owns an `ASHEngine` and some tensors with one row for each of the engine's indices.
    The rows follow their keys when the map grows, is resized or is loaded. A subclass assigns
    `self.engine` and registers those tensors after calling this constructor.

    Args:
        grow: Whether the container's inserts enlarge it when it is too small.
        row_names: The names of the parameters and buffers that have a row for each index.

    Attributes:
        engine: The `ASHEngine` that holds the keys.
    """

    if TYPE_CHECKING:  # TorchScript would take the annotation for an interface.
        engine: ASHEngine
    row_names: list[str]
    _version = FORMAT_VERSION
    # Subclasses override these, which become the engine's `deviation` and `has_stale_rows`.
    _deviation = 0.0
    _has_stale_rows = False

    def __init__(self, *, grow: bool = False, row_names: Iterable[str] = ()) -> None:
        super().__init__()
        self.engine = None  # type: ignore[assignment]
        self.grow = bool(grow)
        self.row_names = list(row_names)

    def __setattr__(self, name: str, value: Any) -> None:
        owner = getattr(value, "_owner", None) if name == "engine" else None
        if owner is not None and self.row_names and owner.buffers is not self._buffers:
            raise ValueError("this engine moves another container's rows, and cannot be shared")
        super().__setattr__(name, value)
        if name == "engine":
            self._own_engine()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._own_engine()

    def _own_engine(self) -> None:
        if isinstance(self.engine, ASHEngine) and self.row_names:
            self.engine.rows = Owner(self, self.row_names)  # type: ignore[assignment]
            self.engine.deviation = self._deviation
            self.engine.has_stale_rows = self._has_stale_rows

    @property
    def capacity(self) -> int:
        """The most keys, or blocks of a grid, that the container can hold at its present size."""
        return self.engine.capacity

    @property
    def device(self) -> torch.device:
        """The device of the container's hash map."""
        return self.engine.device

    @torch.jit.export
    def reserve(self, capacity: int) -> None:
        """Enlarges the container to at least `capacity`. Keys keep their indices and their rows.

        Parameters keep their identity, and their gradients and optimizer state grow with them. On
        CUDA the call synchronises.

        Raises:
            RuntimeError: It must grow, but a CUDA graph or DistributedDataParallel holds the rows.
        """
        self.engine._reserve(capacity, self._rows())

    def compact_state_dict(self) -> dict[str, Tensor]:
        """Returns a snapshot with the keys in torch-ash's format, which `load_state_dict` accepts.

        Unlike in `state_dict()`, the keys and their rows are copies, taken in one atomic step.
        """
        engine = self.engine
        copies = torch.ops.sceneops.hash_copy(engine.stored_keys, [*engine._state(), *engine.rows])
        entries = self.state_dict()
        for name in BUFFERS:
            del entries[f"engine.{name}"]
        entries.update(zip(self.row_names, copies[len(BUFFERS) :], strict=True))
        entries.update({f"engine.{k}": x for k, x in packed(copies[: len(BUFFERS)]).items()})
        return entries

    def _rows(self) -> list[Tensor]:
        """Returns the tensors with a row for each index.

        Containers override this, because the engine's list goes stale when a scripted container
        moves to another device.
        """
        return self.engine.rows

    def _assign(self, keys: Tensor, check: bool = True) -> Tensor:
        """Inserts the keys, and gives their indices."""
        if self.grow:
            return self.engine._insert_growing(keys, [], self._rows(), check)[0]
        if not torch.jit.is_scripting():  # Saves a microsecond in nn.Module.__getattr__.
            engine: Any = self._modules["engine"]
            return engine.assign(keys, check)[0]
        return self.engine.assign(keys, check)[0]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        load = Load(state_dict, prefix, *rest)
        load.run_hooks(self)
        if isinstance(self.engine, ASHEngine) and not self._load_keys_and_rows(load):
            return
        hooks, self._load_state_dict_pre_hooks = self._load_state_dict_pre_hooks, OrderedDict()
        try:
            super()._load_from_state_dict(state_dict, prefix, *rest)
        finally:
            self._load_state_dict_pre_hooks = hooks

    def _check_entries(self, load: Load) -> None:
        """A hook in which a subclass can refuse a checkpoint before the map is loaded."""

    def _load_keys_and_rows(self, load: Load) -> bool:
        """Loads both, or reports an error and loads neither. Returns whether there was no error."""
        errors, engine = len(load.error_msgs), self.engine
        state = engine._read(load._replace(prefix=f"{load.prefix}engine."), self.grow)
        engine.__dict__[LOADED_BY_OWNER] = True
        self._check_entries(load)
        capacity = self.capacity if state is None else len(state[1])
        entries, resizes = load.entries(), capacity != self.capacity
        for name in self.row_names:
            shape = (capacity, *getattr(self, name).shape[1:])
            found = getattr(entries.get(name), "shape", None)
            if found != shape and (name in entries or resizes):
                load.refuse(f"size mismatch for {name}: expected {list(shape)}, but got {found}")
        rows = {name: getattr(self, name) for name in self.row_names if name in entries}
        if state is not None and len(load.error_msgs) == errors and len(rows) < len(self.row_names):
            engine._may_leave_rows(load, state)
        if len(load.error_msgs) > errors:
            return False
        if state is None:
            return True
        if load.assigns:
            engine._take(load, state, [], [])
            # The keys are a copy, so the rows must not stay shared with the source either.
            load.state_dict.update({load.prefix + x: entries[x].detach().clone() for x in rows})
            for name, own in rows.items() if resizes else ():  # Torch compares the shapes first.
                own.data = own.new_empty(entries[name].shape)
        else:
            loaded = [entries[name].detach().to(own) for name, own in rows.items()]
            engine._take(load, state, list(rows.values()), loaded)
            # Makes torch's own copy a no-op, so it cannot overwrite rows added by another thread.
            load.state_dict.update({load.prefix + name: own for name, own in rows.items()})
        return True
