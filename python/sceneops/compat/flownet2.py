"""Drop-in replacements for the three extensions of FlowNet2. NVlabs' PWC-Net has the first too."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops._correlation import cost_volume, warp
from sceneops._numbers import fixed

__all__ = ["ChannelNorm", "Correlation", "Resample2d"]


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


class Resample2d(nn.Module):
    """FlowNet2's warp, in which a sample outside the image takes the nearest border's value.

    Args:
        kernel_size: Must be 1. With more, the original reads past the image.
        bilinear: Otherwise a sample takes the nearest pixel, and the flow's gradient is zero.
    """

    def __init__(self, kernel_size: int = 1, bilinear: bool = True) -> None:
        super().__init__()
        self.kernel_size = fixed("kernel_size", kernel_size)
        self.bilinear = bool(fixed("bilinear", bilinear))
        if self.kernel_size != 1:
            raise ValueError(f"kernel_size must be 1, but got {kernel_size}")

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        """Samples (N, C, H, W) `input1` at each pixel plus the (N, 2, H, W) flow `input2`."""
        flow = input2.to(torch.promote_types(input1.dtype, torch.float32))
        if not self.bilinear:
            flow = (flow + 0.5).floor()
        return warp(input1, _kept_inside(flow), 1.0, 0.0)


@torch.jit.script_if_tracing
def _kept_inside(flow: Tensor) -> Tensor:
    if flow.dim() != 4 or flow.size(1) != 2:
        raise ValueError(f"the flow must have shape (N, 2, H, W), but got {list(flow.shape)}")
    rows = torch.arange(flow.size(2), dtype=flow.dtype, device=flow.device)
    columns = torch.arange(flow.size(3), dtype=flow.dtype, device=flow.device)
    least = -torch.stack(torch.broadcast_tensors(columns, rows[:, None]))
    most = -least.flip(1, 2)
    # Unlike a clamp, this passes no gradient at the far border, past which `warp` sees zeros.
    return torch.where(flow >= most, most, torch.where(flow < least, least, flow))


class ChannelNorm(nn.Module):
    """FlowNet2's Euclidean norm over the channels.

    Args:
        norm_deg: Must be 2. The original ignores it.
    """

    def __init__(self, norm_deg: int = 2) -> None:
        super().__init__()
        self.norm_deg = fixed("norm_deg", norm_deg)
        if self.norm_deg != 2:
            raise ValueError(f"norm_deg must be 2, but got {norm_deg}")

    def forward(self, input1: Tensor) -> Tensor:
        """Returns the (N, 1, H, W) norms of an (N, C, H, W) map. A zero passes no gradient."""
        norms: Tensor = torch.linalg.vector_norm(input1, dim=1, keepdim=True)
        return norms
