"""What pointnet2_ops and mmcv have in common: int32 indices, padded with real ones."""

import torch
from torch import Tensor, nn

from sceneops._chamfer import ball_query, knn
from sceneops._sampling import farthest_points, gather_points


def sample(points: Tensor, count: int) -> Tensor:
    """Returns (B, count) picks, of which the spare ones are 0."""
    return farthest_points(points, count).clamp(min=0).int()


def balls(centres: Tensor, points: Tensor, radius: float, count: int, min_radius: float) -> Tensor:
    """Returns (B, M, count) indices. Spare ones repeat the first, or are 0 in an empty ball."""
    idx = ball_query(centres.detach(), points.detach(), radius, count, None, None, min_radius)[1]
    return repeat_first(idx).clamp(min=0)


def repeat_first(idx: Tensor) -> Tensor:
    """Fills each row up with its first index. The rest of a row is greater, or else -1."""
    idx = idx.int()
    return torch.maximum(idx, idx[..., :1])


def three_nearest(queries: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Returns (B, n, 3) distances and indices. A missing point is point 0, infinitely far."""
    squares, idx = knn(queries.detach(), known.detach(), 3)
    return squares.sqrt().masked_fill(idx < 0, float("inf")), idx.clamp(min=0).int()


def group(points: Tensor, centres: Tensor, idx: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the (B, 3, M, K) neighbours, and their offsets from the centres."""
    neighbours = gather_points(points.transpose(1, 2), idx)
    return neighbours, neighbours - centres.transpose(1, 2).unsqueeze(3)


def with_features(offsets: Tensor, features: Tensor | None, idx: Tensor, use_xyz: bool) -> Tensor:
    """Returns the groups' features, after their offsets if `use_xyz`."""
    if features is None:
        if not use_xyz:
            raise ValueError("QueryAndGroup needs features if use_xyz is false")
        return offsets
    grouped = gather_points(features, idx)
    return torch.cat([offsets, grouped], 1) if use_xyz else grouped


class GroupAll(nn.Module):
    """Makes one group of each cloud.

    Args:
        use_xyz: Whether the coordinates come before the features.
    """

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = bool(use_xyz)

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        """Returns (B, 3 + C, 1, N) from (B, N, 3) points and (B, C, N) features."""
        points = xyz.transpose(1, 2).unsqueeze(2)
        if features is None:
            return points
        grouped = features.unsqueeze(2)
        return torch.cat([points, grouped], 1) if self.use_xyz else grouped
