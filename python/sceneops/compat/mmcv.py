"""Stands in for `mmcv.ops`."""

from torch import Tensor, nn

from sceneops._correlation import IntOrPair, correlation

__all__ = ["Correlation"]


class Correlation(nn.Module):
    """`sceneops.correlation` over a square patch of `max_displacement` steps on each side."""

    def __init__(
        self,
        kernel_size: IntOrPair = 1,
        max_displacement: int = 1,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        dilation_patch: IntOrPair = 1,
    ) -> None:
        super().__init__()
        if max_displacement < 0:
            raise ValueError(f"max_displacement must not be negative, but got {max_displacement}")
        self.kernel_size = kernel_size
        self.max_displacement = max_displacement
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.dilation_patch = dilation_patch

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return correlation(
            input1,
            input2,
            self.kernel_size,
            2 * self.max_displacement + 1,
            self.stride,
            self.padding,
            self.dilation,
            self.dilation_patch,
        )

    def extra_repr(self) -> str:
        return (
            f"kernel_size={self.kernel_size}, max_displacement={self.max_displacement}, "
            f"stride={self.stride}, padding={self.padding}, "
            f"dilation={self.dilation}, dilation_patch={self.dilation_patch}"
        )
