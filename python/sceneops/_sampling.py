"""Farthest-point sampling, and reading the features of chosen points."""

import torch
from torch import Tensor

import sceneops._library  # noqa: F401 - It defines the operators.
from sceneops._numbers import takes_numbers

__all__ = ["farthest_points", "gather_points", "interpolate_points"]


@takes_numbers
def farthest_points(points: Tensor, count: int, lengths: Tensor | None = None) -> Tensor:
    """Picks point 0, and then each time the point that is farthest from all earlier picks.

    A tie goes to the lowest index, and every device gives the same picks. A point that is not
    finite is never the farthest. On CUDA the call synchronises only to check lengths.

    Args:
        points: (B, N, D) floating-point clouds. It is quickest with D up to 3.
        count: The number of picks.
        lengths: (B,) int32 or int64 numbers of points in the clouds, on their device. Later rows
            are padding. With None, every row is a point.

    Returns:
        (B, count) int64 rows of `points`. Index 0 repeats once the distinct points have run out,
        and -1 follows past a cloud's length.
    """
    picks: Tensor = torch.ops.sceneops.farthest_points(points, count, lengths)
    return picks


def gather_points(features: Tensor, idx: Tensor) -> Tensor:
    """Reads the features of chosen points, or of groups of them.

    Args:
        features: (B, C, N) features.
        idx: (B, M) or (B, M, K) int32 or int64 indices. One that names no point, such as the
            padding -1, gives zeros.

    Returns:
        (B, C, M) or (B, C, M, K) features. On CUDA their gradient is summed with atomics.
    """
    gathered: Tensor = torch.ops.sceneops.gather_points(features, idx)
    return gathered


def interpolate_points(features: Tensor, idx: Tensor, weights: Tensor) -> Tensor:
    """Sums the weighted features of each position's K points, without storing the groups.

    Args:
        features: (B, C, N) features.
        idx: (B, M, K) indices, as in `gather_points`.
        weights: (B, M, K) weights, which get a gradient too.

    Returns:
        (B, C, M) sums in the dtype of `features`.
    """
    sums: Tensor = torch.ops.sceneops.interpolate_points(features, idx, weights)
    return sums
