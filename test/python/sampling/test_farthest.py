import math

import pytest
import torch

import sceneops
from chamfer.scenes import SCENES, grid, scene
from sampling import oracle
from support.compare import assert_identical

# On CUDA these sizes hold 2, 8 and 16 points a thread, and then a bucket.
SIZES = [1, 33, 256, 257, 4096, 4097, 8193]


def check(device, points, count, lengths=None):
    given = None if lengths is None else lengths.to(device)
    actual = sceneops.farthest_points(points.to(device), count, given)
    assert_identical([actual], [oracle.farthest_points(points, count, lengths)])


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("size", SIZES)
def test_ties_go_to_the_lowest_index_in_ragged_clouds(device, size, dtype):
    lengths = torch.tensor([size, 0, 1, size // 2])
    check(device, grid(4, size, 3, dtype=dtype), 40, lengths)


@pytest.mark.kernels
@pytest.mark.parametrize("size", [70, 9000])
@pytest.mark.parametrize("dims", [1, 2, 4, 19])
def test_any_dimension(device, dims, size):
    points = torch.randn(2, size, dims)
    points[0, 3, -1] = math.inf
    check(device, points, 20, torch.tensor([size, size - 5], dtype=torch.int32))


@pytest.mark.parametrize("size", [700, 9000])
@pytest.mark.parametrize("name", SCENES)
def test_hard_clouds(device, name, size):
    check(device, torch.cat(scene(name, size, size)), 50)


def test_real_scans(device, scan):
    check(device, scan, 150)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("size", [140_001, 530_001])
def test_several_buckets_a_thread_and_several_steps_a_bucket(device, size, dtype):
    check(device, (20 * torch.randn(1, size, 3, dtype=dtype)).round(), 6)


@pytest.mark.cuda
@pytest.mark.parametrize(("size", "count"), [(9000, 9000), (1_000_000, 4096), (17_000_000, 64)])
def test_long_runs_have_the_same_picks_on_both_devices(size, count):
    points = torch.randn(1, size, 3)
    picks = sceneops.farthest_points(points, count)
    assert picks.unique().numel() == count
    assert_identical([sceneops.farthest_points(points.cuda(), count)], [picks])


def test_what_follows_the_last_distinct_point(device):
    points = torch.tensor([1.0, 5, 1, math.nan, 5], device=device).view(1, -1, 1)
    assert sceneops.farthest_points(points, 7).tolist() == [[0, 1, 0, 0, 0, -1, -1]]
    assert sceneops.farthest_points(points[:, 3:], 2).tolist() == [[0, 1]]
    assert sceneops.farthest_points(points[:, :0], 2).tolist() == [[-1, -1]]
    assert sceneops.farthest_points(points, 0).shape == (1, 0)


@pytest.mark.kernels
def test_given_distances(device):
    points = grid(2, 600, 3)
    squares = (points[:, :, None] - points[:, None]).square().sum(3) - 1e-3 * torch.eye(600)
    picks = torch.ops.sceneops._farthest_by_distances(squares.to(device), 30)
    assert_identical([picks], [oracle.farthest_points(points, 30)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(5, 3), 2), r"points must have shape \(B, N, D\)"),
        ((torch.ones(1, 5, 3), -1), "count must not be negative"),
        ((torch.ones(1, 5, 3), 2, torch.tensor([6])), "lengths must lie between 0 and"),
        ((torch.ones(1, 5, 3), 2, torch.tensor([1, 1])), "lengths must have one value for each"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(ValueError, match=f"farthest_points: {message}"):
        sceneops.farthest_points(*arguments)
