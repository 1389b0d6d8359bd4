"""The Chamfer extension. ChamferDistancePytorch passes it the outputs, and GRNet takes them."""

import torch
from torch import Tensor

from sceneops._chamfer import chamfer_distance

__all__ = ["backward", "forward"]


def forward(xyz1: Tensor, xyz2: Tensor, *outputs: Tensor) -> list[Tensor] | int:
    """Returns `dist1`, `dist2`, `idx1` and `idx2`, or writes them to `outputs` and returns 1."""
    results = list(chamfer_distance(xyz1.detach(), xyz2.detach()))
    if not outputs:
        return results
    for output, result in zip(outputs, results, strict=True):
        output.copy_(result)
    return 1


def backward(xyz1: Tensor, xyz2: Tensor, *others: Tensor) -> list[Tensor] | int:
    """Takes `idx1, idx2, grad1, grad2`, or two sums to add to and `grad1, grad2, idx1, idx2`."""
    if len(others) == 4:
        return _gradients(xyz1, xyz2, *others)
    sum1, sum2, grad1, grad2, idx1, idx2 = others
    for_first, for_second = _gradients(xyz1, xyz2, idx1, idx2, grad1, grad2)
    sum1 += for_first
    sum2 += for_second
    return 1


def _gradients(
    xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor, grad1: Tensor, grad2: Tensor
) -> list[Tensor]:
    one_way = torch.ops.sceneops._knn_backward
    there = one_way(grad1[..., None], xyz1, xyz2, idx1[..., None].long(), 2)
    back = one_way(grad2[..., None], xyz2, xyz1, idx2[..., None].long(), 2)
    return [there[0] + back[1], there[1] + back[0]]
