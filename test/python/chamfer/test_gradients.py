"""Derivatives, and the modes in which they are taken."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import sceneops
from chamfer import oracle, scenes
from support.compare import assert_all, assert_exact, assert_identical
from support.running import deterministic_algorithms
from support.tensors import DTYPES, dtype_name, integers


def test_worked_example(device):
    x, y = scenes.worked_example(device)
    dist1, dist2, idx1, idx2 = sceneops.chamfer(x, y)
    assert (dist1.tolist(), idx1.tolist()) == ([[1, 4]], [[0, 0]])
    assert (dist2.tolist(), idx2.tolist()) == ([[1, 1, 4]], [[0, 0, 1]])
    assert not idx1.requires_grad
    (dist1.sum() + dist2.sum()).backward()
    assert x.grad.tolist() == [[[-2, 0, 0], [4, -4, 0]]]
    assert y.grad.tolist() == [[[0, 0, 0], [-2, 0, 0], [0, 4, 0]]]


@pytest.mark.kernels
@pytest.mark.parametrize("is_deterministic", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("norm", [1, 2])
def test_knn_with_nan_in_its_padding(norm, dtype, is_deterministic, device):
    query, points = scenes.grid(3, 20, 4, dtype=dtype), scenes.grid(3, 9, 4, dtype=dtype)
    lengths = torch.tensor([[20, 7, 5], [9, 2, 0]], device=device)
    query[1, 7:], points[1, 2:] = math.nan, math.nan
    leaves = [tensor.to(device).requires_grad_() for tensor in (query, points)]
    with deterministic_algorithms(is_deterministic):
        dist, idx = sceneops.knn(*leaves, 3, *lengths, norm)
        grad = integers(dist.shape, dist.dtype, device).masked_fill(idx < 0, math.nan)
        actual = torch.autograd.grad(dist, leaves, grad)
    assert_all(assert_exact, actual, oracle.gradients(query, points, idx, grad, norm))


@pytest.mark.parametrize("norm", [1, 2])
def test_first_and_second_derivatives(norm, device):
    clouds = [torch.randn(2, n, 3).double().to(device).requires_grad_() for n in (4, 3)]
    lengths = torch.tensor([2, 4], device=device)
    for run in (
        lambda x, y: [dist.square() for dist in sceneops.chamfer(x, y, lengths, None, norm)[:2]],
        lambda x, y: sceneops.knn(x, y, 4, lengths, None, norm)[:1],
    ):
        assert gradcheck(lambda *pair, run=run: tuple(run(*pair)), clouds)
        assert gradgradcheck(lambda *pair, run=run: tuple(run(*pair)), clouds)


@pytest.mark.parametrize(("n", "m"), [(0, 3), (3, 0)])
@pytest.mark.parametrize("create_graph", [False, True])
def test_an_empty_cloud_gives_zeros(n, m, create_graph, device):
    clouds = [torch.randn(2, size, 3, device=device, requires_grad=True) for size in (n, m)]
    dist1, dist2, _, _ = sceneops.chamfer(*clouds)
    actual = torch.autograd.grad(dist1.sum() + dist2.sum(), clouds, create_graph=create_graph)
    assert_identical(actual, map(torch.zeros_like, clouds))


def test_many_points_against_one_repeat_in_deterministic_mode(device):
    x, y = torch.randn(1, 4096, 3, device=device), torch.randn(1, 1, 3, device=device)
    y.requires_grad_()
    with deterministic_algorithms():
        runs = [torch.autograd.grad(sceneops.chamfer(x, y)[0].sum(), y)[0] for _ in range(20)]
    assert all(run.equal(runs[0]) for run in runs)
    torch.testing.assert_close(runs[0][0, 0], 2 * (y - x).sum(1)[0], rtol=1e-4, atol=1e-2)


def test_differentiable_gradients_repeat_on_the_cpu():
    x, y = torch.randn(1, 50_000, 3), torch.randn(1, 4, 3, requires_grad=True)
    loss = sceneops.chamfer(x, y)[0].sum()
    runs = [torch.autograd.grad(loss, y, create_graph=True)[0] for _ in range(5)]
    assert all(run.equal(runs[0]) for run in runs)


def test_autocast_lets_half_points_meet_float32_ones(device):
    x, y = torch.randn(2, 9, 3, device=device).bfloat16(), torch.randn(2, 7, 3, device=device)
    with torch.autocast(device, torch.bfloat16):
        found = *sceneops.chamfer(x, y), *sceneops.knn(x, y, 2)
    assert_identical(found, (*oracle.chamfer(x.float(), y), *oracle.knn(x.float(), y, 2)))


def test_inference_mode(device):
    with torch.inference_mode():
        x, y = torch.randn(2, 2, 9, 3, device=device)
        assert_identical(sceneops.chamfer(x, y), oracle.chamfer(x, y))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", ["chamfer", "knn"])
@pytest.mark.parametrize("then", [torch.clone, torch.sqrt, torch.square], ids=lambda f: f.__name__)
def test_a_row_left_out_of_the_loss_spoils_no_gradient(
    then, name, value, dtype, create_graph, device
):
    def gradients(x, y):
        leaves = x.clone().requires_grad_(), y.clone().requires_grad_()
        found = sceneops.chamfer(*leaves)[:2] if name == "chamfer" else sceneops.knn(*leaves, 2)[:1]
        total = sum(then(dist + 1)[dist.isfinite()].sum() for dist in found)
        return torch.autograd.grad(total, leaves, create_graph=create_graph)

    x, y = (scenes.grid(1, n, 3).to(device, dtype) for n in (6, 5))
    x[0, 0, 1] = value
    (of_x, of_y), (expected_x, expected_y) = gradients(x, y), gradients(x[:, 1:], y)
    assert not of_x[:, 0].any()
    # Roots are not exact, so the order of a GPU's sums shows.
    exact = {} if then is torch.sqrt else {"rtol": 0, "atol": 0}
    torch.testing.assert_close((of_x[:, 1:], of_y), (expected_x, expected_y), **exact)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_nan_gradient_of_a_finite_distance_shows(create_graph, device):
    clouds = scenes.worked_example(device)
    dist = sceneops.chamfer(*clouds)[0]
    grad = torch.tensor([[torch.nan, 1]], device=device)
    of_x, of_y = torch.autograd.grad(dist, clouds, grad, create_graph=create_graph)
    assert of_x.isnan().all(2).tolist() == [[True, False]]
    assert of_y.isnan().all(2).tolist() == [[True, False, False]]
