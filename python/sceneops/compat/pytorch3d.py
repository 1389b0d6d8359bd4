"""Drop-in replacements for PyTorch3D's neighbour searches, sampling and Chamfer loss."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sceneops import _chamfer
from sceneops._chamfer import chamfer, knn
from sceneops._numbers import is_transforming, passes_numbers
from sceneops._sampling import farthest_points, gather_points
from sceneops.compat._arguments import are_equal, at_least_one

__all__ = ["ball_query", "chamfer_distance", "knn_gather", "knn_points", "sample_farthest_points"]

# One value, one for each cloud or point, or without a point reduction a pair of directions.
Loss = Tensor | tuple[Tensor, Tensor]


class KNN(NamedTuple):
    """The result of `knn_points`, with each point's neighbours from nearest to furthest.

    Attributes:
        dists: (B, N, K) distances, squared for `norm=2`. Padding is -0.0.
        idx: (B, N, K) int64 rows of `p2`. Padding is 0.
        knn: The (B, N, K, D) neighbours themselves if `return_nn` was set, and else None.
    """

    dists: Tensor
    idx: Tensor
    knn: Tensor | None


@passes_numbers
def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> KNN:
    """Finds the K nearest points in `p2` of each point in `p1`, with `sceneops.knn`.

    Args:
        p1: (B, N, D) query clouds.
        p2: (B, M, D) clouds to search.
        lengths1: (B,) numbers of points in the clouds of `p1`. With None, every row is a point.
        lengths2: The same for `p2`.
        norm: 2 for the squared Euclidean distance, or 1 for the L1 distance.
        K: The number of neighbours.
        version: Ignored. In PyTorch3D it selects a kernel.
        return_nn: Whether to gather the neighbours' coordinates too.
        return_sorted: Ignored, since the neighbours are always sorted.

    Returns:
        The named tuple `KNN(dists, idx, knn)`.
    """
    dists, idx = knn(p1, p2, K, lengths1, lengths2, norm)
    idx = idx.clamp(min=0)
    neighbours: Tensor | None = None
    if return_nn:
        if lengths2 is None:
            lengths2 = idx.new_full([p2.size(0)], p2.size(1))
        neighbours = knn_gather(p2, idx, lengths2)
    return KNN(dists, idx, neighbours)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Gathers the features of the neighbours that `knn_points` found.

    Args:
        x: (B, M, U) features of the clouds that were searched.
        idx: (B, N, K) int64 rows of `x`.
        lengths: (B,) numbers of points in the clouds of `x`. With None, each has M.

    Returns:
        The (B, N, K, U) rows `x[b, idx[b, i, k]]`, with zeros where `k >= lengths[b]`.
    """
    if x.dim() != 3 or idx.dim() != 3 or not are_equal(x.size(0), idx.size(0)):
        raise ValueError(
            "x and idx must have shapes (B, M, U) and (B, N, K), "
            f"but got {list(x.shape)} and {list(idx.shape)}"
        )
    if lengths is not None and not (lengths.dim() == 1 and are_equal(lengths.size(0), x.size(0))):
        raise ValueError(f"lengths must have shape [{x.size(0)}], but got {list(lengths.shape)}")
    padded = F.pad(x, [0, 0, 0, at_least_one(x.size(1)) - x.size(1)])
    gathered = _gather_rows(padded, idx.flatten(1))
    gathered = gathered.view(idx.size(0), idx.size(1), idx.size(2), x.size(2))
    ranks = torch.arange(idx.size(2), device=x.device)
    is_padding = (ranks >= x.size(1))[None] if lengths is None else ranks >= lengths[:, None]
    return gathered.masked_fill(is_padding[:, None, :, None], 0)


def _gather_rows(values: Tensor, idx: Tensor) -> Tensor:
    # Unlike indexing, this refuses a negative index, and has a repeatable gradient on the CPU.
    return values.gather(1, idx[:, :, None].expand(-1, -1, values.size(2)))


def _rows_or_zeros(points: Tensor, idx: Tensor) -> Tensor:
    return gather_points(points.transpose(1, 2), idx).movedim(1, -1).contiguous()


@passes_numbers
def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> KNN:
    """Finds the first K points in `p2` within `radius` of each point in `p1`.

    The arguments are those of `knn_points`. `skip_points_outside_cube` affects only the original's
    speed, and is ignored.

    Returns:
        The named tuple `KNN(dists, idx, knn)` in index order. Padding has the index -1, and zeros.
    """
    dists, idx = _chamfer.ball_query(p1, p2, radius, K, lengths1, lengths2)
    return KNN(dists, idx, _rows_or_zeros(p2, idx) if return_nn else None)


def sample_farthest_points(
    points: Tensor,
    lengths: Tensor | None = None,
    K: int | list[int] | Tensor = 50,
    random_start_point: bool = False,
) -> tuple[Tensor, Tensor]:
    """Samples clouds with `sceneops.farthest_points`. It cannot be scripted.

    Args:
        points: (B, N, D) clouds.
        lengths: (B,) numbers of points in the clouds. With None, every row is a point.
        K: The number of picks, or one for each cloud.
        random_start_point: Whether the first pick is random, instead of point 0.

    Returns:
        The (B, K, D) points and their (B, K) int64 indices. Padding has zeros and the index -1.
    """
    if points.dim() != 3:
        raise ValueError(f"points must have shape (B, N, D), but got {list(points.shape)}")
    limits = None
    count: Any = K
    if isinstance(K, (list, tuple)) or getattr(K, "ndim", 0) > 0:
        limits = torch.as_tensor(K, device=points.device)
        if limits.shape != points.shape[:1]:
            raise ValueError(f"K must have one value for each cloud, but got {list(limits.shape)}")
        count = F.pad(limits, [0, 1]).max()  # A tensor stays dynamic in a trace.
    sample = _from_a_random_start if random_start_point else farthest_points
    idx = sample(points.detach(), count, lengths)
    if limits is not None:
        idx = idx.masked_fill(torch.arange(idx.size(1), device=idx.device) >= limits[:, None], -1)
    return _rows_or_zeros(points, idx), idx


def _from_a_random_start(points: Tensor, count: int, lengths: Tensor | None) -> Tensor:
    """Moves the start to the front, which keeps the order of the rest, and so their ties."""
    sizes = at_least_one(points.size(1)) if lengths is None else lengths.clamp(min=1)[:, None]
    start = torch.randint(1 << 62, (points.size(0), 1), device=points.device) % sizes

    def original(rows: Tensor) -> Tensor:
        return torch.where(rows == 0, start, rows - ((rows > 0) & (rows <= start)).long())

    moved = _rows_or_zeros(points, original(torch.arange(points.size(1), device=points.device)))
    return original(farthest_points(moved, count, lengths))


class _Clouds(NamedTuple):
    points: Tensor
    lengths: Tensor | None
    normals: Tensor | None


@passes_numbers
def chamfer_distance(
    x: Any,
    y: Any,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Loss, Loss | None]:
    """Computes PyTorch3D's Chamfer loss between two batches of clouds.

    It cannot be scripted, because the reductions decide the type of its results. In TorchScript,
    use `sceneops.chamfer`. On CUDA it synchronises only to check lengths and weights.

    Args:
        x: (B, N, D) clouds, or a `Pointclouds`, whose own lengths and normals are then used.
        y: (B, M, D) clouds, or a `Pointclouds`.
        x_lengths: (B,) numbers of points in the clouds of `x`. With None, every row is a point.
        y_lengths: The same for `y`.
        x_normals: Optional normals, with a row for each point of `x`.
        y_normals: The same for `y`.
        weights: Optional (B,) non-negative weights of the pairs of clouds.
        batch_reduction: "mean", "sum", or None for a loss for each pair of clouds.
        point_reduction: "mean", "sum", "max" (the Hausdorff distance, which takes no normals), or
            None for a loss for each point. None needs `batch_reduction=None`.
        norm: 2 for the squared Euclidean distance, or 1 for the L1 distance.
        single_directional: Whether to measure only from `x` to `y`, instead of both ways.
        abs_cosine: Whether opposite normals count as equal.

    Returns:
        `(loss, loss_normals)`. The second is one minus the cosine between the normals of nearest
        neighbours. It is None unless both clouds have normals or, as in PyTorch3D, all weights are
        zero. Each loss is a scalar, or (B,) with no batch reduction. With no point reduction it is
        a pair of (B, N) and (B, M) tensors, or the first alone if `single_directional`.
    """
    first, second = _clouds("x", x, x_lengths, x_normals), _clouds("y", y, y_lengths, y_normals)
    _check_reductions(batch_reduction, point_reduction, (first.normals, second.normals))
    weights_are_zero = weights is not None and _check_weights(weights, first.points.size(0))

    arguments = first.points, second.points
    if single_directional:
        dist, idx = knn(*arguments, 1, first.lengths, second.lengths, norm)
        directions = [(first, second, dist[..., 0], idx[..., 0])]
    else:
        dist1, dist2, idx1, idx2 = chamfer(*arguments, first.lengths, second.lengths, norm)
        directions = [(first, second, dist1, idx1), (second, first, dist2, idx2)]

    def reduced(values: list[Tensor]) -> Loss:
        lengths = [own.lengths for own, *_ in directions]
        return _reduce(values, lengths, weights, point_reduction, batch_reduction)

    distances = [dist for _, _, dist, _ in directions]
    if first.normals is not None and second.normals is not None:
        if first.normals.size(2) != second.normals.size(2):
            raise ValueError(
                f"y_normals must have the width of x_normals, {first.normals.size(2)}, "
                f"but got {second.normals.size(2)}"
            )
        terms = [_normal_terms(own, other, idx, abs_cosine) for own, other, _, idx in directions]
        return reduced(distances), reduced(terms)
    return reduced(distances), reduced(distances) if weights_are_zero else None


def _clouds(name: str, given: Any, lengths: Tensor | None, normals: Tensor | None) -> _Clouds:
    if hasattr(given, "points_padded"):
        return _Clouds(given.points_padded(), given.num_points_per_cloud(), given.normals_padded())
    if not isinstance(given, Tensor):
        raise ValueError(f"{name} must be a tensor or Pointclouds, but got {type(given).__name__}")
    if given.dim() != 3:
        raise ValueError(f"{name} must have shape (B, N, D), but got {list(given.shape)}")
    if normals is not None and not (
        normals.dim() == 3
        and are_equal(normals.size(0), given.size(0))
        and are_equal(normals.size(1), given.size(1))
    ):
        raise ValueError(
            f"{name}_normals must have a row for each point of {name}, {list(given.shape)}, "
            f"but got {list(normals.shape)}"
        )
    return _Clouds(given, lengths, normals)


def _check_reductions(
    batch: str | None, point: str | None, normals: tuple[Tensor | None, ...]
) -> None:
    if batch not in ("mean", "sum", None):
        raise ValueError(f"batch_reduction must be 'mean', 'sum' or None, but got {batch!r}")
    if point not in ("mean", "sum", "max", None):
        raise ValueError(f"point_reduction must be 'mean', 'sum', 'max' or None, but got {point!r}")
    if point is None and batch is not None:
        raise ValueError(f"batch_reduction must be None if point_reduction is, but got {batch!r}")
    if point == "max" and any(some is not None for some in normals):
        raise ValueError("point_reduction must not be 'max' when there are normals")


def _check_weights(weights: Tensor, batch: int) -> bool:
    """Checks the weights and returns whether all are zero. Only an eager call sees the values."""
    if weights.dim() != 1 or not are_equal(weights.size(0), batch):
        raise ValueError(f"weights must have shape [{batch}], but got {list(weights.shape)}")
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or is_transforming():
        return False
    values = weights.tolist()
    if not all(value >= 0 for value in values):
        raise ValueError(f"weights must not be negative, but got {values}")
    return not any(values)


def _normal_terms(own: _Clouds, other: _Clouds, idx: Tensor, abs_cosine: bool) -> Tensor:
    assert own.normals is not None
    assert other.normals is not None
    # A point with no neighbour (index -1) is paired with a zero normal.
    matched = _gather_rows(F.pad(other.normals, (0, 0, 1, 0)), idx + 1)
    # A half type could not hold the sum of the terms.
    wide = torch.promote_types(own.normals.dtype, torch.float32)
    normals, matched = own.normals.to(wide).masked_fill((idx < 0)[..., None], 0), matched.to(wide)
    # A pair that is not finite gives NaN, but must not reach the gradients of the other pairs.
    is_invalid = ~(normals.isfinite() & matched.isfinite()).all(dim=2, keepdim=True)
    pair = normals.masked_fill(is_invalid, 0), matched.masked_fill(is_invalid, 0)
    cosines = F.cosine_similarity(*pair, dim=2, eps=1e-6).masked_fill(is_invalid[..., 0], math.nan)
    terms = 1 - (cosines.abs() if abs_cosine else cosines)
    if own.lengths is None:
        return terms
    positions = torch.arange(idx.size(1), device=idx.device)
    return terms.masked_fill(positions >= own.lengths[:, None], 0)


def _reduce_points(values: Tensor, lengths: Tensor | None, reduction: str) -> Tensor:
    if reduction == "max":  # The padded zero is the maximum of an empty cloud.
        return F.pad(values, (0, 1)).max(dim=1).values + 0.0  # Turns -0.0 into 0.0.
    if reduction == "sum":
        return values.sum(dim=1)
    count = at_least_one(values.size(1)) if lengths is None else lengths.clamp(min=1)
    return values.sum(dim=1) / count


def _reduce(
    directions: list[Tensor],
    lengths: list[Tensor | None],
    weights: Tensor | None,
    point_reduction: str | None,
    batch_reduction: str | None,
) -> Loss:
    if weights is not None:
        directions = [values * weights[:, None] for values in directions]
    if point_reduction is None:
        return directions[0] if len(directions) == 1 else (directions[0], directions[1])
    losses, *others = (
        _reduce_points(*pair, point_reduction) for pair in zip(directions, lengths, strict=True)
    )
    for other in others:
        losses = torch.maximum(losses, other) if point_reduction == "max" else losses + other
    if batch_reduction is None:
        return losses
    if batch_reduction == "sum":
        return losses.sum()
    if weights is None:
        return losses.sum() / at_least_one(losses.size(0))
    total = weights.sum()
    return losses.sum() / total.masked_fill(total == 0, 1)
