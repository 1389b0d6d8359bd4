"""The convolutional part: SECOND's backbone and neck, and the anchor head."""

import torch
from torch import Tensor, nn

CANVAS_CHANNELS = 64
NORM_OPTIONS = (1e-3, 0.01)  # eps and momentum
CLASSES = ("Pedestrian", "Cyclist", "Car")
ANCHORS_PER_CELL = 2 * len(CLASSES)
BOX_VALUES = 7
DIRECTIONS = 2

# Each stage halves the canvas. These are its channels and its number of convolutions.
_STAGES = ((64, 4), (128, 6), (256, 6))
_NECK_CHANNELS = 128
CANVAS_MULTIPLE = 2 ** len(_STAGES)


def _activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(layer.out_channels, *NORM_OPTIONS), nn.ReLU(inplace=True)]


class Backbone(nn.Module):
    """SECOND's backbone: three stages of 3x3 convolutions, each of which halves the resolution."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        inputs = CANVAS_CHANNELS
        for channels, depth in _STAGES:
            layers = _activated(nn.Conv2d(inputs, channels, 3, stride=2, padding=1, bias=False))
            for _ in range(depth - 1):
                layers += _activated(nn.Conv2d(channels, channels, 3, padding=1, bias=False))
            self.blocks.append(nn.Sequential(*layers))
            inputs = channels

    def forward(self, maps: Tensor) -> list[Tensor]:
        """Maps a (B, 64, H, W) canvas to 64, 128 and 256 channels at 1/2, 1/4 and 1/8 size."""
        stages = []
        for block in self.blocks:
            maps = block(maps)
            stages.append(maps)
        return stages


class Neck(nn.Module):
    """SECOND's FPN, which upsamples the backbone's stages to one size and concatenates them."""

    def __init__(self) -> None:
        super().__init__()
        self.deblocks = nn.ModuleList()
        for stage, (channels, _) in enumerate(_STAGES):
            growth = 2**stage
            layer = nn.ConvTranspose2d(channels, _NECK_CHANNELS, growth, growth, bias=False)
            self.deblocks.append(nn.Sequential(*_activated(layer)))

    def forward(self, stages: list[Tensor]) -> Tensor:
        """Maps the three stages to (B, 384, H / 2, W / 2), where the canvas is H by W."""
        maps = []
        for stage, deblock in enumerate(self.deblocks):
            maps.append(deblock(stages[stage]))
        return torch.cat(maps, dim=1)


class Head(nn.Module):
    """The anchor head: 1x1 convolutions that predict for the six anchors of each cell."""

    def __init__(self) -> None:
        super().__init__()
        inputs = len(_STAGES) * _NECK_CHANNELS
        self.conv_cls = nn.Conv2d(inputs, ANCHORS_PER_CELL * len(CLASSES), 1)
        self.conv_reg = nn.Conv2d(inputs, ANCHORS_PER_CELL * BOX_VALUES, 1)
        self.conv_dir_cls = nn.Conv2d(inputs, ANCHORS_PER_CELL * DIRECTIONS, 1)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns class logits, box deltas and direction logits, with 18, 42 and 12 channels."""
        return self.conv_cls(maps), self.conv_reg(maps), self.conv_dir_cls(maps)
