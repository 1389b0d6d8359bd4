"""Random feature maps, and their description in a row's name."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    """Half types as float32, in which the operators compute."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def describe(dtype: torch.dtype, channels_last: bool = False) -> str:
    """Words to append to a name. The defaults need none."""
    words = "" if dtype in (torch.float32, torch.int32) else f" {str(dtype).removeprefix('torch.')}"
    return words + (" channels-last" if channels_last else "")


@dataclass(frozen=True)
class Features:
    shape: tuple[int, int, int, int]
    dtype: torch.dtype = torch.float32
    channels_last: bool = False

    def __str__(self) -> str:
        return "x".join(map(str, self.shape)) + describe(self.dtype, self.channels_last)

    @property
    def pixels(self) -> int:
        return self.shape[0] * self.shape[2] * self.shape[3]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def random(self, device: str) -> Tensor:
        # Eighths keep sums exact, so that all contenders fall on the same side of a ReLU's kink.
        values = torch.randn(self.shape, device=device).mul_(8).round_().div_(8)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return values.to(self.dtype).contiguous(memory_format=layout)
