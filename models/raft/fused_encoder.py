"""RAFT's feature and context encoders for serving."""

from typing import Any

import torch
from torch import Tensor, nn

from sceneops._convolution import FusedConv2d


class FusedEncoder(nn.Module):
    """torchvision's `FeatureEncoder`. Its input has `channels`, of which the first 3 count."""

    def __init__(self, encoder: Any, dtype: torch.dtype, channels: int) -> None:
        super().__init__()
        self.stem = _layer(encoder.convnormrelu, dtype, channels)
        blocks = [*encoder.layer1, *encoder.layer2, *encoder.layer3]
        self.blocks = nn.Sequential(*(_Block(block, dtype) for block in blocks))
        self.last = FusedConv2d(encoder.conv, dtype=dtype)

    def forward(self, frames: Tensor) -> Tensor:
        """Returns the features, at an eighth of the size."""
        return self.last(self.blocks(self.stem(frames)))


class _Block(nn.Module):
    """A residual or a bottleneck block. Unlike a ResNet's, its branch ends in a ReLU."""

    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        *layers, last = (x for name, x in block.named_children() if name.startswith("convnormrelu"))
        self.layers = nn.Sequential(*(_layer(layer, dtype) for layer in layers))
        self.last = _layer(last, dtype)
        is_projected = not isinstance(block.downsample, nn.Identity)
        self.shortcut = _layer(block.downsample, dtype) if is_projected else None

    def forward(self, x: Tensor) -> Tensor:
        if self.shortcut is None:
            return self.last(self.layers(x), x)
        return self.shortcut(x, self.last(self.layers(x)))


def _layer(layers: Any, dtype: torch.dtype, channels: int | None = None) -> nn.Module:
    """Fuses a `Conv2dNormActivation`. Any residual is added to its result, before another ReLU."""
    has_relu = isinstance(layers[-1], nn.ReLU)
    norm = layers[1] if len(layers) - has_relu == 2 else None
    if isinstance(norm, nn.InstanceNorm2d):
        conv = FusedConv2d(layers[0], dtype=dtype, in_channels=channels)
        return _InstanceNormed(conv, norm.eps, has_relu)
    conv = FusedConv2d(layers[0], norm, dtype=dtype, negative_slope=0, in_channels=channels)
    # A shortcut has no ReLU of its own, so it takes its residual as a ResNet's layer does.
    return _Folded(conv) if has_relu else conv


class _InstanceNormed(nn.Module):
    def __init__(self, conv: FusedConv2d, eps: float, has_relu: bool) -> None:
        super().__init__()
        self.conv, self.eps, self.has_relu = conv, float(eps), has_relu

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        product = self.conv.product(x)  # The norm cancels the bias.
        return torch.ops.sceneops._instance_norm(product, self.eps, self.has_relu, residual)


class _Folded(nn.Module):
    def __init__(self, conv: FusedConv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = self.conv(x)
        # Both come from a ReLU, so their sum needs none.
        return x if residual is None else x + residual
