"""The matching stage, for inference in few kernels."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from sceneops._convolution import FusedConv2d, join_channels

from .fused_layers import Comparison, padded_width
from .matcher import WIDTH, Layer
from .matches import DARKEST, TEMPERATURE, thumbnail_size


class FusedMatcher(nn.Module):
    """`NarrowPWCNet.match` and its thumbnails, for frames standardised by `mean` and `std`."""

    def __init__(
        self, model: Any, mean: float, std: float, channels: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        matcher = model.matcher
        # The factor e adds the 1 that `thumbnails` adds to the logarithm.
        self.levels = [math.e * x for x in (std, mean + DARKEST, DARKEST)]
        self.encoder = _fused(matcher.encoder, dtype)
        self.encoder.stem = _fused(matcher.encoder.stem, dtype, channels)
        self.describe = FusedConv2d(matcher.describe, dtype=dtype)
        self.context = _fused(matcher.context, dtype)
        self.compare = Comparison(model, WIDTH, WIDTH)
        self.inputs = padded_width(matcher.read.conv.in_channels, dtype)
        self.read = _fused(matcher.read, dtype, self.inputs)
        self.hourglass = _fused(matcher.hourglass, dtype)
        gain = torch.full((matcher.head.out_channels,), float(matcher.control_gain))
        gain = gain.to(matcher.head.weight.device)
        self.head = FusedConv2d(matcher.head, (gain, 0 * gain), dtype=dtype, float_result=True)
        self.passes, self.dtype = int(matcher.passes), dtype
        self.scale = TEMPERATURE / WIDTH

    def forward(self, frames: Tensor) -> Tensor:
        """Returns the last pass's flow for the 2N `frames`."""
        encoded = self.encoder(_thumbnails(frames, self.levels[0], self.levels[1], self.levels[2]))
        features, context = self.describe(encoded), self.context(encoded.chunk(2)[0])
        sums = torch.ops.sceneops._sum_pixels(features)
        units = torch.ops.sceneops._unit_features(features, sums, None, 0.0, self.compare.eps)
        matches = _best_matches(units, self.scale)
        flow, hidden = matches[:, :2], context
        for _ in range(self.passes):
            cues = torch.ops.sceneops._motion_cues(flow, matches)
            cost, gains = (
                self.compare(features, sums, flow),
                self.compare.gains(features, sums, flow),
            )
            inputs = join_channels([hidden, cost, cues, gains], self.dtype, self.inputs)
            hidden = self.hourglass(self.read(inputs, context))
            flow = torch.ops.sceneops._update_flow(flow, matches, self.head(hidden))
        return flow


def _fused(module: Any, dtype: torch.dtype, inputs: int | None = None) -> Any:
    """Copies `module`, with a `FusedConv2d` for each `Layer`. The two are called alike."""
    if isinstance(module, Layer):
        options: Any = {"in_channels": inputs, "resize_residual": module.merges}
        return FusedConv2d(module.conv, dtype=dtype, negative_slope=0.0, **options)
    fused = copy.deepcopy(module)
    for name, child in module.named_children():
        setattr(fused, name, _fused(child, dtype))
    return fused


@torch.jit.script_if_tracing
def _thumbnails(frames: Tensor, scale: float, shift: float, least: float) -> Tensor:
    return torch.ops.sceneops._log_thumbnails(frames, thumbnail_size(frames), scale, shift, least)


@torch.jit.script_if_tracing
def _best_matches(units: Tensor, scale: float) -> Tensor:
    # Most processors have no arithmetic in half types.
    first, second = (units if units.is_cuda else units.float()).flatten(2).chunk(2)
    return torch.ops.sceneops._best_matches(torch.bmm(first.mT, second), units.shape[2:], scale)
