"""More points than a CPU test has time for, and lengths that change under a CUDA graph."""

import pytest
import torch

import sceneops
from chamfer import scenes
from chamfer.scenes import PRUNED
from support.compare import assert_identical
from support.cuda import capture

pytestmark = pytest.mark.cuda

# From so many points in all the BVHs of a call, CUB sorts them.
CUB_SORT = 500_000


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


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("dims", "dtype"), [(1, torch.float32), (2, torch.float64), (3, torch.float32)]
)
def test_ragged_clouds_that_cub_sorts(dims, dtype):
    query, points = (torch.randn(4, n, dims, dtype=dtype) for n in (40, CUB_SORT // 4))
    lengths = torch.tensor([CUB_SORT // 4, 0, 33, 70_000])
    found = sceneops.knn(query.cuda(), points.cuda(), 5, None, lengths.cuda())
    assert_identical(found, sceneops.knn(query, points, 5, None, lengths))


@pytest.mark.parametrize("name", scenes.SCENES)
def test_large_scene_as_over_all_pairs(name):
    pair = [cloud.cuda() for cloud in scenes.scene(name, 150_000, 140_000)]
    padded = [torch.nn.functional.pad(cloud, (0, 1)) for cloud in pair]
    assert_identical(sceneops.chamfer(*pair), sceneops.chamfer(*padded))


@pytest.mark.parametrize("n", [300, PRUNED, CUB_SORT // 2])
def test_graph_replays_on_new_data_and_clamps_lengths(n):
    x, y = torch.randn(2, 2, n, 3, device="cuda")
    lengths = torch.tensor([n, 5], device="cuda")
    graph, results = capture(both, x, y, lengths)
    for values in ([7, n], [2**40, -3]):
        x.normal_()
        lengths.copy_(torch.tensor(values))
        graph.replay()
        assert_identical(results, both(x, y, lengths.clamp(0, n)))
