"""Stores numbers that belong with a model's weights, such as a batch norm's epsilon.

They go in a state dict's `_metadata`, beside torch's own version numbers. There `torch.save` keeps
them, no cast rounds them, and they add no key to those of the parameters and buffers.
"""

from collections.abc import Mapping
from typing import Any

KEY = "sceneops"


def write_settings(state_dict: Any, prefix: str, **settings: float) -> None:
    """Records settings for the module at `prefix`. Call it from `_save_to_state_dict`."""
    if hasattr(state_dict, "_metadata"):
        state_dict._metadata.setdefault(prefix[:-1], {})[KEY] = settings


def read_setting(local_metadata: Mapping[str, Any], name: str) -> float | None:
    """Returns a recorded setting, or None. Call it from `_load_from_state_dict`."""
    value = local_metadata.get(KEY, {}).get(name)
    return float(value) if isinstance(value, int | float) else None


def settings_by_module(state_dict: object) -> dict[str, Mapping[str, Any]]:
    """Returns all the settings that a state dict records, by the name of their module."""
    metadata = getattr(state_dict, "_metadata", None)
    return {
        str(module): entry[KEY]
        for module, entry in (metadata.items() if isinstance(metadata, Mapping) else ())
        if isinstance(entry, Mapping) and isinstance(entry.get(KEY), Mapping)
    }
