"""RAFT-Stereo's extension, which looks up one level of stored scores."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sceneops._lookup import pyramid_lookup

__all__ = ["backward", "forward"]


def _as_pyramid(volume: Tensor) -> Tensor:
    padding = -volume.size(-1) % 16
    return F.pad(volume, [0, padding]) if padding else volume


def forward(volume: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
    """Returns (B, n, H, W) samples of (B, H, W, W2) scores around the x in channel 0 of coords."""
    return [pyramid_lookup(_as_pyramid(volume), coords.detach(), [volume.size(-1)], 1, radius)]


def backward(volume: Tensor, coords: Tensor, corr_grad: Tensor, radius: int) -> list[Tensor]:
    """Returns the gradient of `volume`."""
    width, wanted = volume.size(-1), [False, True, False]
    gradients = torch.ops.sceneops._lookup_backward(
        corr_grad, None, _as_pyramid(volume), coords, [width], 1, radius, wanted
    )
    return [gradients[1][..., :width]]
