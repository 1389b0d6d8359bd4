"""The hash map from integer keys to indices, on which every container is built."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

import sceneops._library  # noqa: F401 - It defines the operators.
from sceneops import _hash_checkpoints as checkpoints
from sceneops import _method_operators as operators
from sceneops._hash_checkpoints import BUFFERS, LOADED_BY_OWNER, Load, State
from sceneops._hash_optimizers import attach_optimizers
from sceneops._hash_rows import RowsOfOwner, announce_resize, erasable, prepare_eviction, writable

Device = torch.device | str | int

# Looked up once, since host overhead dominates a small call.
_hash_find = torch.ops.sceneops.hash_find
_hash_insert = torch.ops.sceneops.hash_insert_
_hash_erase = torch.ops.sceneops.hash_erase_
_hash_erase_values = torch.ops.sceneops.hash_erase_values_


class ASHEngine(nn.Module):
    """A hash map that gives each distinct key, a row of integers, an index in [0, capacity).

    Use the indices to address tensors of your own, or let `HashMap` or `HashEmbedding` hold the
    values. New keys take indices in order of first occurrence, the same on every run and device.
    Threads and CUDA streams may share a map, and each call is atomic. The state is five buffers,
    which `docs/map-state.md` describes.

    The methods take `keys` of shape (N, dim) and move them to the map's device. Keys of another
    dtype are converted with a warning, and must fit `key_dtype`. On CUDA, checking that can cost
    one more synchronisation than the methods state.

    Args:
        dim: The number of integers in a key.
        capacity: The most keys that the map holds. All of it is usable.
        device: The device of the map.
        key_dtype: `torch.int32` or `torch.int64`.
        grow: Whether `insert_keys` and `assign` enlarge a map that is too small, to at least twice
            its capacity. Existing keys keep their indices. On CUDA each insert then synchronises.
    """

    slots: Tensor
    stored_keys: Tensor
    live: Tensor
    heap: Tensor
    meta: Tensor
    # The value tensors of the container that owns this engine, if any.
    rows: list[Tensor] = RowsOfOwner()  # type: ignore[assignment]
    __jit_ignored_attributes__ = ["_owner"]  # noqa: RUF012
    _version = checkpoints.FORMAT_VERSION

    def __init__(
        self,
        dim: int,
        capacity: int,
        device: Device = "cpu",
        key_dtype: torch.dtype = torch.int32,
        *,
        grow: bool = False,
    ) -> None:
        super().__init__()
        state = torch.ops.sceneops.hash_create(dim, capacity, key_dtype, torch.device(device))
        for name, part in zip(BUFFERS, state, strict=True):
            self.register_buffer(name, part)
        self.dim = int(dim)
        self.grow = bool(grow)
        self.rows = None  # type: ignore[assignment]
        self.deviation = 0.0  # The standard deviation of the random rows that growth adds.
        self.has_stale_rows = False  # Whether the container erases keys without zeroing rows.

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            {"rows": None, "_owner": None, "deviation": 0.0, "has_stale_rows": False} | state
        )
        if "rows" not in state:  # Format version 1.
            self.meta[0] = checkpoints.SEALED_VERSION

    @property
    def capacity(self) -> int:
        """The most keys that the map can hold at its present size."""
        return self.stored_keys.size(0)

    @property
    def device(self) -> torch.device:
        """The device of the map's buffers."""
        return self.stored_keys.device

    @torch.jit.export
    def insert_keys(self, keys: Tensor, check: bool = True) -> None:
        """Inserts all of the keys or, if they do not fit, none. Existing keys keep their indices.

        Args:
            keys: (N, dim) keys, which may repeat.
            check: Whether to raise if the keys do not fit, which synchronises on CUDA. With False,
                a map that does not grow never synchronises, and `failed_inserts` counts the
                failure.

        Raises:
            RuntimeError: The keys do not fit, and `check` is set.
        """
        self.assign(keys, check)

    @torch.jit.export
    def assign(self, keys: Tensor, check: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """Inserts keys as `insert_keys` does, and returns their indices.

        Returns:
            `(indices, is_new, ok)`: each key's (N,) int64 index; an (N,) bool mask of the first
            occurrence of each key that was added; and a bool scalar that is False if the keys did
            not fit.
        """
        if self.has_stale_rows:
            zeros = [rows.new_zeros(keys.size(0), rows.size(1)) for rows in self.rows]
            if self.grow:
                return self._insert_growing(keys, zeros, self.rows, check)
            return self._insert_values(keys, zeros, self.rows, check)
        if self.grow:
            return self._insert_growing(keys, [], self.rows, check)
        state = self._state()
        indices, is_new, ok = _hash_insert(*state, converted(keys, state[1]), check)
        return indices, is_new, ok

    @torch.jit.export
    def insert(
        self,
        keys: Tensor,
        values: dict[str, Tensor],
        external_values: dict[str, Tensor],
        check: bool = True,
    ) -> None:
        """Inserts keys, and copies the values of the new ones into tensors that the caller owns.

        A key that is present keeps its values, and a repeated key takes its first ones. This method
        never grows the map, since it cannot grow the caller's tensors.

        Args:
            keys: (N, dim) keys.
            values: (N, ...) tensors by name, with a row for each key.
            external_values: Contiguous (capacity, ...) tensors with the same names and dtypes. The
                row at each new key's index is overwritten in place.
            check: As for `insert_keys`.

        Raises:
            RuntimeError: The keys do not fit, and `check` is set.
        """
        sources, targets = paired(values, external_values)
        self._insert_values(keys, sources, targets, check)

    @torch.jit.export
    def find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Looks up (N, dim) keys, without synchronising with the GPU.

        The exception is the first call after torch has written the buffers, as `.cuda()` does.

        Returns:
            `(indices, masks)`: (N,) int64 indices, and (N,) bools that say which keys were found. A
            missing key gets the index 0, so check its mask.
        """
        slots, stored, _, _, meta = self._state()
        indices, masks = _hash_find(slots, stored, meta, converted(keys, stored))
        return indices, masks

    @torch.jit.export
    def erase(self, keys: Tensor) -> None:
        """Removes (N, dim) keys, without synchronising with the GPU.

        Missing and repeated keys are ignored. The freed indices are the next to be reused. If the
        engine belongs to a container, the container's rows at those indices are zeroed.
        """
        self._erase(keys, self.rows)

    @torch.jit.export
    def clear(self) -> None:
        """Removes all keys, and zeros the rows of the engine's container. The capacity stays."""
        self._clear(self.rows)

    @torch.jit.export
    def size(self) -> int:
        """Returns the number of keys. On CUDA it synchronises."""
        return _to_int(torch.ops.sceneops.hash_counts(self.stored_keys, self.meta)[0])

    @torch.jit.export
    def failed_inserts(self) -> int:
        """Returns the number of inserts that did not fit and could not raise.

        Those are inserts with `check=False`, and those that a CUDA graph replays. On CUDA this call
        synchronises.
        """
        return _to_int(torch.ops.sceneops.hash_counts(self.stored_keys, self.meta)[1])

    @torch.jit.export
    def keys(self) -> Tensor:
        """Returns the (size, dim) keys, by ascending index. On CUDA it synchronises."""
        return self.items()[0]

    @torch.jit.export
    def items(self) -> tuple[Tensor, Tensor]:
        """Lists the map's content, by ascending index. On CUDA it synchronises.

        Returns:
            `(keys, indices)`: (size, dim) keys of `key_dtype`, and their (size,) int64 indices.
        """
        keys, indices = torch.ops.sceneops.hash_items(self.stored_keys, self.live)
        return keys, indices

    @torch.jit.export
    def verify(self) -> None:
        """Checks every value of the buffers, for use after copying raw state into them.

        On CUDA the call synchronises.

        Raises:
            RuntimeError: The map is corrupt.
        """
        size = torch.ops.sceneops.hash_verify(*self._state())
        if int(size) < 0:  # Uses the result, or TorchScript would drop the call as dead code.
            raise RuntimeError("the map is corrupt")

    @torch.jit.export
    def resize(
        self,
        capacity: int,
        old_external_values: dict[str, Tensor] | None = None,
        new_external_values: dict[str, Tensor] | None = None,
    ) -> None:
        """Changes the capacity, and renumbers the keys from 0 to size - 1 in their old order.

        If the engine belongs to a container, the container's rows move with their keys. To keep the
        indices, use `reserve`. On CUDA the call synchronises.

        Args:
            capacity: The new capacity, which must be at least `size()`.
            old_external_values: The caller's (old capacity, ...) tensors by name, if any.
            new_external_values: (capacity, ...) tensors with the same names and dtypes. Each key's
                old row is copied in place to its new index. Give both dicts or neither.
        """
        if old_external_values is not None and new_external_values is not None:
            sources, targets = paired(old_external_values, new_external_values)
            self._resize(capacity, self.rows, sources, targets)
        elif old_external_values is not None or new_external_values is not None:
            raise ValueError("give both old_external_values and new_external_values, or neither")
        else:
            self._resize(capacity, self.rows, [], [])

    @torch.jit.export
    def reserve(self, capacity: int) -> None:
        """Enlarges the map to at least `capacity`, keeping the indices. On CUDA it synchronises."""
        self._reserve(capacity, self.rows)

    @torch.jit.export
    def capacity_for(self, keys: Tensor) -> int:
        """Returns a capacity with which inserting these (N, dim) keys would succeed.

        It is the present capacity if they fit, and else at least twice that. The map does not
        change. On CUDA the call synchronises.
        """
        query = self.moved(keys)
        return _to_int(
            torch.ops.sceneops.hash_capacity_for(self.slots, self.stored_keys, self.meta, query)
        )

    def moved(self, tensor: Tensor) -> Tensor:
        """Returns `tensor` on the map's device, without a copy if it is there already."""
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected a tensor, but got {type(tensor).__name__}")
        return _to_device_of(tensor, self._state()[0])

    def compact_state_dict(self) -> dict[str, Tensor]:
        """Returns a snapshot of the map in torch-ash's format, which `load_state_dict` accepts.

        Unlike `state_dict()`, it is a copy, taken atomically. It is also smaller, and the same on
        every run and device.
        """
        return checkpoints.packed(self._state())

    def extra_repr(self) -> str:
        """Lists the key width, capacity and key dtype for `print(module)`."""
        return f"dim={self.dim}, capacity={self.capacity}, key_dtype={self.stored_keys.dtype}"

    # A container calls these with its rows. Each calls one operator, and so is atomic.

    def _insert_values(
        self, keys: Tensor, values: list[Tensor], rows: list[Tensor], check: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        state = self._state()
        indices, is_new, ok = torch.ops.sceneops.hash_insert_values_(
            *state,
            converted(keys, state[1]),
            [self.moved(source.detach()) for source in values],
            [writable(target) for target in rows],
            check,
        )
        return indices, is_new, ok

    def _insert_growing(
        self, keys: Tensor, values: list[Tensor], rows: list[Tensor], check: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        state = self._state()
        if not torch.jit.is_scripting():
            attach_optimizers(state[1], rows)
        indices, is_new, ok = torch.ops.sceneops.hash_insert_growing_(
            *state,
            converted(keys, state[1]),
            [self.moved(source.detach()) for source in values],
            rows,
            self.deviation,
            check,
        )
        if not torch.jit.is_scripting():
            announce_resize(self)
        return indices, is_new, ok

    def _erase(self, keys: Tensor, rows: list[Tensor], warns: bool = True) -> None:
        state = self._state()
        query = converted(keys, state[1]) if warns else self.moved(keys)
        if not torch.jit.is_scripting():
            prepare_eviction(self, rows)
        if len(rows) == 0:
            _hash_erase(*state, query)
        else:
            _hash_erase_values(*state, query, erasable(rows))

    def _clear(self, rows: list[Tensor]) -> None:
        if not torch.jit.is_scripting():
            prepare_eviction(self, rows)
        torch.ops.sceneops.hash_clear_values_(*self._state(), erasable(rows))

    def _resize(
        self, capacity: int, rows: list[Tensor], sources: list[Tensor], targets: list[Tensor]
    ) -> None:
        if not torch.jit.is_scripting():
            prepare_eviction(self, rows)
        operators.hash_resize_(*self._state(), capacity, rows, sources, targets, self.deviation)
        if not torch.jit.is_scripting():
            announce_resize(self)

    def _reserve(self, capacity: int, rows: list[Tensor]) -> None:
        if not torch.jit.is_scripting():
            attach_optimizers(self._state()[1], rows)
        operators.hash_reserve_(*self._state(), capacity, rows, self.deviation)
        if not torch.jit.is_scripting():
            announce_resize(self)

    def _state(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        if not torch.jit.is_scripting():
            # nn.Module.__getattr__ takes a microsecond each, which matters beside a short kernel.
            held: dict[str, Any] = self._buffers
            return held["slots"], held["stored_keys"], held["live"], held["heap"], held["meta"]
        return self.slots, self.stored_keys, self.live, self.heap, self.meta

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # A container has already loaded its engine, together with its rows.
        if self.__dict__.pop(LOADED_BY_OWNER, False):
            return
        load = Load(state_dict, prefix, *rest)
        state = self._read(load, self.grow)
        if state is not None and self._may_leave_rows(load, state):
            self._take(load, state, [], [])

    def _read(self, load: Load, has_any_capacity: bool) -> State | None:
        """Returns the checkpoint's validated state, or None if it is absent or refused."""
        load.run_hooks(self)
        entries = load.entries()
        load.missing_keys.extend(load.prefix + x for x in checkpoints.missing_names(entries))
        load.unexpected_keys.extend(load.prefix + x for x in checkpoints.unexpected_names(entries))
        try:
            return checkpoints.state_from(entries, self.stored_keys, has_any_capacity, load.assigns)
        except (RuntimeError, TypeError, ValueError) as error:
            load.refuse(str(error))
            return None

    def _may_leave_rows(self, load: Load, state: State) -> bool:
        """Returns whether keys may be loaded without their rows, and reports an error if not."""
        is_harmless = (
            not self.rows
            or self.live.is_meta
            or (len(state[2]) == self.capacity and not self.live.any())
            or (
                self.stored_keys.equal(self.moved(state[1]))
                and self.live.equal(self.moved(state[2]))
            )
        )
        if not is_harmless:
            load.refuse("its keys would get other keys' rows. Load both, or clear the map first")
        return is_harmless

    def _take(self, load: Load, state: State, rows: list[Tensor], loaded: list[Tensor]) -> None:
        if load.assigns:
            self.slots, self.stored_keys, self.live, self.heap, self.meta = state
        elif not self.live.is_meta:
            attach_optimizers(self.stored_keys, rows)
            torch.ops.sceneops.hash_assign_(*self._state(), rows, [*state, *loaded])
            announce_resize(self)


def _to_int(scalar: Tensor) -> int:
    if not torch.jit.is_scripting() and torch.jit.is_tracing():
        # Keep it a tensor, as a traced size is, so that the trace does not record a constant.
        return scalar.cpu()  # type: ignore[return-value]
    return int(scalar)


def _to_device_of(tensor: Tensor, other: Tensor) -> Tensor:
    # A trace records the device of any move, even of one that does nothing.
    return tensor if tensor.device == other.device else tensor.to(other.device)


def converted(keys: Tensor, stored: Tensor) -> Tensor:
    """Moves keys to the device of `stored`, and warns if the operator will convert their dtype."""
    if keys.dtype != stored.dtype and not torch.compiler.is_compiling():
        warnings.warn("keys are converted to the map's key_dtype", stacklevel=3)
    return _to_device_of(keys, stored)


def paired(
    sources: dict[str, Tensor], targets: dict[str, Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the tensors of two dicts with the same names as two lists in matching order."""
    if sorted(sources.keys()) != sorted(targets.keys()):
        raise ValueError(
            f"the values must have the same names, but got {list(sources.keys())} "
            f"and {list(targets.keys())}"
        )
    return [sources[name] for name in targets], list(targets.values())
