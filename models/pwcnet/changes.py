"""Tells whether a network still computes what its class describes, as its serving form assumes."""

from collections.abc import Callable

from torch import nn

from sceneops import _layers

# The serving forms read these from the network, or do not depend on them.
_SETTINGS = ("channel_order", "mask_threshold", "passes", "pixels_per_unit", "update_gain")


def is_as_built(model: nn.Module, build: Callable[[], nn.Module]) -> bool:
    """Returns whether `model` differs from what `build` returns only in weights and settings."""
    return _layers.is_as_built(model, build, _SETTINGS)
