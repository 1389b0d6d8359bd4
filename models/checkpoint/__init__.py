"""Reads model weights from checkpoints of many layouts, without running code from the file."""

from .reader import load_checkpoint, load_weights, read_checkpoint
from .settings import read_setting, write_settings
from .state_dicts import find_state_dict

__all__ = [
    "find_state_dict",
    "load_checkpoint",
    "load_weights",
    "read_checkpoint",
    "read_setting",
    "write_settings",
]
