"""Batches of (..., 3, 3) homographies, in plain arithmetic that a CUDA graph can capture.

They act on points (x, y, 1). torch.linalg.inv would wait for the device, and matmul may round to
TF32.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Points beyond a plane's horizon get this for their denominator, and land far away.
_LEAST_DENOMINATOR = 0.05


def affine(point: Tensor, linear: Tensor, image: Tensor) -> Tensor:
    """Returns the maps with this (..., 2, 2) linear part that take `point` to `image`."""
    offset = image - (linear * point[..., None, :]).sum(-1)
    rows = F.pad(torch.cat([linear, offset[..., None]], dim=-1), (0, 0, 0, 1))
    rows[..., 2, 2].fill_(1)
    return rows


def compose(second: Tensor, first: Tensor) -> Tensor:
    """Returns the maps that apply `first` and then `second`."""
    return (second[..., None] * first[..., None, :, :]).sum(-2)


def invert(maps: Tensor) -> Tensor:
    """Returns the inverse maps."""
    cofactors = torch.linalg.cross(maps.roll(-1, -2), maps.roll(-2, -2))
    return cofactors.mT / (cofactors * maps)[..., :1, :].sum(-1, keepdim=True)


def apply(maps: Tensor, points: Tensor) -> Tensor:
    """Applies (..., 3, 3, H, W) maps to (..., 2, H, W) points. Their shapes broadcast."""
    by_x, by_y, offset = maps.unbind(-3)
    xs, ys = points.chunk(2, dim=-3)
    images = torch.addcmul(offset, by_x, xs).addcmul_(by_y, ys)
    return images[..., :2, :, :] / images[..., 2:, :, :].clamp(min=_LEAST_DENOMINATOR)
