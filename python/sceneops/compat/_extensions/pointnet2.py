"""`pointnet2_ops._ext`, for projects that keep their own copy of `pointnet2_utils`."""

import torch
from torch import Tensor

from sceneops.compat import pointnet2

__all__ = [
    "ball_query",
    "furthest_point_sampling",
    "gather_points",
    "gather_points_grad",
    "group_points",
    "group_points_grad",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
]

furthest_point_sampling = pointnet2.furthest_point_sample
gather_points = pointnet2.gather_operation
group_points = pointnet2.grouping_operation
three_interpolate = pointnet2.three_interpolate


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    return pointnet2.ball_query(radius, nsample, xyz, new_xyz)


def three_nn(unknowns: Tensor, knows: Tensor) -> list[Tensor]:
    """Unlike the wrapper of that name, it returns squared distances."""
    distances, idx = pointnet2.three_nn(unknowns, knows)
    return [distances.square(), idx]


def gather_points_grad(grad_out: Tensor, idx: Tensor, n: int) -> Tensor:
    return torch.ops.sceneops._spread_points(
        grad_out.flatten(2), idx.flatten(1)[..., None], None, n
    )


group_points_grad = gather_points_grad


def three_interpolate_grad(grad_out: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    return torch.ops.sceneops._spread_points(grad_out, idx, weight, m)
