"""The building blocks that the full-width and the narrow network share."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

import sceneops

NEGATIVE_SLOPE = 0.1
SEARCH_RADIUS = 4
COST_CHANNELS = (2 * SEARCH_RADIUS + 1) ** 2
# The 3x3 neighbours whose flow a pixel tries lie this far apart.
GAIN_REACH, GAIN_CHANNELS = 2, 9
# The reach, margin and sharpness of `propagate`. A lower margin lets chance matches win.
PROPAGATION = (4, 0.5, 30.0)
UNIT_EPS = 1e-5


class CostVolume(nn.Module):
    """`sceneops.cost_volume` over a 9x9 window of shifts, with a leaky ReLU of slope 0.1."""

    def __init__(self) -> None:
        super().__init__()
        self.radius = SEARCH_RADIUS
        self.negative_slope = NEGATIVE_SLOPE

    def forward(self, features1: Tensor, features2: Tensor) -> Tensor:
        """Maps two (N, C, H, W) feature maps to their (N, 81, H, W) cost volume."""
        return sceneops.cost_volume(
            features1, features2, radius=self.radius, negative_slope=self.negative_slope
        )


class Warp(nn.Module):
    """`sceneops.warp` as a module, with that function's `mask_threshold`."""

    def __init__(self, mask_threshold: float) -> None:
        super().__init__()
        self.mask_threshold = mask_threshold

    def forward(self, features: Tensor, flow: Tensor, scale: float) -> Tensor:
        """Samples (N, C, H, W) features at offsets of `scale * flow` pixels, with zeros outside."""
        return sceneops.warp(features, flow, scale, self.mask_threshold)


class ConvBlock(nn.Module):
    """A padded 3x3 convolution from `inputs` to `outputs` channels, and a leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation)
        self.activation = nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        """Maps (N, inputs, H, W) to (N, outputs, H / stride, W / stride), rounding sizes up."""
        return self.activation(self.conv(x))


class FeaturePyramid(nn.Module):
    """The image encoder: a level for each of `widths`, at half the resolution of the one before."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(
                ConvBlock(inputs, width, stride=2), ConvBlock(width, width), ConvBlock(width, width)
            )
            for inputs, width in pairwise([3, *widths])
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        """Returns each level's features for (N, 3, H, W) frames, from the coarsest to 1/2 size."""
        maps: list[Tensor] = []
        for level in self.levels:
            x = level(x)
            maps.insert(0, x)
        return maps


class FlowDecoder(nn.Module):
    """Densely connected convolutions with the given `widths`, which predict one level's flow.

    Attributes:
        outputs: The number of feature channels that `forward` returns.
    """

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        *block_inputs, self.outputs = accumulate(widths, initial=inputs)
        self.blocks = nn.ModuleList(map(ConvBlock, block_inputs, widths))
        self.head = nn.Conv2d(self.outputs, 2, 3, padding=1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the (N, 2, H, W) flow, and every layer's features concatenated with the input."""
        for block in self.blocks:
            x = torch.cat([block(x), x], dim=1)
        return self.head(x), x


class ContextNetwork(nn.Module):
    """Six dilated convolutions that refine the finest flow with a wide receptive field."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        layers = zip(pairwise([inputs, *widths]), (1, 2, 4, 8, 16, 1), strict=True)
        self.blocks = nn.Sequential(
            *(ConvBlock(*channels, dilation=dilation) for channels, dilation in layers)
        )
        self.head = nn.Conv2d(widths[-1], 2, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        """Maps the last decoder's (N, inputs, H, W) features to an (N, 2, H, W) flow residual."""
        return self.head(self.blocks(x))


def widen(x: Tensor) -> Tensor:
    """Converts half types to float32: bfloat16 rounds a 64 px motion by up to 0.25 px."""
    return x if x.dtype == torch.float64 else x.float()


def centre(features: Tensor) -> tuple[Tensor, Tensor]:
    """Splits the features of 2N frames into first and second, and subtracts each pair's mean.

    What all pixels have in common would push every cosine towards 1.
    """
    first, second = features.chunk(2)
    mean = (first.mean([2, 3], keepdim=True) + second.mean([2, 3], keepdim=True)) / 2
    return first - mean, second - mean


def unit_rms(features: Tensor, eps: float = UNIT_EPS) -> Tensor:
    """Scales each pixel's features so that the mean product of two of them is their cosine."""
    wide = widen(features)
    return (wide * torch.rsqrt((wide * wide).mean(1, keepdim=True) + eps)).type_as(features)


def concatenate(maps: list[Tensor], like: Tensor) -> Tensor:
    """Joins channels in the dtype and memory format of `like`.

    Given a mixture, `torch.cat` falls back to the widest type and to channels first.
    """
    maps = [x.type_as(like) for x in maps]  # A trace would fix the dtype given to `to`.
    if like.stride(1) == 1:
        maps = [x.contiguous(memory_format=torch.channels_last) for x in maps]
    return torch.cat(maps, dim=1)
