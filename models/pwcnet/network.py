"""PWC-Net as published by Sun, Yang, Liu and Kautz (2018)."""

import os
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ..checkpoint import find_state_dict, read_checkpoint, read_setting, write_settings
from ..images import nan_unless
from . import checkpoints
from .layers import (
    COST_CHANNELS,
    ContextNetwork,
    CostVolume,
    FeaturePyramid,
    FlowDecoder,
    Warp,
    concatenate,
    widen,
)
from .narrow import SHIPPED_WEIGHTS, NarrowPWCNet
from .resizing import resize_flow, stack_frames

_PYRAMID_WIDTHS = (16, 32, 64, 96, 128, 196)
_DECODER_WIDTHS = (128, 128, 96, 64, 32)
_CONTEXT_WIDTHS = (128, 128, 128, 96, 64, 32)
_FLOW_UNIT = 20.0  # The decoders count flow in this many frame pixels.


class _Level(nn.Module):
    """The layers that take the estimate from pyramid level `number + 1` to level `number`."""

    def __init__(self, number: int, coarser: FlowDecoder) -> None:
        super().__init__()
        self.pixels_per_unit = _FLOW_UNIT / 2**number
        self.upsample_flow = nn.ConvTranspose2d(2, 2, 4, stride=2, padding=1)
        self.upsample_hidden = nn.ConvTranspose2d(coarser.outputs, 2, 4, stride=2, padding=1)
        self.decoder = FlowDecoder(COST_CHANNELS + _PYRAMID_WIDTHS[number - 1] + 4, _DECODER_WIDTHS)


class PWCNet(nn.Module):
    """The full-width network, with random weights. See `from_checkpoint` and `pretrained`.

    Args:
        mask_threshold: how much of a warped sample must lie inside the map for it to be kept.
            By default it is NVlabs', or what a loaded state dict records. Loading a published
            checkpoint always sets the value that it was trained with.
    """

    _takes_recorded_mask = True

    def __init__(self, mask_threshold: float | None = None) -> None:
        super().__init__()
        self._takes_recorded_mask = mask_threshold is None
        if mask_threshold is None:
            mask_threshold = checkpoints.NVLABS.mask_threshold
        self.pyramid = FeaturePyramid(_PYRAMID_WIDTHS)
        self.warp = Warp(mask_threshold)
        self.cost_volume = CostVolume()
        self.coarsest = decoder = FlowDecoder(COST_CHANNELS, _DECODER_WIDTHS)
        self.levels: Any = nn.ModuleList()  # Of _Level; ModuleList cannot be told its item type.
        for number in (5, 4, 3, 2):
            level = _Level(number, decoder)
            self.levels.append(level)
            decoder = level.decoder
        self.context = ContextNetwork(decoder.outputs, _CONTEXT_WIDTHS)

    def forward(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        """Returns the (N,2,H,W) flow in pixels between (N,3,H,W) frames, in 0..1 or uint8.

        Channel 0 points right and channel 1 down. Half types give float32 flow. Published weights
        expect BGR frames.
        """
        frames, in_range = stack_frames(frame1, frame2, self.context.head.weight)
        pyramid = self.pyramid(frames)
        features1, features2 = pyramid[0].chunk(2)
        cost = self.cost_volume(features1, features2)
        flow, hidden = self.coarsest(concatenate([cost], like=features1))
        pixels_per_unit = 0.0
        for index, level in enumerate(self.levels):
            features1, features2 = pyramid[index + 1].chunk(2)
            pixels_per_unit = level.pixels_per_unit
            flow, hidden = level.upsample_flow(flow), level.upsample_hidden(hidden)
            cost = self.cost_volume(features1, self.warp(features2, widen(flow), pixels_per_unit))
            inputs = concatenate([cost, features1, flow, hidden], like=features1)
            flow, hidden = level.decoder(inputs)
        flow = (widen(flow) + self.context(hidden)) * pixels_per_unit
        return resize_flow(nan_unless(in_range, flow), frame1)

    @staticmethod
    def pretrained() -> NarrowPWCNet:
        """Returns the narrow network with the weights that ship with sceneops, in eval mode."""
        return NarrowPWCNet.from_weights(SHIPPED_WEIGHTS)

    @classmethod
    def from_checkpoint(cls, checkpoint: str | os.PathLike[str] | Mapping[str, Any]) -> "PWCNet":
        """Builds the network, in eval mode, from a file or a state dict.

        The layout may be NVlabs', sniklaus' or this class's own.
        """
        if isinstance(checkpoint, str | os.PathLike):
            checkpoint = read_checkpoint(checkpoint)
        model = cls()
        weights = model._find_weights(checkpoint)
        if checkpoints.is_narrow(weights):
            raise ValueError(
                "PWCNet: these are the narrow network's weights; "
                "load their file with NarrowPWCNet.from_weights"
            )
        if checkpoints.find_layout(weights) is None and weights.keys().isdisjoint(
            model.state_dict()
        ):
            raise ValueError(
                "PWCNet: expected a checkpoint in the NVlabs, sniklaus or sceneops layout, "
                f"got one whose keys begin {list(weights)[:3]}"
            )
        model.load_state_dict(weights)
        return model.eval()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """As `torch.nn.Module.load_state_dict`, and takes the NVlabs and sniklaus layouts too."""
        weights = self._find_weights(state_dict)
        layout = checkpoints.find_layout(weights)
        if layout is None:
            return super().load_state_dict(weights, strict, assign)
        mismatches = super().load_state_dict(layout.translate(weights), strict, assign)
        self.warp.mask_threshold = layout.mask_threshold
        return mismatches

    def _find_weights(self, checkpoint: object) -> dict[str, Tensor]:
        if not isinstance(checkpoint, Mapping):
            raise TypeError(f"PWCNet: expected a state dict, got {type(checkpoint).__name__}")
        return find_state_dict(checkpoint, self)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if isinstance(self.warp, Warp):  # It may have been replaced.
            write_settings(destination, prefix, mask_threshold=float(self.warp.mask_threshold))

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *arguments: Any
    ) -> None:
        threshold = read_setting(local_metadata, "mask_threshold")
        if threshold is not None and self._takes_recorded_mask:
            self.warp.mask_threshold = threshold
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *arguments)
