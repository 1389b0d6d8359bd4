"""Random feature maps, and their description in a row's name."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Features:
    shape: tuple[int, int, int, int]
    dtype: torch.dtype = torch.float32
    channels_last: bool = False

    def __str__(self) -> str:
        words = ["x".join(map(str, self.shape))]
        if self.dtype != torch.float32:
            words.append(str(self.dtype).removeprefix("torch."))
        if self.channels_last:
            words.append("channels-last")
        return " ".join(words)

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
