"""The module in a CUDA graph, moves between devices, and sizes too large for 32-bit offsets."""

import pytest
import torch

from grid.oracle import scene, with_embeddings
from sceneops import SparseDenseGrid
from support.compare import assert_all, assert_exact, assert_identical, assert_near
from support.cuda import (
    capture,
    require_free_memory,
)
from support.running import deterministic_algorithms, output_and_gradients

pytestmark = pytest.mark.cuda


def training_step():
    grid, x = scene("cuda")
    function = with_embeddings(grid, "smooth_step")
    tensors = [grid.embeddings.detach(), x, torch.randn(len(x), 4, device="cuda")]
    return lambda *tensors: output_and_gradients(function, tensors[:2], tensors[2]), tensors


@pytest.mark.parametrize("deterministic", [False, True], ids=["default", "deterministic"])
def test_graph_capture(deterministic):
    step, tensors = training_step()
    with deterministic_algorithms(deterministic):
        graph, results = capture(step, *tensors)
    for _ in range(2):
        for tensor in tensors:
            tensor.normal_()
        graph.replay()
        assert_all(assert_near, results, step(*tensors))


def test_moving_a_parent_keeps_every_block():
    grid, x = scene("cpu", count=100_000)
    (features, masks), places = grid(x), grid.query(x)
    torch.nn.ModuleList([grid]).cuda()
    assert_near(grid(x)[0], features)
    assert_exact(grid(x)[1], masks)
    assert_identical(grid.query(x), places)
    assert_identical(grid.cpu()(x), (features, masks))


@pytest.mark.large
def test_more_than_two_to_the_31_embedding_elements():
    require_free_memory(24)
    grid = SparseDenseGrid(3, 270_000, 16, 8, "cuda")
    assert grid.embeddings.numel() > 2**31
    grid.engine.insert_keys(-torch.arange(1, 270_000).int()[:, None].repeat(1, 3))
    coords, _, indices, _ = grid.spatial_init_(torch.zeros(1, 3), dilation=0)
    assert indices == 269_999
    grid.embeddings.data[-1] = grid.cell_coords[:, :1]
    x = torch.tensor([[6.25, 6, 6]], device="cuda", requires_grad=True)
    features, _ = grid(x, "linear")
    features.sum().backward()
    assert (features == 6.25).all()
    assert x.grad.tolist() == [[16, 0, 0]]
    assert grid.embeddings.grad[-1].sum() == grid.embeddings.grad.sum() == 16
    grid.prune_(coords)
    assert not grid.embeddings[-1].any()


@pytest.mark.large
@pytest.mark.parametrize("large", ["features", "slopes"])
def test_more_than_two_to_the_31_results(large):
    require_free_memory(30)
    grid, last = scene("cuda", channels=256, count=40)
    # A gradient of x makes the forward pass keep three slopes for each feature.
    count = 2**23 // (3 if large == "slopes" else 1) + len(last)

    def ends(x):
        x = x.detach().requires_grad_(large == "slopes")
        features, _ = grid(x)
        grad = torch.zeros_like(features)
        grad[-len(last) :] = 1
        leaves = [grid.embeddings, x] if x.requires_grad else [grid.embeddings]
        grad_embeddings, *others = torch.autograd.grad(features, leaves, grad)
        return grad_embeddings, *(rows[-len(last) :].cpu() for rows in (features, *others))

    x = last.repeat(count // len(last) + 1, 1)
    assert_all(assert_near, ends(x), ends(last))
