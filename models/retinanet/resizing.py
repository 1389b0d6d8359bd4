"""Normalises, resizes and pads images for the network.

Tracing scripts these functions, so that a traced network reads sizes and checks them at run time.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images import channels_first_shape, check_range, prepare, to_channels_first, to_floating


@torch.jit.script_if_tracing
def normalize(images: Tensor, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """Checks a batch and standardises it as (B, 3, H, W), in the dtype of `mean`.

    The second result says whether each image is in range.
    """
    _check_shape("RetinaNet", images, mean.size(0))
    images = to_channels_first(images)
    in_range = check_range("RetinaNet: images", images)
    return (to_floating(images, mean).to(mean.dtype) - mean) / std, in_range


@torch.jit.script_if_tracing
def resize_within(images: Tensor, min_size: int, max_size: int) -> Tensor:
    """Scales the shorter side to `min_size`, or less if the longer one would pass `max_size`."""
    size = _size_within(images.size(2), images.size(3), min_size, max_size)
    return F.interpolate(images, size, mode="bilinear", align_corners=False)


@torch.jit.script_if_tracing
def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Pads (B, C, H, W) images with zeros, below and on the right, to multiples of `multiple`."""
    below, right = [_round_up(side, multiple) - side for side in images.shape[2:]]
    return F.pad(images, [0, right, 0, below])


@torch.jit.script_if_tracing
def prepare_in_one_pass(
    images: Tensor,
    mean: list[float],
    std: list[float],
    min_size: int,
    max_size: int,
    fixed_size: list[int] | None,
    multiple: int,
    channels: int,
    dtype: torch.dtype,
    name: str = "RetinaNet",
) -> tuple[Tensor, Tensor, Tensor]:
    """Does all of the above, and adds zero channels up to `channels`. `name` starts an error.

    Returns:
        `(resized, padded, in_range)`. The first is empty, and stands for the resized images by its
        height and width: a trace would fix those if they were numbers.
    """
    size = _check_shape(name, images, len(mean))[2:]
    size = _size_within(size[0], size[1], min_size, max_size) if fixed_size is None else fixed_size
    padded_size = [_round_up(side, multiple) for side in size]
    padded, in_range = prepare(
        f"{name}: images", [images], size, padded_size, mean, std, False, channels, dtype
    )
    return padded.new_empty([0, 0, size[0], size[1]]), padded, in_range


def _check_shape(name: str, images: Tensor, channels: int) -> list[int]:
    shape = channels_first_shape(images)
    if len(shape) != 4 or shape[1] != channels or images.numel() == 0:
        raise ValueError(
            f"{name}: expected images of a non-empty shape (B, {channels}, H, W), "
            f"got {list(images.shape)}"
        )
    return shape


def _size_within(height: int, width: int, min_size: int, max_size: int) -> list[int]:
    # Rounds as eager torchvision does, which at times leaves a side one pixel short.
    least, most = min_size / min(height, width), max_size / max(height, width)
    if torch.jit.is_scripting():
        size = [int(side * min(least, most)) for side in [height, width]]
    elif torch.compiler.is_dynamo_compiling():  # It refuses `sym_min` of plain integers.
        size = [min(int(side * least), int(side * most)) for side in [height, width]]
    else:  # `min` and `int` would hold a program from torch.export to its example's sizes.
        # Inductor's C++ truncates the arguments of a minimum, so it gets integers.
        size = [
            torch.sym_min(torch.sym_int(side * least), torch.sym_int(side * most))
            for side in [height, width]
        ]
    return [max(side, 1) for side in size]


def _round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple
