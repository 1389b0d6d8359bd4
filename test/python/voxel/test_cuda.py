"""More points than a CPU test has time for, and tensors too large for 32-bit offsets."""

import pytest
import torch

import sceneops
from support.compare import assert_identical
from support.cuda import capture, require_free_memory
from support.running import output_and_gradients
from voxel import samples
from voxel.calls import results_and_gradient
from voxel.samples import CUB_SORT, FINE, VAST

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("n", [200_000, 1_500_000])
def test_same_bits_as_the_cpu(call, n):
    tensors = call.tensors("cpu", n)
    actual = results_and_gradient(call.module, *(tensor.cuda() for tensor in tensors))
    assert_identical(actual, results_and_gradient(call.module, *tensors))


@pytest.mark.kernels
def test_every_multiprocessor_with_several_tiles():
    points = samples.cloud(700_000, FINE)
    expected = sceneops.voxelize(points, *FINE, 2, 100_000)
    assert_identical(sceneops.voxelize(points.cuda(), *FINE, 2, 100_000), expected)
    cells = sceneops.voxelize_dynamic(points, *FINE)
    assert_identical(sceneops.group_points(cells.cuda()), sceneops.group_points(cells))


@pytest.mark.kernels
@pytest.mark.parametrize("grid", [FINE, VAST], ids=["one_word", "two_words"])
def test_points_that_cub_sorts(grid):
    points = samples.cloud(CUB_SORT, grid)
    expected = sceneops.voxelize(points, *grid, 2, 100_000)
    assert_identical(sceneops.voxelize(points.cuda(), *grid, 2, 100_000), expected)
    cells = sceneops.voxelize_dynamic(points, *grid)
    assert_identical(sceneops.group_points(cells.cuda()), sceneops.group_points(cells))


@pytest.mark.parametrize("n", [CUB_SORT - 1, CUB_SORT])
@pytest.mark.parametrize("largest", [(0,), (2**63 - 1, 3), (5, 2**40, 2**63 - 1), (9,) * 35])
def test_keys_of_any_width_on_both_sides_of_cub(n, largest):
    coors = samples.coordinates(n, largest, torch.int64)
    assert_identical(sceneops.group_points(coors.cuda()), sceneops.group_points(coors))


def test_cub_with_no_valid_point_and_in_a_graph():
    points = torch.full((2, CUB_SORT // 2, 4), torch.nan, device="cuda")
    graph, results = capture(sceneops.voxelize_padded, points, *FINE, 2, 1000)
    for _ in range(2):
        graph.replay()
        assert_identical(results, sceneops.voxelize_padded(points.cpu(), *FINE, 2, 1000))
        points.copy_(samples.cloud(CUB_SORT, FINE).view_as(points))


@pytest.mark.large
@pytest.mark.parametrize("n", [30_000_000, 100_000_000])
@pytest.mark.parametrize("cells", [1, 1_000_000])
def test_every_point_is_counted(n, cells):
    require_free_memory(16)
    index = torch.arange(n, device="cuda")
    cell = index % cells
    # The cells appear from the last to the first.
    x, y = 999 - cell % 1000, 999 - cell // 1000
    points = torch.stack([x, y, 0 * x, index // cells], 1).float()
    grid = [1, 1, 1], [0, 0, 0, 1000, 1000, 1]
    voxels, coors, num_points, point_to_voxel = sceneops.voxelize(points, *grid, 20, 2**40)
    assert point_to_voxel.equal(cell)
    assert voxels.equal(points[: 20 * cells].view(20, cells, 4).transpose(0, 1))
    assert (num_points == 20).all()

    all_coors = sceneops.voxelize_dynamic(points, *grid)
    ones = points.new_ones(n, 1, dtype=torch.float64)
    sums, voxel_coors, counts, rows = sceneops.dynamic_scatter(ones, all_coors, "sum")
    assert voxel_coors.equal(coors.flip(0))
    assert rows.equal(cells - 1 - cell)
    assert (counts == n // cells).all()
    assert (sums == n // cells).all()


@pytest.mark.large
def test_features_of_more_than_two_to_the_31_elements():
    require_free_memory(30)
    n, channels = 2**23 + 2, 256
    feats = torch.zeros(n, channels, dtype=torch.float16, device="cuda")
    feats[-1] = 3
    coors = torch.arange(n, device="cuda")[:, None].clamp(max=n - 2)
    maxima = sceneops.dynamic_scatter(feats.requires_grad_(), coors)[0]
    maxima.backward(maxima.detach())
    assert (maxima[-1] == 3).all()
    assert feats.grad.equal(feats)


@pytest.mark.large
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_sums_and_gathers_of_more_than_two_to_the_31_elements(reduce):
    require_free_memory(40)
    n, channels = 2**23 + 4, 256
    feats = torch.zeros(n, channels, dtype=torch.float16, device="cuda")
    feats[-2], feats[-1] = 1, 3
    grouping = sceneops.group_points(torch.arange(n, device="cuda")[:, None].clamp(max=n - 2))

    def shared(x):
        return sceneops.gather_voxels(sceneops.reduce_groups(x, grouping, reduce), grouping)

    for result in output_and_gradients(shared, [feats], feats):
        assert (result[-2:] == (4 if reduce == "sum" else 2)).all()
        assert not result[:-2].any()


@pytest.mark.large
def test_voxels_of_more_than_two_to_the_31_elements():
    require_free_memory(24)
    n, max_points = 2**21 + 2, 256
    index = torch.arange(n, device="cuda")
    points = torch.stack([index % 2048, index // 2048, 0 * index, index], 1).float()
    grid = [1, 1, 1], [0, 0, 0, 2048, 2048, 1]
    voxels = sceneops.voxelize(points.requires_grad_(), *grid, max_points, n)[0]
    voxels.backward(voxels.detach())
    assert voxels[:, 0].equal(points)
    assert not voxels[:, 1:].any()
    assert points.grad.equal(points)


@pytest.mark.large
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_canvas_of_more_than_two_to_the_31_elements(channels_last):
    require_free_memory(24)
    side = 4100
    coors = torch.tensor([[0, 0, 0, 0], [1, 0, side - 1, side - 1]], device="cuda")
    features = torch.arange(1, 129, device="cuda").view(2, 64).half().requires_grad_()
    canvas = sceneops.scatter_pillars(features, coors, 2, side, side, channels_last)
    canvas.backward(canvas.detach())
    assert torch.stack([canvas[0, :, 0, 0], canvas[1, :, -1, -1]]).equal(features)
    assert canvas.sum(dtype=torch.float32) == features.sum(dtype=torch.float32)
    assert features.grad.equal(features)


def test_memory_follows_the_points_and_not_the_grid():
    points = samples.cloud(100_000, samples.VAST).cuda()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    sceneops.voxelize(points, *samples.VAST, 2, 2**60)
    assert torch.cuda.max_memory_allocated() - before < 150 * len(points)
