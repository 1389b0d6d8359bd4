import math

import pytest
import torch

import sceneops
from chamfer.scenes import SCENES, grid, scene
from sampling import oracle
from support.compare import assert_identical
from support.tensors import moved

# Both devices scan the first, and build a BVH for the second.
SIZES = [(40, 300), (260, 16_400)]


def check(device, *arguments):
    dist, idx = sceneops.ball_query(*moved(arguments, device))
    assert_identical([dist, idx], oracle.ball_query(*arguments))
    assert torch.equal(dist.signbit(), idx < 0)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("queries", "size"), SIZES)
@pytest.mark.parametrize(("radius", "k", "min_radius"), [(2, 5, 0), (2, 300, 1.5), (30, 64, 0)])
def test_ragged_clouds_with_points_on_the_boundary(
    device, dtype, queries, size, radius, k, min_radius
):
    query, points = grid(2, queries, 3, dtype=dtype), grid(2, size, 3, dtype=dtype)
    lengths = torch.tensor([queries, 7]), torch.tensor([size - 3, 50])
    check(device, query, points, radius, k, *lengths, min_radius)


@pytest.mark.parametrize("dims", [1, 2, 5])
@pytest.mark.parametrize(("queries", "size"), SIZES)
def test_any_dimension(device, dims, queries, size):
    check(device, *scene("normal", queries, size, dims), 0.2 * dims, 33)


@pytest.mark.parametrize("name", SCENES)
def test_hard_clouds(device, name):
    query, points = scene(name, *SIZES[1])
    found = sceneops.ball_query(query.to(device), points.to(device), 1.0, 40)
    assert_identical([x[:, :30] for x in found], oracle.ball_query(query[:, :30], points, 1.0, 40))


def test_real_scans(device, scan):
    check(device, scan[:, :: scan.size(1) // 260], scan, scan.std().item() / 10, 32)


@pytest.mark.parametrize("radius", [0, 1e30, math.inf])
def test_extreme_radii(device, radius):
    check(device, *scene("not_finite", 20, 50), radius, 60)


def test_gradients(device):
    clouds = [torch.randn(2, n, 3, device=device).double().requires_grad_() for n in (4, 9)]
    assert torch.autograd.gradcheck(lambda *x: sceneops.ball_query(*x, 1.5, 3)[0], clouds)


@pytest.mark.parametrize("radii", [(-1.0, 0.0), (math.nan, 0.0), (1.0, 2.0), (1.0, -1.0)])
def test_wrong_radii(radii):
    points = torch.ones(1, 2, 3)
    with pytest.raises(ValueError, match=r"ball_query: (min_)?radius must"):
        sceneops.ball_query(points, points, radii[0], 2, min_radius=radii[1])
