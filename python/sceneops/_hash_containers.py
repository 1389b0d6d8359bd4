"""`HashSet`, `HashMap` and `HashEmbedding`, with torch-ash's arguments."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Final

import torch
from torch import Tensor, nn

from sceneops._hash_engine import ASHEngine, Device, converted, paired
from sceneops._hash_module import ASHModule


class HashSet(ASHModule):
    """A set of keys, each a row of integers.

    The methods take `keys` of shape (N, key_dim), and move and convert them as `ASHEngine` does.

    Args:
        key_dim: The number of integers in a key.
        capacity: The most keys that the set holds.
        device: The device of the set.
        key_dtype: `torch.int32` or `torch.int64`.
        grow: Whether `insert` enlarges a set that is too small.
    """

    def __init__(
        self,
        key_dim: int,
        capacity: int,
        device: Device = "cpu",
        key_dtype: torch.dtype = torch.int32,
        *,
        grow: bool = False,
    ) -> None:
        super().__init__(grow=grow)
        self.engine = ASHEngine(key_dim, capacity, device, key_dtype)
        self.key_dim = int(key_dim)

    @torch.jit.export
    def insert(self, keys: Tensor, check: bool = True) -> None:
        """Adds all of the keys or, if they do not fit, none.

        Args:
            keys: (N, key_dim) keys, which may repeat or be present already.
            check: Whether to raise if the keys do not fit, which synchronises on CUDA. With False,
                `engine.failed_inserts()` counts the failure instead.

        Raises:
            RuntimeError: The keys do not fit, and `check` is set.
        """
        self._assign(keys, check)

    @torch.jit.export
    def find(self, keys: Tensor) -> Tensor:
        """Looks up (N, key_dim) keys, without synchronising with the GPU.

        Returns:
            (N,) bools that say which keys are in the set.
        """
        return self.engine.find(keys)[1]

    @torch.jit.export
    def erase(self, keys: Tensor) -> None:
        """Removes (N, key_dim) keys, without synchronising. Missing and repeated ones are fine."""
        self.engine.erase(keys)

    @torch.jit.export
    def clear(self) -> None:
        """Removes all keys. The capacity stays."""
        self.engine.clear()

    @torch.jit.export
    def size(self) -> int:
        """Returns the number of keys. On CUDA it synchronises."""
        return self.engine.size()

    @torch.jit.export
    def resize(self, new_capacity: int) -> None:
        """Changes the capacity, which must stay at least `size()`. On CUDA it synchronises."""
        self.engine.resize(new_capacity)

    @torch.jit.export
    def keys(self) -> Tensor:
        """Returns the (size, key_dim) keys, by ascending index. On CUDA it synchronises."""
        return self.engine.keys()


class HashMap(ASHModule):
    """A hash map from keys, each a row of integers, to rows of float32 values.

    The first values inserted for a key stay until it is erased. Values have no gradient; for
    learned ones use `HashEmbedding`. The methods take `keys` of shape (N, key_dim), and move and
    convert them as `ASHEngine` does.

    Args:
        key_dim: The number of integers in a key.
        value_dims: The width of a value, or a list or dict of widths for several values per key.
            The methods then take and return a tensor, a list or a dict to match. The storage is in
            buffers named `default`, or `default_0`, `default_1` and so on, or by the dict's keys.
        capacity: The most keys that the map holds.
        device: The device of the map.
        key_dtype: `torch.int32` or `torch.int64`.
        grow: Whether `insert` enlarges a map that is too small.
    """

    is_single: Final[bool]
    is_list: Final[bool]
    _has_stale_rows = True  # Erasing need not zero rows, since an insert overwrites them.

    def __init__(
        self,
        key_dim: int,
        value_dims: int | Sequence[int] | Mapping[str, int],
        capacity: int,
        device: Device = "cpu",
        key_dtype: torch.dtype = torch.int32,
        *,
        grow: bool = False,
    ) -> None:
        widths = _named_widths(value_dims)
        super().__init__(grow=grow, row_names=widths)
        self.engine = ASHEngine(key_dim, capacity, device, key_dtype)
        self.key_dim = int(key_dim)
        self.value_dims = value_dims
        self.is_single = isinstance(value_dims, Integral)
        self.is_list = isinstance(value_dims, Sequence)
        for name, width in widths.items():
            if hasattr(self, name):
                raise ValueError(f"value_dims cannot use {name!r}, which names part of the map")
            rows = torch.zeros(capacity, width, dtype=torch.float32, device=device)
            self.register_buffer(name, rows)

    @property
    def values(self) -> dict[str, Tensor]:
        """The (capacity, width) storage of each value, by buffer name. Row i belongs to index i.

        These are views, so writing to them changes the map. Get them again after the map has grown
        or been resized, since they keep pointing to the old memory.
        """
        return {name: rows.detach() for name, rows in self._storage().items()}

    def _storage(self) -> dict[str, Tensor]:
        rows = self._rows()
        return {name: rows[place] for place, name in enumerate(self.row_names)}

    def _rows(self) -> list[Tensor]:
        if not torch.jit.is_scripting():
            held: dict[str, Any] = self._buffers  # Avoids the slow nn.Module.__getattr__.
            return [held[name] for name in self.row_names]
        storage: list[Tensor] = []
        for name, rows in self.named_buffers():
            if name in self.row_names:
                storage.append(rows)
        return storage

    @torch.jit.export
    def insert(
        self, keys: Tensor, values: Tensor | list[Tensor] | dict[str, Tensor], check: bool = True
    ) -> None:
        """Inserts all of the keys with their values or, if they do not fit, none.

        A key that is present keeps its values, and a repeated key takes its first ones.

        Args:
            keys: (N, key_dim) keys.
            values: An (N, width) float32 tensor, or a list or dict of them to match `value_dims`.
            check: Whether to raise if the keys do not fit, which synchronises on CUDA. With False,
                `engine.failed_inserts()` counts the failure instead.

        Raises:
            RuntimeError: The keys do not fit, and `check` is set.
        """
        named: dict[str, Tensor] = {}
        if isinstance(values, Tensor):
            named["default"] = values
        elif isinstance(values, (list, tuple)):
            for place, rows in enumerate(values):
                named[f"default_{place}"] = rows
        else:
            named = values
        sources, targets = paired(named, self._storage())
        if self.grow:
            self.engine._insert_growing(keys, sources, targets, check)
        else:
            self.engine._insert_values(keys, sources, targets, check)

    def find(self, keys: Tensor, return_indices: bool = True, return_values: bool = False) -> Any:
        """Looks up keys, with torch-ash's choice of results. In TorchScript, use `lookup`.

        Args:
            keys: (N, key_dim) keys.
            return_indices: Whether to return the indices.
            return_values: Whether to return the values. At least one of the two must be True.

        Returns:
            The `(masks, indices, values)` of `lookup`, without those that were not asked for.
        """
        _require_either(return_indices, return_values)
        if not return_values:
            return self.engine.find(keys)[::-1]
        masks, indices, values = self.lookup(keys)
        return (masks, indices, values) if return_indices else (masks, values)

    def items(self, return_indices: bool = True, return_values: bool = False) -> Any:
        """Lists the content, with torch-ash's choice of results. In TorchScript, use `entries`.

        Args:
            return_indices: Whether to return the indices.
            return_values: Whether to return the values. At least one of the two must be True.

        Returns:
            The `(keys, indices, values)` of `entries`, without those that were not asked for.
        """
        _require_either(return_indices, return_values)
        if not return_values:
            return self.engine.items()
        keys, indices, values = self.entries()
        return (keys, indices, values) if return_indices else (keys, values)

    # No return annotations below: TorchScript compiles only one form of the values, and infers it.

    @torch.jit.export
    def lookup(self, keys: Tensor):  # type: ignore[no-untyped-def]
        """Looks up (N, key_dim) keys and copies their values, without synchronising with the GPU.

        Returns:
            `(masks, indices, values)`: (N,) bools that say which keys were found, (N,) int64
            indices, and (N, width) values in the form of `value_dims`. A missing key gets the index
            0 and values of zero. The mask comes first, unlike in `ASHEngine.find`.
        """
        slots, stored, _, _, meta = self.engine._state()
        indices, masks, values = torch.ops.sceneops.hash_lookup(
            slots, stored, meta, converted(keys, stored), self._rows()
        )
        return masks, indices, self._in_own_form(values)

    @torch.jit.export
    def entries(self):  # type: ignore[no-untyped-def]
        """Copies the map's content, by ascending index. On CUDA it synchronises.

        Returns:
            `(keys, indices, values)`: (size, key_dim) keys, (size,) int64 indices, and
            (size, width) values in the form of `value_dims`.
        """
        _, stored, live, _, _ = self.engine._state()
        keys, indices, values = torch.ops.sceneops.hash_entries(stored, live, self._rows())
        return keys, indices, self._in_own_form(values)

    def _in_own_form(self, values: list[Tensor]):  # type: ignore[no-untyped-def]
        if self.is_single:
            return values[0]
        elif self.is_list:
            return values
        else:
            return {name: values[place] for place, name in enumerate(self.row_names)}

    @torch.jit.export
    def erase(self, keys: Tensor) -> None:
        """Removes (N, key_dim) keys. Missing and repeated keys are ignored.

        Their rows in `values` keep the old numbers until another key takes the index.
        """
        self.engine._erase(keys, [])

    @torch.jit.export
    def clear(self) -> None:
        """Removes all keys and zeros the values. The capacity stays."""
        self.engine._clear(self._rows())

    @torch.jit.export
    def size(self) -> int:
        """Returns the number of keys. On CUDA it synchronises."""
        return self.engine.size()

    @torch.jit.export
    def keys(self) -> Tensor:
        """Returns the (size, key_dim) keys, by ascending index. On CUDA it synchronises."""
        return self.engine.keys()

    @torch.jit.export
    def resize(self, new_capacity: int) -> None:
        """Changes the capacity, which must stay at least `size()`. On CUDA it synchronises.

        The keys are renumbered from 0 in their old order, and keep their values.
        """
        self.engine._resize(new_capacity, self._rows(), [], [])


def _named_widths(value_dims: Any) -> dict[str, int]:
    if isinstance(value_dims, Mapping):
        widths = dict(value_dims)
    elif isinstance(value_dims, list | tuple):
        widths = {f"default_{place}": width for place, width in enumerate(value_dims)}
    else:
        widths = {"default": value_dims}
    if not widths or not all(isinstance(x, Integral) and int(x) > 0 for x in widths.values()):
        raise ValueError(
            f"value_dims must be a positive int, or a list or dict of them, but got {value_dims!r}"
        )
    return widths


def _require_either(return_indices: bool, return_values: bool) -> None:
    if not (return_indices or return_values):
        raise ValueError("return_indices or return_values must be true")


class HashEmbedding(ASHModule):
    """An embedding table that is indexed by keys, each a row of integers.

    Add keys with `spatial_init_`, and call the module to read their learned rows. `engine` has the
    map's other methods, such as `erase` and `size`.

    Args:
        in_dim: The number of integers in a key.
        num_embeddings: The most keys that the table holds.
        embedding_dim: The width of a learned row.
        device: The device of the table.
        key_dtype: `torch.int32` or `torch.int64`.
        grow: Whether `spatial_init_` enlarges a table that is too small.

    Attributes:
        embedding: The (num_embeddings, embedding_dim) parameter. Rows start standard normal, but
            the row of an erased key is zeroed, and the next key to take it starts from zero.
    """

    _deviation = 1.0

    def __init__(
        self,
        in_dim: int,
        num_embeddings: int,
        embedding_dim: int,
        device: Device = "cpu",
        key_dtype: torch.dtype = torch.int32,
        *,
        grow: bool = False,
    ) -> None:
        super().__init__(grow=grow, row_names=["embedding"])
        if embedding_dim < 1:
            raise ValueError(f"embedding_dim must be positive, but got {embedding_dim}")
        self.engine = ASHEngine(in_dim, num_embeddings, device, key_dtype)
        self.embedding = nn.Parameter(torch.randn(num_embeddings, embedding_dim, device=device))
        self.in_dim = int(in_dim)
        self.embedding_dim = int(embedding_dim)

    @property
    def num_embeddings(self) -> int:
        """The number of rows in `embedding`, which is the present `capacity`."""
        return self.capacity

    @torch.jit.export
    def spatial_init_(self, keys: Tensor) -> None:
        """Inserts (N, in_dim) keys, so that each has a row. On CUDA it synchronises.

        Raises:
            RuntimeError: The keys do not fit, and the table does not grow. None is inserted.
        """
        self._assign(keys)

    def forward(self, keys: Tensor) -> Tensor:
        """Returns the (N, embedding_dim) rows of (N, in_dim) keys, in the dtype of `embedding`.

        A missing key gives zeros and is not inserted. The rows that were found get a gradient, in a
        dense tensor. The call does not synchronise with the GPU.
        """
        slots, stored, _, _, meta = self.engine._state()
        features: Tensor = torch.ops.sceneops.hash_embedding(
            self.embedding, slots, stored, meta, converted(keys, stored)
        )
        return features

    def _rows(self) -> list[Tensor]:
        return [self.embedding]
