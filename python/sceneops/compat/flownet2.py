"""Stands in for the `correlation_package` of FlowNet2 and of NVlabs' PWC-Net."""

from torch import Tensor, nn

from sceneops.correlation import correlation, cost_volume

__all__ = ["Correlation"]


class Correlation(nn.Module):
    """The mean product over channels and window, as (N, D * D, oH, oW).

    Shifts are `stride2` pixels apart and reach `max_displacement` pixels at most, so
    D = 2 * (max_displacement // stride2) + 1. Windows are `stride1` pixels apart.
    """

    def __init__(
        self,
        pad_size: int = 0,
        kernel_size: int = 0,
        max_displacement: int = 0,
        stride1: int = 1,
        stride2: int = 2,
        corr_multiply: int = 1,
    ) -> None:
        super().__init__()
        if max_displacement < 0:
            raise ValueError(f"max_displacement must not be negative, but got {max_displacement}")
        if stride1 < 1 or stride2 < 1:
            raise ValueError(f"stride1 and stride2 must be positive, but got {stride1}, {stride2}")
        if corr_multiply != 1:
            raise ValueError(
                f"corr_multiply must be 1 (products, not differences), but got {corr_multiply}"
            )
        self.pad_size = pad_size
        self.kernel_size = kernel_size
        self.max_displacement = max_displacement
        self.stride1 = stride1
        self.stride2 = stride2
        self.corr_multiply = corr_multiply

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        radius = self.max_displacement // self.stride2
        padding = self.pad_size - self.max_displacement
        if self.kernel_size == 1 and self.stride1 == 1 and padding == 0:
            return cost_volume(input1, input2, radius, self.stride2)
        sums = correlation(
            input1, input2, self.kernel_size, 2 * radius + 1, self.stride1, padding, 1, self.stride2
        )
        return sums.flatten(1, 2) / (input1.size(1) * self.kernel_size * self.kernel_size)

    def extra_repr(self) -> str:
        return (
            f"pad_size={self.pad_size}, kernel_size={self.kernel_size}, "
            f"max_displacement={self.max_displacement}, "
            f"stride1={self.stride1}, stride2={self.stride2}"
        )
