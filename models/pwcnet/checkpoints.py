"""Translates the published checkpoint layouts into the parameter names of `PWCNet`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Layout:
    """How one implementation names its layers, and the warp mask that it was trained with."""

    layers: Mapping[str, str]  # Their name to ours.
    mask_threshold: float
    unused_layers: tuple[str, ...] = ()

    def recognises(self, key: str) -> bool:
        """Returns whether a state-dict key names one of this layout's layers."""
        return _split(key)[0] in self.layers

    def translate(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        """Renames the keys. Unknown ones stay as they are, for strict loading to report."""
        translated = {}
        for key, value in weights.items():
            layer, parameter = _split(key)
            if layer in self.layers:
                translated[f"{self.layers[layer]}.{parameter}"] = value
            elif layer not in self.unused_layers:
                translated[key] = value
        return translated


def find_layout(weights: Mapping[str, Any]) -> Layout | None:
    """Returns the published layout that the keys belong to, if any."""
    for layout in (NVLABS, SNIKLAUS):
        if any(map(layout.recognises, weights)):
            return layout
    return None


def is_narrow(weights: Mapping[str, Any]) -> bool:
    """Whether the keys are those of `NarrowPWCNet`, which shares many names with `PWCNet`."""
    return "projections.0.weight" in weights


def has_matcher(weights: Mapping[str, Any], prefix: str = "") -> bool:
    """Whether the keys under `prefix` are those of a `NarrowPWCNet` with a matching stage."""
    return f"{prefix}matcher.head.weight" in weights


def _split(key: str) -> tuple[str, str]:
    # The sniklaus files say "module" wherever that network says "net".
    layer, _, parameter = key.replace("module", "net").rpartition(".")
    return layer, parameter


def _level(number: int) -> str:
    return f"levels.{5 - number}"


def _decoder(number: int) -> str:
    return "coarsest" if number == 6 else f"{_level(number)}.decoder"


def _nvlabs_layers() -> dict[str, str]:
    layers = {"dc_conv7": "context.head"}
    for j in range(6):
        layers[f"dc_conv{j + 1}.0"] = f"context.blocks.{j}.conv"
    for number in range(1, 7):
        suffixes = ("aa", "a", "b") if number == 6 else ("a", "aa", "b")
        for j, suffix in enumerate(suffixes):
            layers[f"conv{number}{suffix}.0"] = f"pyramid.levels.{number - 1}.{j}.conv"
    for number in range(2, 7):
        layers[f"predict_flow{number}"] = f"{_decoder(number)}.head"
        for j in range(5):
            layers[f"conv{number}_{j}.0"] = f"{_decoder(number)}.blocks.{j}.conv"
    for number in range(2, 6):
        layers[f"deconv{number + 1}"] = f"{_level(number)}.upsample_flow"
        layers[f"upfeat{number + 1}"] = f"{_level(number)}.upsample_hidden"
    return layers


def _sniklaus_layers() -> dict[str, str]:
    net = dict(enumerate(("netOne", "netTwo", "netThr", "netFou", "netFiv", "netSix"), start=1))
    layers = {"netRefiner.netMain.12": "context.head"}
    for j in range(6):
        layers[f"netRefiner.netMain.{2 * j}"] = f"context.blocks.{j}.conv"
    for number in range(1, 7):
        for j in range(3):
            layers[f"netExtractor.{net[number]}.{2 * j}"] = f"pyramid.levels.{number - 1}.{j}.conv"
    for number in range(2, 7):
        layers[f"{net[number]}.netSix.0"] = f"{_decoder(number)}.head"
        for j in range(5):
            layers[f"{net[number]}.{net[j + 1]}.0"] = f"{_decoder(number)}.blocks.{j}.conv"
    for number in range(2, 6):
        layers[f"{net[number]}.netUpflow"] = f"{_level(number)}.upsample_flow"
        layers[f"{net[number]}.netUpfeat"] = f"{_level(number)}.upsample_hidden"
    return layers


NVLABS = Layout(_nvlabs_layers(), mask_threshold=0.9999, unused_layers=("deconv2",))
# sniklaus keeps weights > 0.999 and `warp` keeps those >= its threshold, so use the next float32.
SNIKLAUS = Layout(_sniklaus_layers(), mask_threshold=0.999 + 2**-24)
