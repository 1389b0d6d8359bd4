"""Both operators, on each of their paths, against the oracle and against each other."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sceneops
from chamfer import oracle, scenes
from chamfer.scenes import PRUNED
from support.compare import assert_identical
from support.tensors import DTYPES, LAYOUTS, dtype_name, moved

pytestmark = pytest.mark.kernels


def check(name, device, *arguments):
    actual = getattr(sceneops, name)(*moved(arguments, device))
    assert_identical(actual, getattr(oracle, name)(*arguments))


def check_some_rows(found, query, points, k, norm=2):
    rows = torch.randint(query.size(1), (24,))
    expected = oracle.knn(query[:, rows], points, k, norm=norm)
    assert_identical([x[:, rows].view(len(x), len(rows), k) for x in found], expected)


def over_all_pairs(points):
    """A fourth dimension of zeros changes no distance, and rules the BVH out."""
    return F.pad(points, (0, 4 - points.size(2)))


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("dims", [1, 2, 3, 4, 5, 6, 7, 8, 9, 70])
def test_any_dimension(dims, norm, device):
    x, y = torch.randn(2, 261, dims), torch.randn(2, 150, dims)
    check("chamfer", device, x, y, None, None, norm)
    check("knn", device, x, y, 5, None, None, norm)


@pytest.mark.parametrize(
    ("n", "m"),
    [
        (1, 1),
        (1, 700),
        (8, 9),
        (16, 15),
        (15, 17),
        (33, 32),
        (256, 129),
        (257, 1999),
        # The CPU starts to prune: for chamfer, and then for knn.
        (299, 299),
        (300, 300),
        (516, 516),
        (517, 517),
    ],
)
def test_sizes_with_ties(n, m, device):
    x, y = scenes.grid(2, n, 3), scenes.grid(2, m, 3)
    check("chamfer", device, x, y)
    check("knn", device, x, y, 1)


@pytest.mark.parametrize("k", [0, 2, 9, 31, 32, 33, 100, 200])
def test_any_k(k, device):
    check("knn", device, scenes.grid(2, 40, 2), scenes.grid(2, 150, 2), k)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)
@pytest.mark.parametrize("k", [1, 2, 64, 65, 128, 129, 256, 257, 705, 800])
def test_any_k_on_the_cpu_bvh(k, dtype):
    """Each way to keep the best has its range of k, which depends on the vector width."""
    x, y = (scenes.spoilt(scenes.grid(1, n, 3, dtype=dtype)) for n in (600, 705))
    check("knn", "cpu", x, y, k)


@pytest.mark.parametrize("offset", [math.nan, 1e9])
def test_ties_whose_indices_fall_along_the_curve(offset, device):
    line = torch.linspace(1, 0, 9000).view(1, -1, 1)
    check("knn", device, torch.rand(1, 400, 1) + offset, line, 40)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_dtypes(dtype, device):
    x, y = (
        scenes.spoilt(scenes.grid(2, n, 3, dtype=torch.float64)).clamp(max=9e3) for n in (70, 90)
    )
    check("chamfer", device, x.to(dtype), y.to(dtype))
    check("knn", device, x.to(dtype), y.to(dtype), 80)


@pytest.mark.parametrize("layout", ["transposed", "strided", "unaligned", "expanded_batch"])
def test_layouts(layout, device):
    x, y = (LAYOUTS[layout](torch.randn(2, n, 3, device=device)) for n in (50, 60))
    check("chamfer", device, x, y)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=dtype_name)
@pytest.mark.parametrize("dims", [3, 9])
def test_lengths(dims, dtype, device):
    x, y = scenes.grid(9, 300, dims), scenes.grid(9, 140, dims)
    x_lengths = torch.tensor([300, 0, 1, 257, 40, 300, 0, 8, 9], dtype=dtype)
    y_lengths = torch.tensor([140, 9, 0, 129, 3, 1, 0, 32, 33])
    check("chamfer", device, x, y, x_lengths, y_lengths)
    check("chamfer", device, x, y, None, y_lengths)
    check("knn", device, x, y, 4, x_lengths, y_lengths)


@pytest.mark.parametrize(("batch", "n", "m"), [(0, 3, 4), (2, 0, 4), (2, 3, 0), (2, 0, 0)])
def test_empty(batch, n, m, device):
    x, y = torch.randn(batch, n, 3), torch.randn(batch, m, 3)
    check("chamfer", device, x, y)
    check("knn", device, x, y, 2)


@pytest.mark.parametrize("name", scenes.SCENES)
def test_small_scene(name, device):
    x, y = scenes.scene(name, 300, 200)
    check("chamfer", device, x, y)
    check("knn", device, x, y, 40)


@pytest.mark.parametrize(
    ("name", "dims", "norm"),
    [
        *((name, 3, 2) for name in scenes.SCENES),
        *((name, dims, 1) for name in ("normal", "not_finite") for dims in (1, 2, 3)),
        ("duplicates", 2, 2),
    ],
)
def test_pruning_changes_no_bit(name, dims, norm, device):
    x, y = scenes.scene(name, PRUNED + 11, PRUNED, dims)
    pair = x.to(device), y.to(device)
    dist1, dist2, idx1, idx2 = found = sceneops.chamfer(*pair, norm=norm)
    assert_identical(found, sceneops.chamfer(*map(over_all_pairs, pair), norm=norm))
    check_some_rows((dist1, idx1), x, y, 1, norm)
    check_some_rows((dist2, idx2), y, x, 1, norm)

    for query, points in (pair, pair[::-1]):
        some = query[:, -256:]
        assert_identical(
            sceneops.knn(some, points, 35, norm=norm),
            sceneops.knn(over_all_pairs(some), over_all_pairs(points), 35, norm=norm),
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)
def test_pruning_with_lengths(dtype, device):
    size = 14_000
    x, y = (scenes.spoilt(torch.randn(4, size, 3, dtype=dtype)).to(device) for _ in range(2))
    x_lengths, y_lengths = torch.tensor([[size, 33, 0, 5000], [9000, size, 70, 0]], device=device)
    plain = over_all_pairs(x), over_all_pairs(y)
    assert_identical(*(sceneops.chamfer(*pair, x_lengths, y_lengths) for pair in ((x, y), plain)))
    for k in (1, 3):
        found = (sceneops.knn(*pair, k, x_lengths, y_lengths) for pair in ((x, y), plain))
        assert_identical(*found)


@pytest.mark.parametrize("norm", [1, 2])
def test_a_few_hard_queries_among_easy_ones(norm, device):
    """At a sphere's centre, CUDA hands parts of a leaf to a whole block; some are one point."""
    y = F.normalize(torch.randn(2, PRUNED, 3), p=norm, dim=2)
    x = y[:, torch.randperm(PRUNED)] + 1e-3 * torch.randn_like(y)
    x[:, 0:40] = 1e-7 * torch.randn(2, 5, 3).repeat(1, 8, 1)
    x[:, 40:61] = 1e-7 * torch.randn(2, 21, 3)
    x[:, 61:74] = 1e-3 * torch.randn(2, 1, 3)
    x, y = x.to(device), y.to(device)
    lengths = torch.tensor([[PRUNED - 7, 101], [PRUNED - 1, PRUNED - 333]], device=device)
    pairs = (x, y), (over_all_pairs(x), over_all_pairs(y))
    assert_identical(*(sceneops.chamfer(*pair, *lengths, norm=norm) for pair in pairs))


def test_bunny_scans(data_dir, device):
    spatial = pytest.importorskip("scipy.spatial")
    scans = [np.load(data_dir / f"points/bunny_scan{angle}.npy") for angle in ("000", "045")]
    found = sceneops.chamfer(*(torch.from_numpy(scan)[None].to(device) for scan in scans))
    for side, mean in enumerate([5.226530989e-4, 1.099847903e-3]):
        own, other = np.float64(scans[side]), np.float64(scans[1 - side])
        dist, idx = (found[part][0].cpu().numpy() for part in (side, 2 + side))
        expected = spatial.cKDTree(other).query(own)[0] ** 2
        assert dist.mean(dtype=np.float64) == pytest.approx(mean, rel=1e-6)
        np.testing.assert_allclose(dist, expected, rtol=1e-6)
        np.testing.assert_allclose(((own - other[idx]) ** 2).sum(1), expected, rtol=1e-6)
