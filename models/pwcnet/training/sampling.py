"""Random tensors, drawn on the device that they are used on."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sampler:
    """Draws from the device's default generator, which advances when a CUDA graph is replayed."""

    device: torch.device

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Draws a tensor of this shape uniformly from [low, high)."""
        return torch.empty(shape, device=self.device).uniform_(low, high)

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Draws values between the positive `low` and `high` whose logarithms are uniform."""
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, deviation: float, *shape: int) -> Tensor:
        """Draws normal values with mean 0 and this standard deviation."""
        return torch.empty(shape, device=self.device).normal_(0.0, deviation)

    def chance(self, probability: float, *shape: int) -> Tensor:
        """Draws bools that are True with this probability."""
        return self.uniform(0.0, 1.0, *shape) < probability

    def direction(self, *shape: int) -> Tensor:
        """Draws 2-D unit vectors with uniform angles, of shape (*shape, 2)."""
        angle = self.uniform(0.0, math.tau, *shape)
        return torch.stack([angle.cos(), angle.sin()], dim=-1)
