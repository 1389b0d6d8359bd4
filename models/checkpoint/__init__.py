"""Reads the weights of the bundled models, however they were saved, and runs no code to do so."""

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
