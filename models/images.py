"""The images that the models take: floating point in 0..1, or uint8."""

import torch
from torch import Tensor


def check_range(name: str, images: Tensor) -> Tensor:
    """Whether each of the (B,C,H,W) images is in range. On the CPU one that is not raises.

    A package converts uint8 for those of its inputs that come straight here.
    """
    return torch.ops.sceneops._has_unit_range(name, images)


def to_floating(images: Tensor, weight: Tensor) -> Tensor:
    """Scales uint8 to 0..1, in the dtype of `weight`."""
    if images.is_floating_point():
        # An exported program has only one branch. A cast makes it check the dtype that comes.
        return images.to(images.dtype)
    return images.to(weight.dtype) / 255


def nan_unless(in_range: Tensor, results: Tensor) -> Tensor:
    """Spoils the results of wrong images, which a GPU cannot refuse without a wait."""
    return torch.where(in_range.view([-1] + [1] * (results.dim() - 1)), results, float("nan"))
