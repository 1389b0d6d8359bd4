"""Reads and writes the two formats in which a `state_dict` can hold a hash map."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import sceneops._library  # noqa: F401 - defines the operators.

FORMAT_VERSION = 2
# The first word of `meta`: a magic number plus the version. Averaging the buffers destroys it.
SEALED_VERSION = (0x5CE9E0B5 << 32) + FORMAT_VERSION
# A state dict holds these, so the names are part of the format.
BUFFERS = ("slots", "stored_keys", "live", "heap", "meta")
# The compact form, which is format version 1: torch-ash's entries, plus a version entry.
PACKED_VERSION = 1
PACKED = ("_heap", "_keys", "_indices", "_size")
VERSION = "_version"
LOADED_BY_OWNER = "_is_loaded_by_owner"

State = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]
Entries = Mapping[str, Any]


class Load(NamedTuple):
    """The arguments of `nn.Module._load_from_state_dict`."""

    state_dict: dict[str, Any]
    prefix: str
    metadata: dict[str, Any]
    strict: bool
    missing_keys: list[str]
    unexpected_keys: list[str]
    error_msgs: list[str]

    @property
    def assigns(self) -> bool:
        """Whether `load_state_dict` was called with `assign=True`."""
        return bool(self.metadata.get("assign_to_params_buffers", False))

    def entries(self) -> dict[str, Any]:
        """Returns this module's part of the state dict, without the prefix."""
        return {
            name.removeprefix(self.prefix): entry
            for name, entry in self.state_dict.items()
            if name.startswith(self.prefix)
        }

    def run_hooks(self, module: nn.Module) -> None:
        for hook in module._load_state_dict_pre_hooks.values():
            hook(*self)

    def refuse(self, reason: str) -> None:
        """Records an error, which `load_state_dict` raises when it has visited every module."""
        self.error_msgs.append(f"cannot load {self.prefix[:-1] or 'the map'}: {reason}")


def packed(state: State) -> dict[str, Tensor]:
    """Returns a copy of the state in the compact form."""
    parts = torch.ops.sceneops.hash_pack(*state[1:])
    version = torch.full_like(parts[-1], PACKED_VERSION)
    return dict(zip((*PACKED, VERSION), (*parts, version), strict=True))


def is_sealed(meta: Any) -> bool:
    """Whether this entry is the `meta` of format version 2."""
    return (
        isinstance(meta, Tensor)
        and not meta.is_meta
        and meta.flatten()[:1].tolist() == [SEALED_VERSION]
    )


def _required_names(entries: Entries) -> tuple[str, ...]:
    return PACKED if entries.keys() & PACKED and not entries.keys() >= {*BUFFERS} else BUFFERS


def missing_names(entries: Entries) -> list[str]:
    return [name for name in _required_names(entries) if name not in entries]


def unexpected_names(entries: Entries) -> list[str]:
    return [name for name in entries if name not in (*_required_names(entries), VERSION)]


def state_from(
    entries: Entries, like: Tensor, has_any_capacity: bool, keeps_device: bool
) -> State | None:
    """Returns validated buffers for a map whose keys are `like`, or None if there are none."""
    names = _required_names(entries)
    missing = missing_names(entries)
    if len(missing) == len(names):
        return None
    if missing:
        raise ValueError(f"it lacks {', '.join(missing)}")
    for name in names:
        if not isinstance(entries[name], Tensor):
            raise TypeError(f"{name} must be a tensor, but is {type(entries[name]).__name__}")
    version = torch.as_tensor(entries.get(VERSION, PACKED_VERSION)).flatten().tolist()
    if version != [PACKED_VERSION]:
        raise ValueError(f"its compact form has format version {version}, not {PACKED_VERSION}")

    parts = [entries[name] for name in names]
    shape = parts[1].shape
    if shape[1:] != like.shape[1:] or not (has_any_capacity or shape == like.shape):
        raise ValueError(
            f"its (capacity, dim) is {tuple(shape)}, but this map's is {tuple(like.shape)}"
        )
    parts = [part.to(parts[1].device if keeps_device else like.device) for part in parts]
    if names == BUFFERS:
        parts = [part.clone(memory_format=torch.contiguous_format) for part in parts]
        torch.ops.sceneops.hash_verify(*parts)
        if parts[1].dtype == like.dtype:
            parts[4][0] = SEALED_VERSION
            return parts[0], parts[1], parts[2], parts[3], parts[4]
        parts = torch.ops.sceneops.hash_pack(*parts[1:])
    state: State = torch.ops.sceneops.hash_unpack(*parts, like.dtype)
    return state
