"""Chamfer distance and nearest neighbours, beside k-d trees, PyTorch3D and plain PyTorch."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import sceneops
from bench import plain, traffic, workloads
from bench.machine import CPU_THREADS
from bench.result import ALL_PAIRS
from bench.row import OURS, Contender, Contest, RatioTarget, Row, Run, TimeTarget, Unsupported

Pair = Callable[[], tuple[Tensor, Tensor]]

CONTENDERS = (OURS, ALL_PAIRS, "scipy", "pytorch3d", *plain.CONTENDERS)
BUNNY = ("points/bunny_scan000.npy", "points/bunny_scan045.npy")
PLAIN_MAX_PAIRS = 2**28
QUADRATIC_MAX_PAIRS = 2**34
CHECKED_QUERIES = 64
CHECKED_AT_ONCE = 16
HARD_SIZE = 100_000


def _matrix(x: Tensor, y: Tensor) -> Tensor:
    return (x[:, :, None] - y[:, None]).square().sum(3)


def _plain_search(x: Tensor, y: Tensor, k: int | None) -> tuple[Tensor, ...]:
    """With no k, both directions as `chamfer` orders them."""
    matrix = _matrix(x, y)
    if k is not None:
        return tuple(matrix.topk(k, largest=False))
    (dist1, idx1), (dist2, idx2) = matrix.min(2), matrix.min(1)
    return dist1, dist2, idx1, idx2


def _refuse_above(pairs: int, x: Tensor, y: Tensor) -> None:
    if len(x) * x.size(1) * y.size(1) > pairs:
        raise Unsupported(f"too much time or memory above {pairs:,} pairs")


def _ours(x: Tensor, y: Tensor, k: int | None) -> Run:
    return partial(sceneops.chamfer, x, y) if k is None else partial(sceneops.knn, x, y, k)


def _all_pairs(x: Tensor, y: Tensor, k: int | None) -> Run:
    """Ours with a fourth dimension of zeros, which rules pruning out."""
    _refuse_above(QUADRATIC_MAX_PAIRS, x, y)
    padding = 0, max(4 - x.size(2), 0)
    return _ours(F.pad(x, padding), F.pad(y, padding), k)


def _directions(search: Callable[..., Any], x: Any, y: Any, k: int | None) -> Run:
    return lambda: [search(x, y, k or 1), *([] if k else [search(y, x, 1)])]


def _scipy(x: Tensor, y: Tensor, k: int | None) -> Run:
    tree = importlib.import_module("scipy.spatial").cKDTree
    if not x.is_cpu:
        raise Unsupported("no CUDA version")

    def search(queries: Any, clouds: Any, k: int) -> list[Any]:
        pairs = zip(queries, clouds, strict=True)
        return [tree(cloud).query(query, k, workers=CPU_THREADS) for query, cloud in pairs]

    return _directions(search, x.numpy(), y.numpy(), k)


def _pytorch3d(x: Tensor, y: Tensor, k: int | None) -> Run:
    knn_points = importlib.import_module("pytorch3d.ops").knn_points
    _refuse_above(QUADRATIC_MAX_PAIRS, x, y)
    return _directions(lambda query, cloud, k: knn_points(query, cloud, K=k), x, y, k)


def _plain(is_compiled: bool, x: Tensor, y: Tensor, k: int | None) -> Run:
    _refuse_above(PLAIN_MAX_PAIRS, x, y)
    return partial(plain.compiled(_plain_search) if is_compiled else _plain_search, x, y, k)


def _check_some_queries(x: Tensor, y: Tensor, dist: Tensor, idx: Tensor) -> None:
    for rows in torch.randint(x.size(1), (CHECKED_QUERIES,), device=x.device).split(
        CHECKED_AT_ONCE
    ):
        _check_queries(rows, x, y, dist, idx)


def _check_queries(rows: Tensor, x: Tensor, y: Tensor, dist: Tensor, idx: Tensor) -> None:
    dist, idx = (found.view(*x.shape[:2], -1)[:, rows] for found in (dist, idx))
    matrix = _matrix(x[:, rows].double(), y.double())
    expected = matrix.topk(dist.size(2), largest=False)[0]
    for actual in (dist.double(), matrix.gather(2, idx)):
        torch.testing.assert_close(actual, expected, rtol=1e-6, atol=0)


def search_contest(pair: Pair, k: int | None, device: str, with_scipy: bool) -> Contest:
    x, y = (cloud.to(device) for cloud in pair())
    makers: dict[str, Callable[..., Run]] = {OURS: _ours, ALL_PAIRS: _all_pairs}
    makers |= {"scipy": _scipy} if with_scipy else {}
    makers |= {"pytorch3d": _pytorch3d}
    makers |= {name: partial(_plain, name == "compiled") for name in plain.CONTENDERS}
    contenders: dict[str, Contender] = {
        name: partial(make, x, y, k) for name, make in makers.items()
    }

    def check(results: Sequence[Tensor]) -> None:
        _check_some_queries(x, y, results[0], results[len(results) // 2])
        if k is None:
            _check_some_queries(y, x, results[1], results[3])

    return Contest(contenders, check, unchecked=("scipy", "pytorch3d"), cost=traffic.reading(x, y))


def surfaces(batch: int, n: int) -> tuple[Tensor, Tensor]:
    return workloads.surface_points(batch, n), workloads.surface_points(batch, n, seed=1)


def _normal(batch: int, n: int, dims: int) -> tuple[Tensor, Tensor]:
    return torch.randn(batch, n, dims), torch.randn(batch, n, dims)


def _bunny() -> tuple[Tensor, Tensor]:
    x, y = (torch.from_numpy(np.load(str(workloads.data_file(name))))[None] for name in BUNNY)
    return x, y


def _with_outlier(points: Tensor) -> Tensor:
    return torch.cat([points[:, 1:], torch.full((1, 1, 3), 1e12)], 1)


def _scattered(points: Tensor) -> Tensor:
    return points + 1e4 * (points[..., :1] / 0.7).trunc()


HARD_INPUTS: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "far apart": lambda x, y: (x, y + 1e4),
    "collapsed in a sphere": lambda x, y: (0 * x, F.normalize(y, dim=2)),
    "duplicates": lambda x, y: ((4 * x).round(), (4 * y).round()),
    "plane": lambda x, y: (x * torch.tensor([1, 1, 0]), y),
    "outlier": lambda x, y: (_with_outlier(x), _with_outlier(y)),
    "two clusters": lambda x, y: (x + 1e4 * (x[..., :1] > 0.4), y + 1e4 * (y[..., :1] > 0.4)),
    "three clusters": lambda x, y: (_scattered(x), _scattered(y)),
}
# By batch and points: milliseconds on CUDA, and whether a CPU is to be twice as fast as scipy.
CHAMFER_TARGETS = {
    (32, 2048): (0.09, True),
    (8, 16_384): (0.45, False),
    (1, 100_000): (0.60, True),
    (1, 1_000_000): (4.0, True),
}
KNN_MS = {(32, 2048): 0.25, (1, 100_000): 1.0}
BUNNY_MS = 0.50


def rows(device: str) -> Iterator[Row]:
    def row(
        name: str,
        pair: Pair,
        k: int | None = None,
        ms: float | None = None,
        has_cpu_target: bool = False,
    ) -> Row:
        # scipy takes minutes on some of the hard inputs, which have no target.
        contest = partial(search_contest, pair, k, device, with_scipy=ms is not None)
        if device == "cuda" and ms:
            return Row(name, "targets", device, "call", contest, TimeTarget(ms))
        if has_cpu_target:
            return Row(name, "targets", device, "call", contest, RatioTarget(1 / 2, "scipy"))
        return Row(name, "extra", device, "call", contest)

    for (batch, n), target in CHAMFER_TARGETS.items():
        yield row(f"chamfer {batch} x {n:,}", partial(surfaces, batch, n), None, *target)
    if all(map(workloads.data_file, BUNNY)):
        yield row("chamfer bunny scans", _bunny, ms=BUNNY_MS)
    for (batch, n), ms in KNN_MS.items():
        yield row(f"knn {batch} x {n:,}, k=16", partial(surfaces, batch, n), 16, ms)

    for dims in (2, 5, 6):
        yield row(f"chamfer 32 x 2,048 in {dims}-D", partial(_normal, 32, 2048, dims))
    yield row("knn 2 x 1,024 in 64-D, k=20", partial(_normal, 2, 1024, 64), 20)
    for name, change in HARD_INPUTS.items():

        def pair(change: Callable[..., tuple[Tensor, Tensor]] = change) -> tuple[Tensor, Tensor]:
            return change(*surfaces(1, HARD_SIZE))

        yield row(f"chamfer {HARD_SIZE:,}, {name}", pair)
        if name.startswith("collapsed"):
            yield row(f"knn {HARD_SIZE:,}, {name}, k=16", pair, 16)
