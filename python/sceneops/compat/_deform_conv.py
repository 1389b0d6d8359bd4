"""What torchvision's and mmcv's deformable convolutions share."""

import torch
from torch import Tensor, nn

from sceneops._correlation import IntOrPair
from sceneops._deform_conv import deform_conv2d
from sceneops._numbers import plain
from sceneops.compat._arguments import pair


def convolve(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    stride: IntOrPair,
    padding: IntOrPair,
    dilation: IntOrPair,
    groups: int,
    offset_groups: int,
) -> Tensor:
    """`sceneops.deform_conv2d` with pairs, and an optional mask and bias."""
    stride_h, stride_w = pair("stride", stride)
    pad_h, pad_w = pair("padding", padding)
    dilation_h, dilation_w = pair("dilation", dilation)
    return deform_conv2d(
        input,
        weight,
        offset,
        input.new_empty([0]) if mask is None else mask,
        weight.new_zeros(weight.shape[:1]) if bias is None else bias,
        stride_h,
        stride_w,
        pad_h,
        pad_w,
        dilation_h,
        dilation_w,
        groups,
        offset_groups,
        mask is not None,
    )


class DeformableLayer(nn.Module):
    """The options and the uninitialised parameters of a layer, under the names of `nn.Conv2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair,
        padding: IntOrPair,
        dilation: IntOrPair,
        groups: int,
        bias: bool,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = plain(in_channels), plain(out_channels)
        self.groups = plain(groups)
        for name, channels in ("in_channels", in_channels), ("out_channels", out_channels):
            if groups < 1 or channels % groups != 0:
                raise ValueError(
                    f"{name} must be divisible by groups, but got {channels} and {groups}"
                )
        self.kernel_size = pair("kernel_size", plain(kernel_size))
        self.stride = pair("stride", plain(stride))
        self.padding = pair("padding", plain(padding))
        self.dilation = pair("dilation", plain(dilation))
        self.weight = nn.Parameter(
            torch.empty(out_channels, in_channels // groups, *self.kernel_size)
        )
        self.bias: Tensor | None
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self.bias is not None}"
        )
