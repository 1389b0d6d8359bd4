"""The forms in which the two networks are served: the same functions, in far fewer kernels."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import sceneops
from sceneops._convolution import FusedConv2d, join_channels

from .fused_layers import Comparison, FusedDecoder, FusedPyramid, padded_width, scaled
from .fused_matcher import FusedMatcher
from .resizing import resize_served_flow

# On an H200, a layer of the narrow pyramid at 7x16 takes 17 us with 96 channels and 7 us with 128.
_NARROW_MULTIPLE = 64


class ServedNarrowPWCNet(nn.Module):
    """An inference-only copy of a `NarrowPWCNet`, with features in `dtype`."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self._image_inputs, self._output_names = model._image_inputs, model._output_names
        self.pyramid = FusedPyramid(model.pyramid, 0.5, 0.25, False, dtype, _NARROW_MULTIPLE)
        gain = float(model.update_gain)
        head = scaled(model.decoder.head, gain)
        self.matcher, upsampler = None, None
        if hasattr(model, "matcher"):
            self.matcher = FusedMatcher(model, 0.5, 0.25, self.pyramid.channels, dtype)
            upsampler = scaled(model.upsampler, gain)
        self.decoder = FusedDecoder(model.decoder, head, dtype, upsampler=upsampler)
        self.last_decoder = FusedDecoder(model.decoder, head, dtype, model.context, gain, upsampler)
        self.levels: Any = nn.ModuleList(
            _NarrowLevel(model, projection, self.decoder.in_channels, dtype)
            for projection in model.projections
        )

    def forward(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        """Returns what `NarrowPWCNet.forward` does."""
        pyramid, in_range = self.pyramid(frame1, frame2)
        flow = _no_motion(in_range) if self.matcher is None else self.matcher(pyramid[-1])
        for index, level in enumerate(self.levels):
            features = pyramid[index]
            sums = torch.ops.sceneops._sum_pixels(features)
            if index == 0 or self.matcher is None:
                flow = resize_served_flow(flow, features)
            else:  # The decoder has upsampled it.
                flow = level.compare.propagate(features, sums, flow)
            inputs = level(features, sums, flow)
            if index + 1 < len(self.levels):
                flow = self.decoder(inputs, flow)
            else:
                flow = self.last_decoder(inputs, flow)
        return resize_served_flow(flow, frame1, 1.0, in_range)


class _NarrowLevel(nn.Module):
    """Makes the decoder's input, of `channels` channels, from one level's features and flow."""

    def __init__(self, model: Any, projection: Any, channels: int, dtype: torch.dtype) -> None:
        super().__init__()
        width = padded_width(projection.in_channels, dtype, _NARROW_MULTIPLE)
        self.has_gains = hasattr(model, "matcher")
        self.compare = Comparison(model, projection.in_channels, width)
        self.project = FusedConv2d(projection, dtype=dtype, in_channels=width, multiple=channels)

    def forward(self, features: Tensor, sums: Tensor, flow: Tensor) -> Tensor:
        maps = [self.compare(features, sums, flow), torch.ops.sceneops._high_pass(flow, [3, 7, 15])]
        if self.has_gains:
            maps.append(self.compare.gains(features, sums, flow))
        return self.project(features.chunk(2)[0], None, maps)


@torch.jit.script_if_tracing  # A trace would fix the device.
def _no_motion(in_range: Tensor) -> Tensor:
    return in_range.new_zeros([in_range.size(0), 2, 1, 1], dtype=torch.float32)


class ServedPWCNet(nn.Module):
    """An inference-only copy of a `PWCNet`, with features in `dtype`."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self._image_inputs, self._output_names = model._image_inputs, model._output_names
        bgr = model.channel_order == "BGR"
        self.pyramid = FusedPyramid(model.pyramid, mean=0.0, std=1.0, bgr=bgr, dtype=dtype)
        self.cost_volume = copy.deepcopy(model.cost_volume)
        self.coarsest_width = model.pyramid.levels[-1][-1].conv.out_channels
        self.dtype = dtype
        self.pixels_per_unit = float(model.levels[-1].pixels_per_unit)

        *coarser, last = [model.coarsest, *(level.decoder for level in model.levels)]
        decoders = [
            FusedDecoder(decoder, _join_heads(decoder.head, finer.upsample_hidden), dtype)
            for decoder, finer in zip(coarser, model.levels, strict=True)
        ]
        # For this level's widths, multiples of 128 take half as long again on an H200.
        head = scaled(last.head, 1.0)
        decoders.append(FusedDecoder(last, head, dtype, model.context, multiple=32))
        self.coarsest = decoders.pop(0)
        self.levels = nn.ModuleList(
            _Level(model, level, decoder, dtype)
            for level, decoder in zip(model.levels, decoders, strict=True)
        )

    def forward(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        """Returns what `PWCNet.forward` does."""
        pyramid, in_range = self.pyramid(frame1, frame2)
        features1, features2 = pyramid[0][:, : self.coarsest_width].chunk(2)
        cost = self.cost_volume(features1, features2)
        heads = self.coarsest(join_channels([cost], self.dtype, self.coarsest.in_channels))
        for index, level in enumerate(self.levels):
            heads = level(pyramid[index + 1], heads)
        return resize_served_flow(heads, frame1, self.pixels_per_unit, in_range)


class _Level(nn.Module):
    """Takes the results of `_join_heads` to the next level. The last level gives only the flow."""

    def __init__(self, model: Any, level: Any, decoder: FusedDecoder, dtype: torch.dtype) -> None:
        super().__init__()
        self.pixels_per_unit, self.dtype = float(level.pixels_per_unit), dtype
        self.mask_threshold = float(model.warp.mask_threshold)
        self.cost_volume = copy.deepcopy(model.cost_volume)
        self.decoder = decoder
        weight, bias = scaled(level.upsample_flow, 1.0)
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias.reshape(-1, 1, 1))

    def forward(self, features: Tensor, heads: Tensor) -> Tensor:
        features1, features2 = features.chunk(2)
        flow = torch.ops.sceneops._upsample_flow(heads[:, :2], self.weight, self.bias)
        warped = sceneops.warp(features2, flow, self.pixels_per_unit, self.mask_threshold)
        maps = [self.cost_volume(features1, warped), features1, flow, heads[:, 2:]]
        channels = self.decoder.in_channels
        return self.decoder(join_channels(maps, self.dtype, channels, upscales=[1, 1, 1, 2]))


def _join_heads(head: nn.Conv2d, upsample: nn.ConvTranspose2d) -> tuple[Tensor, Tensor]:
    """Returns one 3x3 layer for the flow, followed by the 2x2 pixels that `upsample` gives.

    Each of those pixels takes every other tap of the 4x4 kernel, in reverse.
    """
    (head_weight, head_bias), (weight, bias) = scaled(head, 1.0), scaled(upsample, 1.0)
    taps = F.pad(weight, (1, 1, 1, 1)).flip(2, 3).transpose(0, 1)
    pixels = [taps[:, :, 1 - row :: 2, 1 - column :: 2] for row in (0, 1) for column in (0, 1)]
    return torch.cat([head_weight, *pixels]), torch.cat([head_bias, bias.repeat(4)])
