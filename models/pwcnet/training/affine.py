"""Batches of 2-D affine maps, in plain arithmetic that a CUDA graph can capture."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Affine:
    """The maps p -> linear @ p + offset, for (..., 2, 2) and (..., 2) tensors and p = (x, y)."""

    linear: Tensor
    offset: Tensor

    @classmethod
    def about(cls, point: Tensor, linear: Tensor, image: Tensor) -> "Affine":
        """The maps with this linear part that take `point` to `image`."""
        return cls(linear, image - _transform(linear, point))

    def __getitem__(self, index: int) -> "Affine":
        return Affine(self.linear[index], self.offset[index])

    def after(self, first: "Affine") -> "Affine":
        """Returns the composition that applies `first` and then these maps."""
        linear = (self.linear[..., None] * first.linear[..., None, :, :]).sum(-2)
        return Affine(linear, _transform(self.linear, first.offset) + self.offset)

    def inverse(self) -> "Affine":
        """Returns the inverse maps, without synchronising with the GPU."""
        # By hand, because torch.linalg.inv waits for the device.
        a, b, c, d = self.linear.flatten(-2).unbind(-1)
        adjugate = torch.stack([d, -b, -c, a], dim=-1).unflatten(-1, (2, 2))
        linear = adjugate / (a * d - b * c)[..., None, None]
        return Affine(linear, -_transform(linear, self.offset))

    def at_pixels(self, xs: Tensor, ys: Tensor) -> Tensor:
        """Evaluates N maps on the grid of `xs` and `ys`, giving (N, H, W, 2)."""
        along_x = torch.addcmul(self.offset[:, None], xs[:, None], self.linear[:, None, :, 0])
        return torch.addcmul(along_x[:, None], ys[:, None, None], self.linear[:, None, None, :, 1])


def _transform(linear: Tensor, point: Tensor) -> Tensor:
    return (linear * point[..., None, :]).sum(-1)
