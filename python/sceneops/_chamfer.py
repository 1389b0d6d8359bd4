"""Exact nearest neighbours, and drop-in replacements for ChamferDistancePytorch."""

import torch
from torch import Tensor, nn

import sceneops._library  # noqa: F401 - It defines the operators.
from sceneops._numbers import takes_numbers

__all__ = [
    "ball_query",
    "chamfer",
    "chamfer_2DDist",
    "chamfer_3DDist",
    "chamfer_5DDist",
    "chamfer_6DDist",
    "fscore",
    "knn",
]


@takes_numbers
def chamfer(
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    norm: int = 2,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Finds each point's nearest neighbour in the other cloud, in both directions.

    A tie goes to the lowest index. The distances are differentiable in both clouds. On CUDA the
    call synchronises only to check lengths, and float32 gradients repeat bit for bit only under
    `torch.use_deterministic_algorithms(True)`.

    Args:
        x: (B, N, D) floating-point clouds.
        y: (B, M, D) clouds of the same dtype and device.
        x_lengths: (B,) int32 or int64 numbers of points in the clouds of `x`, on their device.
            Later rows are padding. With None, every row is a point.
        y_lengths: The same for `y`.
        norm: 2 for the squared Euclidean distance, or 1 for the L1 distance.

    Returns:
        `(dist1, dist2, idx1, idx2)`. `dist1` (B, N) is the distance from each point of `x` to its
        nearest point in `y`, and the int64 `idx1` (B, N) is that point's row. `dist2` and `idx2`
        (B, M) go from `y` to `x`. Distances have the clouds' dtype, or float32 for half types.
        Padding, and a point whose other cloud is empty, gets the distance -0.0 and the index -1.
    """
    found: tuple[Tensor, Tensor, Tensor, Tensor] = torch.ops.sceneops.chamfer(
        x, y, x_lengths, y_lengths, norm
    )
    return found


@takes_numbers
def knn(
    query: Tensor,
    points: Tensor,
    k: int,
    query_lengths: Tensor | None = None,
    point_lengths: Tensor | None = None,
    norm: int = 2,
) -> tuple[Tensor, Tensor]:
    """Finds the `k` nearest points of each query, exactly.

    Ties, dtypes, gradients and synchronisation are as for `chamfer`.

    Args:
        query: (B, N, D) floating-point clouds.
        points: (B, M, D) clouds to search, of the same dtype and device.
        k: The number of neighbours. It may be 0, or more than M.
        query_lengths: (B,) int32 or int64 numbers of points in the clouds of `query`, on their
            device. Later rows are padding. With None, every row is a point.
        point_lengths: The same for `points`.
        norm: 2 for the squared Euclidean distance, or 1 for the L1 distance.

    Returns:
        `(dist, idx)`, both (B, N, k) with the nearest first. `idx` holds int64 rows of `points`.
        Padded queries, and the ranks for which a cloud has too few points, get the distance -0.0
        and the index -1.
    """
    found: tuple[Tensor, Tensor] = torch.ops.sceneops.knn(
        query, points, k, query_lengths, point_lengths, norm
    )
    return found


@takes_numbers
def ball_query(
    query: Tensor,
    points: Tensor,
    radius: float,
    k: int,
    query_lengths: Tensor | None = None,
    point_lengths: Tensor | None = None,
    min_radius: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Finds the first `k` points, in index order, that are nearer to each query than `radius`.

    These need not be the nearest. Dtypes, gradients and synchronisation are as for `chamfer`.

    Args:
        query: (B, N, D) centres.
        points: (B, M, D) clouds to search, of the same dtype and device.
        radius: A point at exactly this distance is left out.
        k: The most points to find.
        query_lengths: As in `knn`.
        point_lengths: As in `knn`.
        min_radius: Nearer points are left out, except for those at the centre itself.

    Returns:
        `(dist, idx)`, both (B, N, k): squared distances and int64 rows of `points`. Spare ranks get
        the distance -0.0 and the index -1.
    """
    found: tuple[Tensor, Tensor] = torch.ops.sceneops.ball_query(
        query, points, radius, k, query_lengths, point_lengths, min_radius
    )
    return found


def fscore(dist1: Tensor, dist2: Tensor, threshold: float = 0.001) -> tuple[Tensor, Tensor, Tensor]:
    """Computes the F-score, precision and recall of `chamfer`'s distances.

    Precision is the fraction of `dist1` below `threshold`, and recall the fraction of `dist2`.
    Padding, which `chamfer` marks with -0.0, is left out. An empty cloud scores 0.

    Args:
        dist1: (B, N) distances from the predicted points to the true ones.
        dist2: (B, M) distances from the true points to the predicted ones.
        threshold: In the units of the distances, so a squared length for `norm=2`.

    Returns:
        `(fscore, precision, recall)`, each (B,) float32, with no gradient.
    """
    precision, recall = (
        _matched_fraction(dist1 < threshold, dist1),
        _matched_fraction(dist2 < threshold, dist2),
    )
    return (2 * precision * recall / (precision + recall)).nan_to_num(nan=0.0), precision, recall


def _matched_fraction(is_matched: Tensor, dist: Tensor) -> Tensor:
    is_point = ~(dist.signbit() & (dist == 0))
    return (is_matched & is_point).sum(dim=1).float() / is_point.sum(dim=1).clamp(min=1)


def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the results of `sceneops.chamfer` with int32 indices, 0 if a cloud is empty."""
    dist1, dist2, idx1, idx2 = chamfer(xyz1, xyz2)
    return dist1, dist2, idx1.int().clamp(min=0), idx2.int().clamp(min=0)


class _FixedDimensionChamfer(nn.Module):
    """`chamfer` as a module that takes points of one dimension only."""

    def __init__(self, dims: int) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, input1: Tensor, input2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Finds each point's nearest neighbour in the other cloud, as `sceneops.chamfer` does.

        Args:
            input1: (B, N, D) clouds, where D is the number in the class's name.
            input2: (B, M, D) clouds of the same dtype and device.

        Returns:
            `(dist1, dist2, idx1, idx2)`: squared distances (B, N) and (B, M), and int32 indices of
            the same shapes. An index is 0 if the other cloud is empty.

        Raises:
            AssertionError: An input has another rank or another D.
        """
        # The original raises AssertionError too. A trace skips the check, which would only warn.
        if not torch.jit.is_tracing() and (input1.dim() != 3 or input1.size(2) != self.dims):
            raise AssertionError(
                f"input1 must have shape (B, N, {self.dims}), but got {list(input1.shape)}"
            )
        if not torch.jit.is_tracing() and (input2.dim() != 3 or input2.size(2) != self.dims):
            raise AssertionError(
                f"input2 must have shape (B, M, {self.dims}), but got {list(input2.shape)}"
            )
        return chamfer_distance(input1, input2)


class chamfer_2DDist(_FixedDimensionChamfer):
    """`chamfer` for (B, N, 2) clouds, as ChamferDistancePytorch's module with int32 indices."""

    def __init__(self) -> None:
        super().__init__(2)


class chamfer_3DDist(_FixedDimensionChamfer):
    """`chamfer` for (B, N, 3) clouds, as ChamferDistancePytorch's module with int32 indices."""

    def __init__(self) -> None:
        super().__init__(3)


class chamfer_5DDist(_FixedDimensionChamfer):
    """`chamfer` for (B, N, 5) clouds, as ChamferDistancePytorch's module with int32 indices."""

    def __init__(self) -> None:
        super().__init__(5)


class chamfer_6DDist(_FixedDimensionChamfer):
    """`chamfer` for (B, N, 6) clouds, as ChamferDistancePytorch's module with int32 indices."""

    def __init__(self) -> None:
        super().__init__(6)
