"""torchvision's deformable convolution."""

import torch
from torch import Tensor, nn

from sceneops._correlation import IntOrPair
from sceneops._numbers import takes_numbers
from sceneops.compat._arguments import at_least_one
from sceneops.compat._deform_conv import DeformableLayer, convolve


@takes_numbers
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = (1, 1),
    padding: IntOrPair = (0, 0),
    dilation: IntOrPair = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """Runs `sceneops.deform_conv2d` with torchvision's arguments. The shapes give the groups.

    Args:
        input: (N, C, H, W) features.
        offset: (N, offset_groups * kH * kW * 2, oH, oW) shifts: for each tap, down and then to the
            right.
        weight: (O, C / groups, kH, kW) filters.
        bias: Optional (O,) values to add.
        stride: The step between windows.
        padding: How far windows reach past each border.
        dilation: The step between the taps of a window.
        mask: Optional (N, offset_groups * kH * kW, oH, oW) factors of the samples.

    Returns:
        An (N, O, oH, oW) tensor in the dtype of `input`.
    """
    # Shapes that do not fit are left for the operator to refuse.
    groups, offset_groups = 1, 1
    if input.dim() == 4 and offset.dim() == 4 and weight.dim() == 4:
        groups = _quotient(input.size(1), weight.size(1))
        offset_groups = _quotient(offset.size(1), 2 * weight.size(2) * weight.size(3))
    return convolve(
        input, weight, offset, mask, bias, stride, padding, dilation, groups, offset_groups
    )


def _quotient(size: int, divisor: int) -> int:
    return at_least_one(size // at_least_one(divisor))


torch.fx.wrap("deform_conv2d")  # Its branches depend on its arguments, which FX cannot follow.


class DeformConv2d(DeformableLayer):
    """`deform_conv2d` as torchvision's module. The arguments are those of `nn.Conv2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the parameters as `nn.Conv2d` does."""
        nn.Conv2d.reset_parameters(self)  # type: ignore[arg-type]

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        """Convolves (N, C, H, W) features, with the offsets and mask of `deform_conv2d`."""
        return deform_conv2d(
            input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        )
