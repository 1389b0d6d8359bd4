"""The building blocks of `layers`, for inference in few kernels.

Feature maps are channels-last and in the serving dtype, and flows are float32.
"""

import copy
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops._convolution import FusedConv2d

from .layers import (
    GAIN_REACH,
    NEGATIVE_SLOPE,
    PROPAGATION,
    UNIT_EPS,
    ContextNetwork,
    FeaturePyramid,
    FlowDecoder,
)
from .resizing import prepare_frames


def round_up(count: int, multiple: int) -> int:
    """Returns the least multiple of `multiple` that holds `count`."""
    return -(-count // multiple) * multiple


def padded_width(channels: int, dtype: torch.dtype, multiple: int = 32) -> int:
    """Adds the zero channels with which cuDNN is quicker. Only half types need more than 8."""
    return round_up(channels, multiple if dtype.itemsize == 2 and channels > 32 else 8)


def scaled(conv: Any, gain: float) -> tuple[Tensor, Tensor]:
    """Returns a layer's weight and bias in float32, times `gain`."""
    return conv.weight.detach().float() * gain, conv.bias.detach().float() * gain


def fuse_blocks(blocks: Iterable[Any], inputs: int, dtype: torch.dtype, multiple: int = 32) -> Any:
    """Returns a sequence of `ConvBlock` with padded widths, for a map of `inputs` channels."""
    layers = nn.Sequential()
    for block in blocks:
        outputs = padded_width(block.conv.out_channels, dtype, multiple)
        layer = FusedConv2d(
            block.conv,
            dtype=dtype,
            negative_slope=NEGATIVE_SLOPE,
            in_channels=inputs,
            out_channels=outputs,
        )
        layers.append(layer)
        inputs = outputs
    return layers


def bare_convolution(
    weight: Tensor, inputs: int, dtype: torch.dtype, multiple: int = 32
) -> FusedConv2d:
    """Returns the 3x3 convolution with this weight and no bias, for a map of `inputs` channels.

    Zero channels follow its outputs. In half types, a large product is rounded up to `multiple`.
    """
    outputs = weight.size(0)
    conv = nn.Conv2d(weight.size(1), outputs, 3, padding=1, bias=False, device="meta")
    conv.weight = nn.Parameter(weight)
    is_large = inputs >= 64 and outputs > 128
    outputs = round_up(outputs, 8 if dtype.itemsize > 2 else multiple if is_large else 32)
    return FusedConv2d(conv, dtype=dtype, in_channels=inputs, out_channels=outputs)


class FusedPyramid(nn.Module):
    """A `FeaturePyramid` of the frames, which are first standardised by `mean` and `std`.

    `multiple` is that of `padded_width`.
    """

    def __init__(
        self,
        pyramid: FeaturePyramid,
        mean: float,
        std: float,
        bgr: bool,
        dtype: torch.dtype,
        multiple: int = 32,
    ) -> None:
        super().__init__()
        self.mean, self.std, self.bgr, self.dtype = mean, std, bgr, dtype
        levels: Any = pyramid.levels
        # As many channels as the layer would otherwise pad the three colours to.
        self.channels = inputs = FusedConv2d(levels[0][0].conv, dtype=dtype).weight.size(1)
        self.levels = nn.ModuleList()
        for level in levels:
            self.levels.append(fused := fuse_blocks(level, inputs, dtype, multiple))
            inputs = fused[-1].out_channels

    def forward(self, frame1: Tensor, frame2: Tensor) -> tuple[list[Tensor], Tensor]:
        """Returns the features of all 2N frames, and which pairs are in range.

        The coarsest features come first, and the standardised frames themselves last.
        """
        x, in_range = prepare_frames(
            frame1, frame2, self.mean, self.std, self.bgr, self.channels, self.dtype
        )
        maps = [x]
        for level in self.levels:
            x = level(x)
            maps.insert(0, x)
        return maps, in_range


class Comparison(nn.Module):
    """Compares the features of 2N frames around a flow, as a `NarrowPWCNet` does.

    The last of the features' `width` channels may be zeros, after `channels` real ones.
    """

    def __init__(self, model: Any, channels: int, width: int) -> None:
        super().__init__()
        self.cost_volume = copy.deepcopy(model.cost_volume)
        self.mask_threshold, self.reach = float(model.warp.mask_threshold), GAIN_REACH
        self.far_reach, self.margin, self.sharpness = PROPAGATION
        # Zero channels lower the mean of the squares and that of the products alike.
        self.eps = UNIT_EPS * channels / width

    def forward(self, features: Tensor, sums: Tensor, flow: Tensor) -> Tensor:
        """Returns the cost volume of cosines. `sums` are those of each image's features."""
        units = torch.ops.sceneops._unit_features(
            features, sums, flow, self.mask_threshold, self.eps
        )
        units1, units2 = units.chunk(2)
        return self.cost_volume(units1, units2)

    def gains(self, features: Tensor, sums: Tensor, flow: Tensor) -> Tensor:
        """Returns what each pixel's cosine would gain by the flow of each neighbour."""
        return torch.ops.sceneops._neighbour_gains(
            features, sums, flow, self.reach, self.mask_threshold, self.eps
        )

    def propagate(self, features: Tensor, sums: Tensor, flow: Tensor) -> Tensor:
        """Returns the flow after each pixel has tried those of its far neighbours."""
        gains = torch.ops.sceneops._neighbour_gains(
            features, sums, flow, self.far_reach, self.mask_threshold, self.eps
        )
        return torch.ops.sceneops._propagate_flow(
            flow, gains, self.far_reach, self.margin, self.sharpness
        )


class SliceSum(nn.Module):
    """Completes a layer whose terms lie in several products, at their channels from `start` on.

    The result has the dtype of `bias`.
    """

    bias: Tensor

    def __init__(self, start: int, bias: Tensor, negative_slope: float = 1.0) -> None:
        super().__init__()
        self.start, self.negative_slope = start, negative_slope
        self.register_buffer("bias", bias.reshape(-1, 1, 1))

    def forward(self, products: list[Tensor], residual: Tensor | None = None) -> Tensor:
        """Adds the terms, the bias and the residual, and applies the leaky ReLU."""
        return torch.ops.sceneops._sum_slices(
            products, self.start, self.bias, residual, self.negative_slope
        )


class FusedContext(nn.Module):
    """A `ContextNetwork` whose first layer is among a `FusedDecoder`'s products."""

    def __init__(
        self, context: ContextNetwork, first: SliceSum, gain: float, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.first = first
        self.blocks = fuse_blocks(list(context.blocks)[1:], len(first.bias), dtype)
        weight, bias = scaled(context.head, gain)
        self.convolution = bare_convolution(weight, self.blocks[-1].out_channels, dtype)
        self.head = SliceSum(0, bias)

    def forward(self, products: list[Tensor], flow: Tensor) -> Tensor:
        """Returns the refined flow."""
        return self.head([self.convolution(self.blocks(self.first(products)))], flow)


class FusedDecoder(nn.Module):
    """A `FlowDecoder` and the other layers that read its features, without concatenation.

    A layer that reads concatenated maps is a sum of one product for each map. So each map, once it
    is known, is convolved for all later layers together. That copies nothing, and the wide products
    suit tensor cores better than the narrow layers and the 2-channel head would.

    Args:
        decoder: Its blocks are used, and `head` takes the place of its own.
        head: The float32 weight and bias of a 3x3 layer that reads all the features.
        dtype: That of the features.
        context: A network that refines the head's result, by `gain` times its own.
        gain: See `context`.
        upsampler: A layer like `head`, whose result is the logits of `upsample_convex`.
        multiple: For `bare_convolution`. cuDNN's quickest kernels mostly have tiles of 128 outputs.

    Attributes:
        in_channels: The decoder's input channels, with the zero channels that must follow them.
    """

    def __init__(
        self,
        decoder: FlowDecoder,
        head: tuple[Tensor, Tensor],
        dtype: torch.dtype,
        context: ContextNetwork | None = None,
        gain: float = 1.0,
        upsampler: tuple[Tensor, Tensor] | None = None,
        multiple: int = 128,
    ) -> None:
        super().__init__()

        def rows_of(weight: Tensor, count: int) -> Tensor:
            # Later maps are concatenated in front, so those are the ones that a layer lacks.
            outputs, inputs = weight.shape[:2]
            return F.pad(weight, (0, 0, 0, 0, decoder.outputs - inputs, 0, 0, count - outputs))

        # The layers' outputs are stacked with the last first, so that a layer has the same channels
        # in each product, however many layers that still serves.
        blocks: list[Any] = [*decoder.blocks, *([context.blocks[0]] if context else [])]
        heads = head[0] if upsampler is None else torch.cat([head[0], upsampler[0]])
        stacked = rows_of(heads.float(), round_up(len(heads), 8))
        sums: list[SliceSum] = []
        for block in reversed(blocks):
            weight, bias = scaled(block.conv, 1.0)
            width = round_up(len(weight), 8)
            bias = F.pad(bias, (0, width - len(bias))).to(dtype)
            sums.insert(0, SliceSum(len(stacked), bias, NEGATIVE_SLOPE))
            stacked = torch.cat([stacked, rows_of(weight, width)])

        self.head = SliceSum(0, head[1])
        self.logits = None if upsampler is None else SliceSum(len(head[1]), upsampler[1])
        self.context = FusedContext(context, sums.pop(), gain, dtype) if context else None
        self.sums = nn.ModuleList(sums)
        widths = [block.conv.out_channels for block in blocks[: len(sums)]]
        *later, first = stacked.split([*reversed(widths), blocks[0].conv.in_channels], dim=1)
        self.in_channels = padded_width(first.size(1), dtype)
        self.first = bare_convolution(first, self.in_channels, dtype, multiple)
        self.later = nn.ModuleList(
            bare_convolution(weight[: layer.start], len(layer.bias), dtype, multiple)
            for weight, layer in zip(reversed(later), sums, strict=True)
        )

    def forward(self, x: Tensor, flow: Tensor | None = None) -> Tensor:
        """Returns the head's result, plus any `flow`, and then refined and upsampled."""
        products = [self.first(x)]
        for complete, convolve in zip(self.sums, self.later):  # noqa: B905  TorchScript lacks it.
            products.append(convolve(complete(products)))
        result = self.head(products, flow)
        if self.context is not None:
            result = self.context(products, result)
        if self.logits is not None:
            result = torch.ops.sceneops._upsample_convex(result, self.logits(products))
        return result
