"""The convolutional part: SECOND's backbone and neck, and the anchor head.

The defaults are PointPillars' sizes. The voxel detectors pass their own.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

CANVAS_CHANNELS = 64
NORM_OPTIONS = (1e-3, 0.01)  # eps and momentum
BOX_VALUES = 7
DIRECTIONS = 2

Stages = Sequence[tuple[int, int, int]]  # Each one's channels, convolutions and stride.

_STAGES = ((64, 4, 2), (128, 6, 2), (256, 6, 2))
_NECK_CHANNELS = 128
CANVAS_MULTIPLE = 2 ** len(_STAGES)


def _activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(layer.out_channels, *NORM_OPTIONS), nn.ReLU(inplace=True)]


class Backbone(nn.Module):
    """SECOND's backbone: stages of 3x3 convolutions, of which each stage's first has its stride."""

    def __init__(self, inputs: int = CANVAS_CHANNELS, stages: Stages = _STAGES) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for channels, depth, stride in stages:
            layers = _activated(nn.Conv2d(inputs, channels, 3, stride, padding=1, bias=False))
            for _ in range(depth - 1):
                layers += _activated(nn.Conv2d(channels, channels, 3, padding=1, bias=False))
            self.blocks.append(nn.Sequential(*layers))
            inputs = channels

    def forward(self, maps: Tensor) -> list[Tensor]:
        """Returns the result of each stage for a (B, inputs, H, W) canvas."""
        stages = []
        for block in self.blocks:
            maps = block(maps)
            stages.append(maps)
        return stages


class Neck(nn.Module):
    """SECOND's FPN, which upsamples the backbone's stages to one size and concatenates them.

    Args:
        stages: Those of the backbone. Each has half the size of the one before.
        outputs: The channels that each stage gives.
        transposes_first: Whether the first stage's 1x1 convolution is a transposed one, like the
            others. That decides the layout of its weight.
    """

    def __init__(
        self, stages: Stages = _STAGES, outputs: int = _NECK_CHANNELS, transposes_first: bool = True
    ) -> None:
        super().__init__()
        self.deblocks = nn.ModuleList()
        for stage, (channels, _, _) in enumerate(stages):
            convolution = nn.ConvTranspose2d if stage or transposes_first else nn.Conv2d
            layer = convolution(channels, outputs, 2**stage, 2**stage, bias=False)
            self.deblocks.append(nn.Sequential(*_activated(layer)))

    def forward(self, stages: list[Tensor]) -> Tensor:
        """Joins the stages in one map, which has the height and width of the first."""
        maps = []
        for stage, deblock in enumerate(self.deblocks):
            maps.append(deblock(stages[stage]))
        return torch.cat(maps, dim=1)


class Head(nn.Module):
    """The anchor head: 1x1 convolutions that predict for each of a cell's anchors."""

    def __init__(
        self, anchors: int, classes: int, inputs: int = len(_STAGES) * _NECK_CHANNELS
    ) -> None:
        super().__init__()
        self.conv_cls = nn.Conv2d(inputs, anchors * classes, 1)
        self.conv_reg = nn.Conv2d(inputs, anchors * BOX_VALUES, 1)
        self.conv_dir_cls = nn.Conv2d(inputs, anchors * DIRECTIONS, 1)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the maps of class logits, box deltas and direction logits."""
        return self.conv_cls(maps), self.conv_reg(maps), self.conv_dir_cls(maps)
