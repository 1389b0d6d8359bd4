"""Deformable convolution: a convolution whose taps read the input at learned offsets."""

import torch
from torch import Tensor

from sceneops._numbers import has_onnx_form
from sceneops.onnx import _sampling as forms

__all__ = ["deform_conv2d"]


@has_onnx_form(forms.deform_conv2d)
def deform_conv2d(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Tensor:
    """Convolves bilinear samples of `input`, each moved by an offset and scaled by a mask.

    The map is surrounded by zeros. Every tensor gets a gradient, and the call never synchronises
    with the GPU. `sceneops.compat.torchvision.deform_conv2d` has defaults, and finds the groups
    from the shapes.

    Args:
        input: (N, C, H, W) features.
        weight: (O, C / groups, kH, kW) filters.
        offset: (N, offset_groups * kH * kW * 2, oH, oW) shifts in pixels: for each tap, down and
            then to the right. They have the dtype of `input`, or may be float32 if that is a half
            type.
        mask: (N, offset_groups * kH * kW, oH, oW) factors, with the same choice of dtypes.
        bias: (O,) values to add.
        stride_h: The step between windows along y.
        stride_w: The same along x.
        pad_h: How far windows reach past the upper and lower border.
        pad_w: The same for the left and right border.
        dilation_h: The step between the taps of a window along y.
        dilation_w: The same along x.
        groups: The number of groups of channels that have their own filters.
        offset_groups: The number of groups of channels that have their own offsets and mask.
        use_mask: If False, `mask` is ignored, and may be any tensor on the device.

    Returns:
        A contiguous (N, O, oH, oW) tensor in the dtype of `input`.
    """
    return torch.ops.sceneops.deform_conv2d(
        input,
        weight,
        offset,
        mask,
        bias,
        stride_h,
        stride_w,
        pad_h,
        pad_w,
        dilation_h,
        dilation_w,
        groups,
        offset_groups,
        use_mask,
    )
