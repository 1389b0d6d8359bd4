"""Checks and converts the images that the models take.

Those are (B, 3, H, W), floating in 0..1 or uint8, and uint8 (B, H, W, 3) in RGB order. An eager
model converts them in differentiable steps, and its serving form with one call of `prepare`. A
trace fixes branches and sizes, so call these from a function that is `script_if_tracing`.
"""

import torch
from torch import Tensor


def has_channels_last(images: Tensor) -> bool:
    """Returns whether `images` is uint8 (B, H, W, 3). One of (B, 3, H, 3) has channels first."""
    is_bytes = images.dtype == torch.uint8 and images.dim() == 4
    return is_bytes and images.size(3) == 3 and images.size(1) != 3


def to_channels_first(images: Tensor, bgr: bool = False) -> Tensor:
    """Turns uint8 (B, H, W, 3) RGB into (B, 3, H, W), RGB or BGR. Others stay as they are."""
    if not has_channels_last(images):
        return images
    return (images.flip(3) if bgr else images).permute(0, 3, 1, 2)


def channels_first_shape(images: Tensor) -> list[int]:
    """Returns the shape of `to_channels_first(images)`, and adds nothing to an exported graph."""
    if has_channels_last(images):
        return [images.size(0), 3, images.size(1), images.size(2)]
    return list(images.shape)


def pair_size(name: str, frame1: Tensor, frame2: Tensor) -> list[int]:
    """Checks that two batches of frames have pixels and one shape. Returns height and width."""
    shape = channels_first_shape(frame1)
    if len(shape) != 4 or shape[1] != 3 or shape != channels_first_shape(frame2):
        raise ValueError(
            f"{name}: expected frame1 and frame2 of one shape (N, 3, H, W), or (N, H, W, 3) in "
            f"uint8, got {list(frame1.shape)} and {list(frame2.shape)}"
        )
    if shape[2] == 0 or shape[3] == 0:
        raise ValueError(f"{name}: expected frames with pixels, got {list(frame1.shape)}")
    return shape[2:]


def check_range(name: str, images: Tensor) -> Tensor:
    """Returns (B,) bools that say which (B, C, H, W) images are in range. The CPU raises instead.

    `name` starts the error message. A .pt2 package accepts uint8 for each of its inputs that is
    passed directly to this function.
    """
    return torch.ops.sceneops._has_unit_range(name, images)


def to_floating(images: Tensor, weight: Tensor) -> Tensor:
    """Scales uint8 images to 0..1 in the dtype of `weight`. Floating images stay as they are."""
    if images.is_floating_point():
        # An exported program has only one branch. A cast makes it check the dtype that comes.
        return images.to(images.dtype)
    return images.to(weight.dtype) / 255


def prepare(
    name: str,
    batches: list[Tensor],
    size: list[int],
    padded_size: list[int],
    mean: list[float],
    std: list[float],
    bgr: bool,
    channels: int,
    dtype: torch.dtype,
    repeat_edge: bool = False,
) -> tuple[Tensor, Tensor]:
    """Makes the first convolution's input in one pass over the images. It has no derivative.

    Args:
        name: Starts the error for an image out of range. Two batches add "1" or "2" to it.
        batches: One or two batches of B images of one size, each in any of the models' forms.
        size: The height and width to resize to, as `F.interpolate` does in bilinear mode.
        padded_size: The result's height and width. Zeros fill it below and on the right.
        mean: Three numbers to subtract from values in 0..1, in the result's channel order.
        std: Three numbers to divide by after that.
        bgr: Whether the network takes BGR, so that (B, H, W, 3) images must be reversed.
        channels: The result's channels. Those after the third hold zeros.
        dtype: The result's dtype.
        repeat_edge: Whether to centre the images instead, and pad them with their edges.

    Returns:
        The batches joined in one channels-last tensor, and (B,) bools that say whether image b of
        every batch is in range. The CPU raises instead, as in `check_range`.
    """
    return torch.ops.sceneops._prepare_images(
        name, batches, size, padded_size, mean, std, bgr, channels, dtype, repeat_edge
    )


def nan_unless(in_range: Tensor, results: Tensor) -> Tensor:
    """Sets the results of out-of-range images to NaN, since raising would synchronise the GPU."""
    return torch.where(in_range.view([-1] + [1] * (results.dim() - 1)), results, float("nan"))
