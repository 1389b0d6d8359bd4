"""PWC-Net as published by Sun, Yang, Liu and Kautz (2018)."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..checkpoint import find_state_dict, read_checkpoint, read_setting, write_settings
from ..images import nan_unless
from . import checkpoints
from .changes import is_as_built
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
from .serving import ServedPWCNet

_PYRAMID_WIDTHS = (16, 32, 64, 96, 128, 196)
_DECODER_WIDTHS = (128, 128, 96, 64, 32)
_CONTEXT_WIDTHS = (128, 128, 128, 96, 64, 32)
_FLOW_UNIT = 20.0  # The decoders predict the flow in frame pixels divided by this.


class _Level(nn.Module):
    """The layers that take the estimate from pyramid level `number + 1` to level `number`."""

    def __init__(self, number: int, coarser: FlowDecoder) -> None:
        super().__init__()
        self.pixels_per_unit = _FLOW_UNIT / 2**number
        self.upsample_flow = nn.ConvTranspose2d(2, 2, 4, stride=2, padding=1)
        self.upsample_hidden = nn.ConvTranspose2d(coarser.outputs, 2, 4, stride=2, padding=1)
        self.decoder = FlowDecoder(COST_CHANNELS + _PYRAMID_WIDTHS[number - 1] + 4, _DECODER_WIDTHS)


class PWCNet(nn.Module):
    """The published, full-width PWC-Net for optical flow.

    It starts with random weights. `from_checkpoint` loads published ones, and `pretrained` returns
    the narrow network that ships with sceneops.

    Args:
        mask_threshold: The fraction of a warped sample's weight that must lie inside the feature
            map for it to be kept. With None it is NVlabs' 0.9999, or the value that a loaded state
            dict records. Loading a published checkpoint always sets the value that it was trained
            with.
        channel_order: "RGB" or "BGR": the order that the weights were trained on. With None it is
            "BGR", or the order that a loaded state dict records. Loading a published checkpoint
            always sets "BGR".
    """

    __constants__ = ("channel_order",)
    __jit_unused_properties__ = ("_image_inputs",)

    channel_order = "BGR"
    _output_names = ("flow",)
    _takes_recorded_mask = True
    _takes_recorded_order = True

    def __init__(
        self, mask_threshold: float | None = None, channel_order: str | None = None
    ) -> None:
        super().__init__()
        if channel_order not in (None, "RGB", "BGR"):
            raise ValueError(
                f'PWCNet: expected channel_order to be "RGB" or "BGR", got {channel_order!r}'
            )
        self._takes_recorded_order = channel_order is None
        self.channel_order = channel_order or "BGR"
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
        """Estimates the optical flow from `frame1` to `frame2`.

        Args:
            frame1: Frames of any size: (N, 3, H, W) in the network's `channel_order`, floating in
                0..1 or uint8, or uint8 (N, H, W, 3), which is always RGB.
            frame2: Frames of the same shape and channel order.

        Returns:
            The (N, 2, H, W) flow in pixels, with channel 0 pointing right and channel 1 down. A
            half-precision model gives float32. On a GPU, a pair with values far outside 0..1 gets
            NaN.

        Raises:
            ValueError: The shapes are wrong or, on the CPU, a frame has values far outside 0..1.
        """
        bgr = self.channel_order == "BGR"
        frames, in_range = stack_frames(frame1, frame2, self.context.head.weight, bgr)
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

    @property
    def _image_inputs(self) -> dict[str, str]:
        return {"frame1": self.channel_order, "frame2": self.channel_order}

    @staticmethod
    def pretrained() -> NarrowPWCNet:
        """Returns a `NarrowPWCNet` with the shipped weights, on the CPU and in eval mode.

        It has a matching stage, and was trained on synthetic motion. Nothing is downloaded.
        """
        return NarrowPWCNet.from_weights(SHIPPED_WEIGHTS)

    @classmethod
    def from_checkpoint(cls, checkpoint: str | os.PathLike[str] | Mapping[str, Any]) -> "PWCNet":
        """Builds the network with trained weights, in eval mode.

        Args:
            checkpoint: A file or a state dict, with the keys of NVlabs' implementation, of
                sniklaus' or of this class.

        Raises:
            ValueError: The file is not a usable checkpoint, or the keys are of none of these
                layouts.
            RuntimeError: The layout is known, but a tensor is missing, unknown or of another shape.
            OSError: The file cannot be opened.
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
        """Loads weights as `torch.nn.Module.load_state_dict` does, from more layouts.

        It also takes nested or prefixed checkpoints, and NVlabs' and sniklaus' keys. Those two set
        `channel_order` and the warp's `mask_threshold` to what the weights were trained with.
        """
        weights = self._find_weights(state_dict)
        layout = checkpoints.find_layout(weights)
        if layout is None:
            return super().load_state_dict(weights, strict, assign)
        mismatches = super().load_state_dict(layout.translate(weights), strict, assign)
        self.warp.mask_threshold = layout.mask_threshold
        self.channel_order = "BGR"
        return mismatches

    def _for_serving(self, dtype: torch.dtype) -> nn.Module:
        return ServedPWCNet(self, dtype) if is_as_built(self, PWCNet) else self

    def _find_weights(self, checkpoint: object) -> dict[str, Tensor]:
        if not isinstance(checkpoint, Mapping):
            raise TypeError(f"PWCNet: expected a state dict, got {type(checkpoint).__name__}")
        return find_state_dict(checkpoint, self)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        settings = {"bgr": float(self.channel_order == "BGR")}
        if isinstance(self.warp, Warp):  # It may have been replaced.
            settings["mask_threshold"] = float(self.warp.mask_threshold)
        write_settings(destination, prefix, **settings)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *arguments: Any
    ) -> None:
        threshold = read_setting(local_metadata, "mask_threshold")
        if threshold is not None and self._takes_recorded_mask:
            self.warp.mask_threshold = threshold
        bgr = read_setting(local_metadata, "bgr")
        if bgr is not None and self._takes_recorded_order:
            self.channel_order = "BGR" if bgr else "RGB"
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *arguments)
