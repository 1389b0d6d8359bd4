"""Streams, graphs, several GPUs, and more points than a CPU test has time for."""

import pytest
import torch

import sceneops
from chamfer import scenes
from chamfer.scenes import PRUNED
from support.compare import assert_identical
from support.cuda import (
    capture,
    needs_two_gpus,
    on_a_side_stream,
)

pytestmark = pytest.mark.cuda


def both(x, y, lengths=None):
    return *sceneops.chamfer(x, y, None, lengths), *sceneops.knn(x, y, 5, None, lengths)


@pytest.mark.parametrize(
    ("batch", "n", "m", "dims"),
    [
        (32, 2048, 2048, 3),
        (3000, 20, 30, 3),
        (2, 5000, 3000, 6),
        (1, 5, 300_000, 3),
        (8, 16_384, 16_000, 2),
        (1, 1_100_000, 200_000, 3),
    ],
)
def test_same_bits_as_the_cpu(batch, n, m, dims):
    x, y = torch.randn(batch, n, dims), torch.randn(batch, m, dims)
    assert_identical(both(x.cuda(), y.cuda()), both(x, y))


@pytest.mark.parametrize("name", scenes.SCENES)
def test_large_scene_as_over_all_pairs(name):
    pair = [cloud.cuda() for cloud in scenes.scene(name, 150_000, 140_000)]
    padded = [torch.nn.functional.pad(cloud, (0, 1)) for cloud in pair]
    assert_identical(sceneops.chamfer(*pair), sceneops.chamfer(*padded))


@pytest.mark.parametrize("n", [300, PRUNED])
def test_side_stream(n):
    clouds = list(torch.randn(2, 1, n, 3, device="cuda"))
    assert_identical(on_a_side_stream(both, clouds), both(*clouds))


@pytest.mark.parametrize("n", [300, PRUNED])
def test_graph_replays_on_new_data_and_clamps_lengths(n):
    x, y = torch.randn(2, 2, n, 3, device="cuda")
    lengths = torch.tensor([n, 5], device="cuda")
    graph, results = capture(both, x, y, lengths)
    for values in ([7, n], [2**40, -3]):
        x.normal_()
        lengths.copy_(torch.tensor(values))
        graph.replay()
        assert_identical(results, both(x, y, lengths.clamp(0, n)))


def test_graph_captures_the_backward_pass():
    x, y = scenes.grid(2, 2, 300, 3).cuda()

    def gradients():
        clouds = [cloud.detach().requires_grad_() for cloud in (x, y)]
        return torch.autograd.grad(sum(d.sum() for d in sceneops.chamfer(*clouds)[:2]), clouds)

    graph, results = capture(gradients)
    x.copy_(scenes.grid(2, 300, 3))
    graph.replay()
    assert_identical(results, gradients())


@needs_two_gpus
def test_gpu_that_is_not_the_current_one():
    x, y = torch.randn(2, 1, PRUNED, 3)
    with torch.cuda.device(0):
        assert_identical(both(x.to("cuda:1"), y.to("cuda:1")), both(x, y))
