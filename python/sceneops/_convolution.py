"""Convolution layers for inference, which do all that follows the product in one pass.

They take (N, C, H, W) maps of any strides and floating dtype, and give channels-last ones.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Convolution = nn.Conv2d | nn.ConvTranspose2d


def join_channels(
    maps: list[Tensor],
    dtype: torch.dtype,
    multiple: int = 1,
    bias: Tensor | None = None,
    negative_slope: float = 1.0,
    upscales: list[int] | None = None,
) -> Tensor:
    """Concatenates maps along their channels, in one kernel.

    It is quickest if all maps are channels-last, have `dtype`, and fill 16 bytes of channels.

    Args:
        maps: (N, C, H, W) maps that agree in N, H and W.
        dtype: That of the result.
        multiple: Channels of zeros are added at the end, up to a multiple of this.
        bias: Added to the result's first `len(bias)` channels, which then get a leaky ReLU.
        negative_slope: That of the leaky ReLU.
        upscales: For each map, a factor s. Each of its pixels then holds s by s pixels of the
            result, with its channels in the order row, column, channel.
    """
    return torch.ops.sceneops._join_channels(maps, dtype, multiple, bias, negative_slope, upscales)


def scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    """Returns what a batch norm in eval mode multiplies each channel by and adds, in float64."""
    scale = (norm.running_var.detach().double() + norm.eps).rsqrt()
    if norm.weight is not None:
        scale = scale * norm.weight.detach().double()
    shift = -norm.running_mean.detach().double() * scale
    return scale, shift if norm.bias is None else shift + norm.bias.detach().double()


def with_weight(conv: nn.Conv2d, weight: Tensor, bias: Tensor | None = None) -> nn.Conv2d:
    """Returns a layer like `conv` with other parameters, such as several layers' side by side."""
    conv = copy.deepcopy(conv)
    conv.weight, conv.bias = nn.Parameter(weight), None if bias is None else nn.Parameter(bias)
    return conv


class FusedConv2d(nn.Module):
    """A convolution with its batch norm, a residual, an activation and max pooling, in that order.

    It copies the layers' weights, and ignores their hooks and any `forward` of a subclass.

    Args:
        conv: A layer that `supports` accepts.
        norm: A batch norm with running statistics, or a scale and a shift for each channel.
        dtype: That of the weights, the product and the result.
        negative_slope: 0 for a ReLU, and 1 for no activation.
        activation: "leaky_relu", or without a slope and pooling, "relu6", "silu" or "hardswish".
        in_channels: The channels of the input, if it comes with zero channels at its end. An input
            that is not channels-last, in `dtype` and aligned (to 8 channels in half types, or 4 for
            a stem) costs a pass. cuDNN is quickest with a multiple of 16, and often of 64.
        out_channels: The channels of the layer's own result, if zero channels are to follow.
        multiple: Further zero channels, after any appended maps, bring the total to a multiple of
            this.
        resize_residual: Whether the residual is resized to the product by nearest neighbours.
        max_pool: The size, stride and padding of a square window. It excludes a residual.
        float_result: Whether the result is float32, whatever `dtype` is.

    Attributes:
        bias: The (out_channels,) bias, or None if it is all zeros and there is no ReLU.
        upscale: A transposed convolution whose stride is its size runs as a 1x1 convolution, whose
            channels are unfolded by this factor.

    Raises:
        ValueError: The layer is not supported, or its folded weights are not finite in `dtype`.
    """

    weight: Tensor
    # `bias` has no annotation: once saved, an optional tensor is no buffer, and `to` would miss it.
    max_pool: list[int] | None
    output_padding: list[int] | None

    def __init__(
        self,
        conv: Convolution,
        norm: nn.Module | tuple[Tensor, Tensor] | None = None,
        *,
        dtype: torch.dtype,
        negative_slope: float = 1.0,
        activation: str = "leaky_relu",
        in_channels: int | None = None,
        out_channels: int | None = None,
        multiple: int = 1,
        resize_residual: bool = False,
        max_pool: Sequence[int] = (),
        float_result: bool = False,
    ) -> None:
        super().__init__()
        padding = _zero_padding(conv)
        if padding is None:
            raise ValueError(f"FusedConv2d: the padding must be even and of zeros, but got {conv}")
        weight, bias = _folded(conv, norm)
        inputs, outputs = conv_channels(conv)
        self.in_channels = in_channels or inputs
        self.out_channels = out_channels or outputs
        extra = self.in_channels - inputs, self.out_channels - outputs
        if min(extra) < 0 or (conv.groups > 1 and any(extra)):
            raise ValueError(
                f"FusedConv2d: {conv} cannot be padded to {self.in_channels} inputs and "
                f"{self.out_channels} outputs"
            )
        self.stride, self.padding, self.dilation = list(conv.stride), padding, list(conv.dilation)
        self.groups = conv.groups
        self.output_padding = list(conv.output_padding) if conv.transposed else None
        self.upscale = 1
        self.negative_slope = float(negative_slope)
        self.activation = activation
        self.multiple = multiple
        self.resize_residual = resize_residual
        self.max_pool = list(max_pool) or None
        self.float_result = float_result

        if conv.groups == 1:
            weight = self._aligned(weight, conv.transposed, dtype)
            if _has_disjoint_patches(conv) and not max_pool:
                weight = weight.permute(2, 3, 1, 0).flatten(0, 2)[..., None, None]
                self.upscale, self.stride, self.output_padding = conv.stride[0], [1, 1], None
        weight = weight.to(dtype).contiguous(memory_format=torch.channels_last)
        bias = F.pad(bias, (0, extra[1])).to(dtype)
        if not (weight.isfinite().all() and bias.isfinite().all()):
            raise ValueError(f"FusedConv2d: the folded weights of {conv} are not finite in {dtype}")
        self.register_buffer("weight", weight)
        # cuDNN fuses a ReLU only with a bias.
        self.register_buffer("bias", bias if bias.any() or negative_slope == 0 else None)

    @staticmethod
    def supports(conv: nn.Module) -> bool:
        """Returns whether this is a 2-D convolution with equal zero padding on opposite sides."""
        return isinstance(conv, Convolution) and _zero_padding(conv) is not None

    def forward(
        self, x: Tensor, residual: Tensor | None = None, appended: list[Tensor] | None = None
    ) -> Tensor:
        """Returns `cat([pool(activation(norm(conv(x)) + residual)), *appended, zeros], dim=1)`."""
        maps = [x]
        if appended is not None:
            maps.extend(appended)
        return torch.ops.sceneops._fused_conv2d(
            maps,
            self.weight,
            self.bias,
            self.in_channels,
            self.out_channels,
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            self.negative_slope,
            residual,
            self.resize_residual,
            self.multiple,
            torch.float32 if self.float_result else None,
            self.max_pool,
            self.output_padding,
            self.upscale,
            self.activation,
        )

    def product(self, x: Tensor) -> Tensor:
        """Returns the bare product, for `join_channels` to finish with `bias` and `upscale`.

        Several layers then share one pass. `out_channels` must be aligned, as `in_channels` is.
        """
        return torch.ops.sceneops._fused_conv2d(
            [x],
            self.weight,
            None,
            self.in_channels,
            self.out_channels * self.upscale * self.upscale,
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            output_padding=self.output_padding,
        )

    def extra_repr(self) -> str:
        """Describes the layer."""
        return (
            f"{self.in_channels}, {self.out_channels}, weight={tuple(self.weight.shape)}, "
            f"stride={self.stride}, negative_slope={self.negative_slope}"
        )

    def _aligned(self, weight: Tensor, is_transposed: bool, dtype: torch.dtype) -> Tensor:
        """Adds the zero channels that cuDNN would otherwise add in every call."""
        inputs = aligned_channels(self.in_channels, dtype)
        outputs = aligned_channels(self.out_channels, dtype)
        # On an H200 a ResNet's stem takes 31 us with 4 channels and 125 us with 8. But cuDNN has
        # such kernels only for some layers: with 16 outputs, 4 channels are ten times slower.
        is_stem = not is_transposed and self.stride == [2, 2] and outputs % 32 == 0
        if is_stem and self.in_channels <= 4:
            inputs = 4
        rows, columns = (inputs, outputs) if is_transposed else (outputs, inputs)
        return F.pad(weight, (0, 0, 0, 0, 0, columns - weight.shape[1], 0, rows - weight.shape[0]))


def aligned_channels(channels: int, dtype: torch.dtype) -> int:
    """Returns `channels` if they fill whole vectors of 16 bytes, or else a quick larger number."""
    unit = 16 // dtype.itemsize
    if channels % unit == 0:
        return channels
    return unit if channels < unit else -(-channels // (2 * unit)) * 2 * unit


def conv_channels(conv: Convolution) -> tuple[int, int]:
    """Returns the inputs and outputs of the weight: pruning may have left the attributes behind."""
    whole, grouped = conv.weight.shape[0], conv.weight.shape[1] * conv.groups
    return (whole, grouped) if conv.transposed else (grouped, whole)


def _zero_padding(conv: Convolution) -> list[int] | None:
    if conv.padding_mode != "zeros":
        return None
    if not isinstance(conv.padding, str):
        return list(conv.padding)
    if conv.padding == "valid":
        return [0, 0]
    reaches = [(size - 1) * gap for size, gap in zip(conv.kernel_size, conv.dilation, strict=True)]
    return None if any(reach % 2 for reach in reaches) else [reach // 2 for reach in reaches]


def _has_disjoint_patches(conv: Convolution) -> bool:
    return (
        conv.transposed
        and {*conv.weight.shape[2:], *conv.stride} == {conv.stride[0]}
        and {*conv.padding, *conv.output_padding} == {0}
        and set(conv.dilation) == {1}
    )


def _folded(
    conv: Convolution, norm: nn.Module | tuple[Tensor, Tensor] | None
) -> tuple[Tensor, Tensor]:
    """Returns the weight and the bias, in float64."""
    weight = conv.weight.detach().double()
    bias = weight.new_zeros(conv_channels(conv)[1]) if conv.bias is None else conv.bias.detach()
    if norm is None:
        return weight, bias.double()
    scale, shift = norm if isinstance(norm, tuple) else scale_and_shift(norm)
    if conv.transposed:
        grouped = weight.unflatten(0, (conv.groups, -1)) * scale.view(conv.groups, 1, -1, 1, 1)
        return grouped.flatten(0, 1), bias * scale + shift
    return weight * scale.view(-1, 1, 1, 1), bias * scale + shift
