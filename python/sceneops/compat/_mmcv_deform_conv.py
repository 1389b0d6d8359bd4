"""mmcv's plain and modulated deformable convolutions."""

from typing import Any

import torch
from torch import Tensor, nn

from sceneops._correlation import IntOrPair
from sceneops._numbers import plain, takes_numbers
from sceneops.compat._arguments import pair
from sceneops.compat._deform_conv import DeformableLayer, convolve


@takes_numbers
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """Runs `sceneops.deform_conv2d` with mmcv's arguments, and neither mask nor bias.

    Args:
        input: (N, C, H, W) features.
        offset: (N, deform_groups * kH * kW * 2, oH, oW) shifts: for each tap, down and then to the
            right. The other tensors are cast to their dtype.
        weight: (O, C / groups, kH, kW) filters.
        stride: The step between windows.
        padding: How far windows reach past each border.
        dilation: The step between the taps of a window.
        groups: The number of groups of channels that have their own filters.
        deform_groups: The number of groups of channels that have their own offsets.
        bias: Must be False.
        im2col_step: Ignored, since memory is bounded for any batch.

    Returns:
        An (N, O, oH, oW) tensor.
    """
    if bias:
        raise ValueError("bias must be False; modulated_deform_conv2d takes a bias")
    input, weight = _cast(input, offset), _cast(weight, offset)
    return convolve(
        input, weight, offset, None, None, stride, padding, dilation, groups, deform_groups
    )


@takes_numbers
def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """Runs `sceneops.deform_conv2d` with mmcv's arguments.

    Args:
        input: (N, C, H, W) features.
        offset: (N, deform_groups * kH * kW * 2, oH, oW) shifts: for each tap, down and then to the
            right. The other tensors are cast to their dtype. Of a map that is higher and wider than
            the output, each image's first values are read as if they had this shape.
        mask: (N, deform_groups * kH * kW, oH, oW) factors of the samples, or likewise a larger map.
        weight: (O, C / groups, kH, kW) filters.
        bias: Optional (O,) values to add.
        stride: The step between windows.
        padding: How far windows reach past each border.
        dilation: The step between the taps of a window.
        groups: The number of groups of channels that have their own filters.
        deform_groups: The number of groups of channels that have their own offsets and mask.

    Returns:
        An (N, O, oH, oW) tensor.
    """
    input, mask, weight = _cast(input, offset), _cast(mask, offset), _cast(weight, offset)
    if bias is not None:
        bias = _cast(bias, offset)
    strides = pair("stride", stride)
    if input.dim() == 4 and weight.dim() == 4 and strides[0] > 0 and strides[1] > 0:
        pads, dilations = pair("padding", padding), pair("dilation", dilation)
        height = _output_size(input.size(2), weight.size(2), strides[0], pads[0], dilations[0])
        width = _output_size(input.size(3), weight.size(3), strides[1], pads[1], dilations[1])
        offset, mask = _first_values(offset, height, width), _first_values(mask, height, width)
    return convolve(
        input, weight, offset, mask, bias, stride, padding, dilation, groups, deform_groups
    )


def _cast(tensor: Tensor, offset: Tensor) -> Tensor:
    # A trace would record the dtype of a cast, even of one that does nothing.
    return tensor if tensor.dtype == offset.dtype else tensor.to(offset.dtype)


def _output_size(size: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    return (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1


@takes_numbers
def _first_values(values: Tensor, height: int, width: int) -> Tensor:
    """mmcv checks no shape here, and DyHead is trained with a finer level's offsets and mask."""
    if values.dim() != 4 or height < 1 or width < 1:
        return values
    if values.size(2) < height or values.size(3) < width:
        return values
    if values.size(2) == height and values.size(3) == width:
        return values
    channels = values.size(1)
    return values.flatten(1)[:, : channels * height * width].unflatten(1, [channels, height, width])


class _Layer(DeformableLayer):
    """The attributes that mmcv adds to a layer."""

    def _set_groups(self, deform_groups: int, older_name: int | None) -> None:
        if older_name is not None and deform_groups != 1:
            raise TypeError("give deform_groups or its older name, deformable_groups, not both")
        self.deform_groups = plain(deform_groups if older_name is None else older_name)
        # mmcv's ConvModule copies these from its convolution.
        self.transposed = False
        self.output_padding = (0,)

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return f"{super().extra_repr()}, deform_groups={self.deform_groups}"


class DeformConv2d(_Layer):
    """`deform_conv2d` as mmcv's module. `deformable_groups` is an older name of `deform_groups`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool = False,
        im2col_step: int = 32,
        *,
        deformable_groups: int | None = None,
    ) -> None:
        if bias:
            raise ValueError("bias must be False; ModulatedDeformConv2d takes a bias")
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, False
        )
        self._set_groups(deform_groups, deformable_groups)
        self.im2col_step = im2col_step
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight with Kaiming's uniform initialisation."""
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")

    def forward(self, x: Tensor, offset: Tensor) -> Tensor:
        """Convolves (N, C, H, W) features, with the offsets of `deform_conv2d`."""
        return self._convolve(x, offset)

    def _convolve(self, x: Tensor, offset: Tensor) -> Tensor:
        return deform_conv2d(
            x,
            offset,
            self.weight,
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            self.deform_groups,
        )


class ModulatedDeformConv2d(_Layer):
    """`modulated_deform_conv2d` as mmcv's module, with the arguments of `DeformConv2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool | str = True,
        *,
        deformable_groups: int | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bool(bias)
        )
        self._set_groups(deform_groups, deformable_groups)
        self.init_weights()

    def init_weights(self) -> None:
        """Draws the weight uniformly, and clears the bias."""
        bound = (self.in_channels * self.kernel_size[0] * self.kernel_size[1]) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        """Convolves (N, C, H, W) features, with the offsets and mask of the function."""
        return self._convolve(x, offset, mask)

    def _convolve(self, x: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        return modulated_deform_conv2d(
            x,
            offset,
            mask,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            self.deform_groups,
        )


class _Pack(_Layer):
    """A layer that predicts its own offsets, with the convolution `conv_offset`."""

    _version = 2

    def _add_conv_offset(self, values_a_tap: int) -> None:
        outputs = self.deform_groups * self.kernel_size[0] * self.kernel_size[1] * values_a_tap
        self.conv_offset = nn.Conv2d(
            self.in_channels, outputs, self.kernel_size, self.stride, self.padding, self.dilation
        )

    def init_offset(self) -> None:
        """Clears `conv_offset`, so that every tap stays in its place."""
        for parameter in self.conv_offset.parameters():
            nn.init.zeros_(parameter)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        # Before version 2, the offsets of the layer `conv` came from its sibling `conv_offset`.
        if (local_metadata.get("version") or 1) < 2:
            for name in "weight", "bias":
                old, new = f"{prefix[:-1]}_offset.{name}", f"{prefix}conv_offset.{name}"
                if old in state_dict and new not in state_dict:
                    state_dict[new] = state_dict.pop(old)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)


class DeformConv2dPack(_Pack, DeformConv2d):
    """A `DeformConv2d`, with the same arguments, that predicts its own offsets."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._add_conv_offset(2)
        self.init_offset()

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """Convolves (N, C, H, W) features."""
        return self._convolve(x, self.conv_offset(x))


class ModulatedDeformConv2dPack(_Pack, ModulatedDeformConv2d):
    """A `ModulatedDeformConv2d`, with the same arguments, that predicts its offsets and mask."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._add_conv_offset(3)
        self.init_weights()

    def init_weights(self) -> None:
        """Draws the weight uniformly, and clears the bias and `conv_offset`."""
        super().init_weights()
        if hasattr(self, "conv_offset"):  # Not yet when the base class calls this.
            self.init_offset()

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """Convolves (N, C, H, W) features."""
        predicted = self.conv_offset(x)
        taps = self.deform_groups * self.kernel_size[0] * self.kernel_size[1]
        return self._convolve(x, predicted[:, : 2 * taps], torch.sigmoid(predicted[:, 2 * taps :]))
