"""RAFT's extension, which looks up one level on demand."""

import math

import torch
from torch import Tensor

from sceneops._lookup import feature_lookup, feature_pyramid

__all__ = ["backward", "forward"]


def forward(fmap1: Tensor, fmap2: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
    """Returns (B, N, n * n, H, W) dot products of (B, H, W, C) maps at (B, N, H, W, 2) coords."""
    first, second = fmap1.permute(0, 3, 1, 2), fmap2.permute(0, 3, 1, 2)
    with torch.autocast(fmap1.device.type, enabled=False):
        features = feature_pyramid(second, 1)
        windows = [
            feature_lookup(first, features, each, list(second.shape[2:]), 1, radius)
            for each in coords.detach().permute(1, 0, 4, 2, 3)
        ]
    return [torch.stack(windows, 1) * math.sqrt(first.size(1))]


def backward(
    fmap1: Tensor, fmap2: Tensor, coords: Tensor, corr_grad: Tensor, radius: int
) -> list[Tensor]:
    """Returns the gradients of both maps and, as the original does, zeros for `coords`."""
    maps = fmap1.detach().requires_grad_(), fmap2.detach().requires_grad_()
    with torch.enable_grad():
        scores = forward(*maps, coords, radius)
    return [*torch.autograd.grad(scores, maps, corr_grad), torch.zeros_like(coords)]
