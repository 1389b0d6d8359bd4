"""Checks and converts the images that the models take: floating point in 0..1, or uint8."""

import torch
from torch import Tensor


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


def nan_unless(in_range: Tensor, results: Tensor) -> Tensor:
    """Sets the results of out-of-range images to NaN, since raising would synchronise the GPU."""
    return torch.where(in_range.view([-1] + [1] * (results.dim() - 1)), results, float("nan"))
