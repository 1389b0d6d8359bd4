"""Correlation, cost volumes and warping: the layers that match two feature maps."""

import torch
from torch import Tensor, nn

from sceneops._numbers import has_onnx_form, plain, takes_numbers
from sceneops.onnx import _sampling as forms

__all__ = [
    "SpatialCorrelationSampler",
    "correlation",
    "cost_volume",
    "spatial_correlation_sample",
    "warp",
]

# One value for both axes, or (height, width).
IntOrPair = int | tuple[int, int] | list[int]


def _as_list(value: IntOrPair) -> list[int]:
    # TorchScript cannot pass a union where a schema asks for int[2].
    if isinstance(value, list):
        return value
    if isinstance(value, tuple):
        return list(value)
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript needs a separate `if`.
        if getattr(value, "ndim", 0) > 0 or isinstance(value, range):
            return list(value)  # type: ignore[call-overload]
    return [value, value]


@takes_numbers
def correlation(
    input1: Tensor,
    input2: Tensor,
    kernel_size: IntOrPair = 1,
    patch_size: IntOrPair = 1,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    dilation_patch: IntOrPair = 1,
) -> Tensor:
    """Correlates each window of `input1` with a patch of shifted windows of `input2`.

    Each output is the sum of products over the channels and the window, with no normalisation. A
    term with either position outside the image is dropped. Each option is an int or a
    (height, width) pair. The result is differentiable in both inputs, and the call never
    synchronises with the GPU. `spatial_correlation_sample` is the same function.

    Args:
        input1: (N, C, H, W) features.
        input2: Features of the same shape, dtype and device.
        kernel_size: The size of the window.
        patch_size: The number of shifts. Shift u is `(u - (patch_size - 1) // 2) * dilation_patch`
            pixels, so an even patch reaches one step further on the positive side.
        stride: The step between windows.
        padding: How far windows reach past each border. A negative value crops.
        dilation: The step between the pixels of a window.
        dilation_patch: The step between shifts.

    Returns:
        A contiguous (N, patch height, patch width, oH, oW) tensor in the inputs' dtype. oH and oW
        are those of a convolution with this kernel size, stride, padding and dilation.
    """
    output: Tensor = torch.ops.sceneops.correlation(
        input1,
        input2,
        _as_list(kernel_size),
        _as_list(patch_size),
        _as_list(stride),
        _as_list(padding),
        _as_list(dilation),
        _as_list(dilation_patch),
    )
    return output


@has_onnx_form(forms.cost_volume)
def cost_volume(
    input1: Tensor,
    input2: Tensor,
    radius: int = 4,
    step: int = 1,
    normalize: bool = True,
    negative_slope: float = 1.0,
) -> Tensor:
    """Computes PWC-Net's cost volume: correlation, division by C and leaky ReLU in one kernel.

    Each pixel of `input1` is multiplied with the pixels of `input2` in a square around it, and a
    shift that leaves the image gives 0. The result is differentiable in both inputs, and the call
    never synchronises with the GPU.

    Args:
        input1: (N, C, H, W) features.
        input2: Features of the same shape, dtype and device.
        radius: The number of shifts on each side of zero, along each axis.
        step: The distance between shifts, in pixels.
        normalize: Whether to divide by C.
        negative_slope: The slope of the leaky ReLU. 1 leaves the values as they are.

    Returns:
        A contiguous (N, D * D, H, W) tensor in the inputs' dtype, where `D = 2 * radius + 1`.
        Channel `i * D + j` holds the shift by `i - radius` steps down and `j - radius` steps right.
    """
    output: Tensor = torch.ops.sceneops.cost_volume(
        input1, input2, radius, step, normalize, negative_slope
    )
    return output


@has_onnx_form(forms.warp)
def warp(
    input: Tensor, flow: Tensor, flow_scale: float = 1.0, mask_threshold: float = 0.9999
) -> Tensor:
    """Samples `input` bilinearly at (x + flow_scale * u, y + flow_scale * v), as PWC-Net does.

    A masked pixel, or one whose flow is not finite, gives zero and passes no gradient. Both tensors
    get gradients, but there is no second derivative. On CUDA the call never synchronises, and the
    gradient of `input` repeats bit for bit only under `torch.use_deterministic_algorithms(True)`.

    Args:
        input: (N, C, H, W) features.
        flow: (N, 2, H, W) displacements in pixels: u to the right, then v down. It has the dtype of
            `input`, or may be float32 if that is a half type.
        flow_scale: The factor by which the flow is multiplied.
        mask_threshold: A pixel is masked if less than this fraction of its bilinear weight lies
            inside the image. With 0 nothing is masked, and the outside counts as zero.

    Returns:
        A tensor with the shape, dtype and memory format of `input`.
    """
    output: Tensor = torch.ops.sceneops.warp(input, flow, flow_scale, mask_threshold)
    return output


# The name that the spatial-correlation-sampler package gives the same function.
spatial_correlation_sample = correlation


class SpatialCorrelationSampler(nn.Module):
    """`correlation` as a module, to replace that of the spatial-correlation-sampler package.

    The arguments are the options of `correlation`, each an int or a (height, width) pair.
    """

    def __init__(
        self,
        kernel_size: IntOrPair = 1,
        patch_size: IntOrPair = 1,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        dilation_patch: IntOrPair = 1,
    ) -> None:
        super().__init__()
        self.kernel_size = plain(kernel_size)
        self.patch_size = plain(patch_size)
        self.stride = plain(stride)
        self.padding = plain(padding)
        self.dilation = plain(dilation)
        self.dilation_patch = plain(dilation_patch)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        """Correlates two (N, C, H, W) maps, giving (N, patch height, patch width, oH, oW)."""
        return correlation(
            input1,
            input2,
            self.kernel_size,
            self.patch_size,
            self.stride,
            self.padding,
            self.dilation,
            self.dilation_patch,
        )

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return (
            f"kernel_size={self.kernel_size}, patch_size={self.patch_size}, "
            f"stride={self.stride}, padding={self.padding}, "
            f"dilation={self.dilation}, dilation_patch={self.dilation_patch}"
        )
