"""More points than a CPU test has time for, and lengths that change under a CUDA graph."""

import pytest
import torch

import sceneops
from chamfer import scenes
from chamfer.scenes import PRUNED
from support.compare import assert_identical
from support.cuda import (
    capture,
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
def test_graph_replays_on_new_data_and_clamps_lengths(n):
    x, y = torch.randn(2, 2, n, 3, device="cuda")
    lengths = torch.tensor([n, 5], device="cuda")
    graph, results = capture(both, x, y, lengths)
    for values in ([7, n], [2**40, -3]):
        x.normal_()
        lengths.copy_(torch.tensor(values))
        graph.replay()
        assert_identical(results, both(x, y, lengths.clamp(0, n)))
