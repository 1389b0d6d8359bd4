"""The building blocks that the full-width and the narrow network share."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

import sceneops

NEGATIVE_SLOPE = 0.1
SEARCH_RADIUS = 4
COST_CHANNELS = (2 * SEARCH_RADIUS + 1) ** 2


class CostVolume(nn.Module):
    """Mean products of two feature maps over a 9x9 window of shifts, then a leaky ReLU."""

    def __init__(self) -> None:
        super().__init__()
        self.radius = SEARCH_RADIUS
        self.negative_slope = NEGATIVE_SLOPE

    def forward(self, features1: Tensor, features2: Tensor) -> Tensor:
        return sceneops.cost_volume(
            features1, features2, radius=self.radius, negative_slope=self.negative_slope
        )


class Warp(nn.Module):
    """Samples features at the positions that `scale * flow` points to, with zeros outside."""

    def __init__(self, mask_threshold: float) -> None:
        super().__init__()
        self.mask_threshold = mask_threshold

    def forward(self, features: Tensor, flow: Tensor, scale: float) -> Tensor:
        return sceneops.warp(features, flow, scale, self.mask_threshold)


class ConvBlock(nn.Module):
    """A 3x3 convolution and a leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation)
        self.activation = nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.conv(x))


class FeaturePyramid(nn.Module):
    """Features at 1/2, 1/4, ... of the frame size, one map for each width, coarsest first."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(
                ConvBlock(inputs, width, stride=2), ConvBlock(width, width), ConvBlock(width, width)
            )
            for inputs, width in pairwise([3, *widths])
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        for level in self.levels:
            x = level(x)
            maps.insert(0, x)
        return maps


class FlowDecoder(nn.Module):
    """Densely connected convolutions. Returns a flow, and all the features that led to it."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        *block_inputs, self.outputs = accumulate(widths, initial=inputs)
        self.blocks = nn.ModuleList(map(ConvBlock, block_inputs, widths))
        self.head = nn.Conv2d(self.outputs, 2, 3, padding=1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        for block in self.blocks:
            x = torch.cat([block(x), x], dim=1)
        return self.head(x), x


class ContextNetwork(nn.Module):
    """Six dilated convolutions that correct the finest flow from its wide surroundings."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        layers = zip(pairwise([inputs, *widths]), (1, 2, 4, 8, 16, 1), strict=True)
        self.blocks = nn.Sequential(
            *(ConvBlock(*channels, dilation=dilation) for channels, dilation in layers)
        )
        self.head = nn.Conv2d(widths[-1], 2, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(x))


def widen(x: Tensor) -> Tensor:
    """Converts half types to float32: bfloat16 rounds a 64 px motion by up to 0.25 px."""
    return x if x.dtype == torch.float64 else x.float()


def concatenate(maps: list[Tensor], like: Tensor) -> Tensor:
    """Joins channels in the dtype and memory format of `like`.

    Given a mixture, `torch.cat` falls back to the widest type and to channels first.
    """
    maps = [x.type_as(like) for x in maps]  # A trace would fix the dtype given to `to`.
    if like.stride(1) == 1:
        maps = [x.contiguous(memory_format=torch.channels_last) for x in maps]
    return torch.cat(maps, dim=1)
