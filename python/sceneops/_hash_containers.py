"""The set, the map and the embedding, with torch-ash's arguments."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Final

import torch
from torch import Tensor, nn

from sceneops._hash_engine import ASHEngine, Device, converted, paired
from sceneops._hash_module import ASHModule


class HashSet(ASHModule):
    """A set of (key_dim,) integer rows. The arguments are those of `ASHEngine`."""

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
        self._assign(keys, check)

    @torch.jit.export
    def find(self, keys: Tensor) -> Tensor:
        return self.engine.find(keys)[1]

    @torch.jit.export
    def erase(self, keys: Tensor) -> None:
        self.engine.erase(keys)

    @torch.jit.export
    def clear(self) -> None:
        self.engine.clear()

    @torch.jit.export
    def size(self) -> int:
        return self.engine.size()

    @torch.jit.export
    def resize(self, new_capacity: int) -> None:
        self.engine.resize(new_capacity)

    @torch.jit.export
    def keys(self) -> Tensor:
        return self.engine.keys()


class HashMap(ASHModule):
    """Float32 values for each key. The first value written for a key stays.

    Args:
        key_dim: The width of a key.
        value_dims: One width, or a list or dict of them. Values come and go in the same form, and
            are stored in buffers named `default`, `default_0` and so on, or by the dict's names.
        capacity: As for `ASHEngine`, like the rest.
    """

    is_single: Final[bool]
    is_list: Final[bool]
    _has_stale_rows = True  # An insert writes them all anyway.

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
        """Views of the (capacity, width) storage, by name. A resize leaves them the old memory."""
        return {name: rows.detach() for name, rows in self._storage().items()}

    def _storage(self) -> dict[str, Tensor]:
        rows = self._rows()
        return {name: rows[place] for place, name in enumerate(self.row_names)}

    def _rows(self) -> list[Tensor]:
        if not torch.jit.is_scripting():
            held: dict[str, Any] = self._buffers  # Far quicker, beside a short kernel.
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
        """(masks[, indices][, values]), with zeros at a miss. Scripts call `lookup`."""
        _require_either(return_indices, return_values)
        if not return_values:
            return self.engine.find(keys)[::-1]
        masks, indices, values = self.lookup(keys)
        return (masks, indices, values) if return_indices else (masks, values)

    def items(self, return_indices: bool = True, return_values: bool = False) -> Any:
        """(keys[, indices][, values]), by ascending index. Scripts call `entries`."""
        _require_either(return_indices, return_values)
        if not return_values:
            return self.engine.items()
        keys, indices, values = self.entries()
        return (keys, indices, values) if return_indices else (keys, values)

    # TorchScript compiles one form of the values alone, and must be left to infer these types.

    @torch.jit.export
    def lookup(self, keys: Tensor):  # type: ignore[no-untyped-def]
        """(masks, indices, values)"""
        slots, stored, _, _, meta = self.engine._state()
        indices, masks, values = torch.ops.sceneops.hash_lookup(
            slots, stored, meta, converted(keys, stored), self._rows()
        )
        return masks, indices, self._in_own_form(values)

    @torch.jit.export
    def entries(self):  # type: ignore[no-untyped-def]
        """(keys, indices, values)"""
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
        self.engine._erase(keys, [])

    @torch.jit.export
    def clear(self) -> None:
        self.engine._clear(self._rows())

    @torch.jit.export
    def size(self) -> int:
        return self.engine.size()

    @torch.jit.export
    def keys(self) -> Tensor:
        return self.engine.keys()

    @torch.jit.export
    def resize(self, new_capacity: int) -> None:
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
    """A learned row for each key, standard normal at first. A miss gives zeros and no gradient."""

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
        return self.capacity

    @torch.jit.export
    def spatial_init_(self, keys: Tensor) -> None:
        self._assign(keys)

    def forward(self, keys: Tensor) -> Tensor:
        slots, stored, _, _, meta = self.engine._state()
        features: Tensor = torch.ops.sceneops.hash_embedding(
            self.embedding, slots, stored, meta, converted(keys, stored)
        )
        return features

    def _rows(self) -> list[Tensor]:
        return [self.embedding]
