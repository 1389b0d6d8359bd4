"""Exact nearest neighbours, and what stands in for ChamferDistancePytorch."""

import torch
from torch import Tensor, nn

import sceneops._library  # noqa: F401 - It defines the operators.
from sceneops._numbers import takes_numbers


@takes_numbers
def chamfer(
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    norm: int = 2,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Finds each point's nearest neighbour in the other cloud. A tie goes to the lowest index.

    Args:
        x: (B, N, D) points.
        y: (B, M, D) points of the same dtype and device.
        x_lengths: (B,) numbers of points in use, if some clouds of `x` are padded.
        y_lengths: The same for `y`.
        norm: 2 for the sum of squared differences, with no root; 1 for that of absolute ones.

    Returns:
        dist1 (B, N), dist2 (B, M), and the int64 idx1 (B, N) and idx2 (B, M). Padding, and a point
        whose other cloud is empty, has the distance -0.0 and the index -1.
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
    """Finds each query's `k` nearest points, by distance and then by index.

    The other arguments are as for `chamfer`.

    Returns:
        dist (B, N, k) and the int64 idx (B, N, k). Padding, and the places past a cloud's last
        point, have the distance -0.0 and the index -1.
    """
    found: tuple[Tensor, Tensor] = torch.ops.sceneops.knn(
        query, points, k, query_lengths, point_lengths, norm
    )
    return found


def fscore(dist1: Tensor, dist2: Tensor, threshold: float = 0.001) -> tuple[Tensor, Tensor, Tensor]:
    """The (B,) F-score, precision and recall of `chamfer`'s distances.

    Precision is the share of `dist1` below `threshold`, and recall that of `dist2`. The threshold
    is on the distances as given, so for `norm=2` it is a squared one. Padding, which
    `chamfer` marks as -0.0, is left out, and the share of no points is 0.
    """
    precision, recall = _share(dist1 < threshold, dist1), _share(dist2 < threshold, dist2)
    return (2 * precision * recall / (precision + recall)).nan_to_num(nan=0.0), precision, recall


def _share(is_matched: Tensor, dist: Tensor) -> Tensor:
    is_point = ~(dist.signbit() & (dist == 0))
    return (is_matched & is_point).sum(dim=1).float() / is_point.sum(dim=1).clamp(min=1)


class _FixedDimensionChamfer(nn.Module):
    def __init__(self, dims: int) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, input1: Tensor, input2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`chamfer`, with int32 indices that are 0 where the other cloud is empty."""
        # An AssertionError, as the original raises. Tracing would only warn about the comparison.
        if not torch.jit.is_tracing() and (input1.dim() != 3 or input1.size(2) != self.dims):
            raise AssertionError(
                f"input1 must have shape (B, N, {self.dims}), but got {list(input1.shape)}"
            )
        if not torch.jit.is_tracing() and (input2.dim() != 3 or input2.size(2) != self.dims):
            raise AssertionError(
                f"input2 must have shape (B, M, {self.dims}), but got {list(input2.shape)}"
            )
        dist1, dist2, idx1, idx2 = chamfer(input1, input2)
        return dist1, dist2, idx1.int().clamp_(min=0), idx2.int().clamp_(min=0)


class chamfer_2DDist(_FixedDimensionChamfer):
    """`chamfer` for 2-D points."""

    def __init__(self) -> None:
        super().__init__(2)


class chamfer_3DDist(_FixedDimensionChamfer):
    """`chamfer` for 3-D points."""

    def __init__(self) -> None:
        super().__init__(3)


class chamfer_5DDist(_FixedDimensionChamfer):
    """`chamfer` for 5-D points."""

    def __init__(self) -> None:
        super().__init__(5)


class chamfer_6DDist(_FixedDimensionChamfer):
    """`chamfer` for 6-D points."""

    def __init__(self) -> None:
        super().__init__(6)
