"""A drop-in replacement for the `correlation_package` of FlowNet2 and of NVlabs' PWC-Net."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops._correlation import cost_volume
from sceneops._numbers import fixed

__all__ = ["Correlation"]


class Correlation(nn.Module):
    """FlowNet's correlation layer: the mean product over channels and window, for each shift.

    Args:
        pad_size: The zero padding on each side, in pixels. With `max_displacement` here, and 1 for
            `kernel_size` and `stride1`, the output has the inputs' height and width.
        kernel_size: The side of the window, which must be odd. As in the original, the module
            cannot run with the default of 0.
        max_displacement: The largest shift, in pixels.
        stride1: The step between windows, in pixels.
        stride2: The step between shifts, in pixels.
        corr_multiply: Must be 1, which selects products.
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
        self.pad_size = fixed("pad_size", pad_size)
        self.kernel_size = fixed("kernel_size", kernel_size)
        self.max_displacement = fixed("max_displacement", max_displacement)
        self.stride1 = fixed("stride1", stride1)
        self.stride2 = fixed("stride2", stride2)
        self.corr_multiply = fixed("corr_multiply", corr_multiply)
        if self.max_displacement < 0:
            raise ValueError(f"max_displacement must not be negative, but got {max_displacement}")
        if self.stride1 < 1 or self.stride2 < 1:
            raise ValueError(f"stride1 and stride2 must be positive, but got {stride1}, {stride2}")
        if self.kernel_size != 0 and (self.kernel_size < 0 or self.kernel_size % 2 == 0):
            raise ValueError(f"kernel_size must be positive and odd, but got {kernel_size}")
        if self.corr_multiply != 1:
            raise ValueError(
                f"corr_multiply must be 1 (products, not differences), but got {corr_multiply}"
            )

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        """Correlates two (N, C, H, W) feature maps.

        Returns:
            An (N, D * D, oH, oW) tensor with `D = 2 * (max_displacement // stride2) + 1`, in which
            the horizontal shift varies fastest. oH, and likewise oW, is
            `(H + 2 * (pad_size - max_displacement) - kernel_size) // stride1 + 1`.
        """
        if self.kernel_size == 0:  # The original's default, with which it cannot run either.
            raise ValueError("kernel_size must be positive and odd, but got 0")
        # Average over channels and then over the window, since one sum could overflow float16.
        costs = cost_volume(input1, input2, self.max_displacement // self.stride2, self.stride2)
        padding = self.pad_size - self.max_displacement
        if self.kernel_size == 1 and self.stride1 == 1 and padding == 0:
            return costs
        if not (torch.jit.is_tracing() or torch.compiler.is_compiling()):
            side = min(costs.size(2), costs.size(3)) + 2 * padding
            if side < self.kernel_size:
                raise ValueError(
                    f"pad_size - max_displacement must leave a side of at least kernel_size, "
                    f"{self.kernel_size}, but leaves {side}"
                )
        costs = F.pad(costs, [padding, padding, padding, padding])
        return F.avg_pool2d(costs, self.kernel_size, self.stride1)

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return (
            f"pad_size={self.pad_size}, kernel_size={self.kernel_size}, "
            f"max_displacement={self.max_displacement}, "
            f"stride1={self.stride1}, stride2={self.stride2}"
        )
