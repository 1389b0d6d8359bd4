"""The wrappers, on the worked examples of the originals' behaviour."""

import math

import pytest
import torch

from library.wrappers import Function
from sampling import oracle
from sceneops.compat import mmcv, pointnet2, pytorch3d
from support.compare import assert_identical, assert_near
from support.running import saved_and_loaded


def on_the_x_axis(*xs, device="cpu"):
    return torch.tensor([[[x, 0.0, 0.0] for x in xs]], device=device)


@pytest.fixture
def line(device):
    return on_the_x_axis(4, 0, 5, 7, 11, 5.5, device=device)


def is_int32(tensor, values):
    return tensor.dtype == torch.int32 and tensor.tolist() == values


@pytest.mark.parametrize("library", [pointnet2, mmcv])
def test_sampling_and_interpolation(library, line, device):
    assert is_int32(library.furthest_point_sample(line, 4), [[0, 4, 1, 3]])
    assert is_int32(library.furthest_point_sample(line[:, :2], 3), [[0, 1, 0]])
    assert is_int32(library.furthest_point_sample(on_the_x_axis(5, 3, 7, 5.5), 2), [[0, 1]])

    distances, idx = library.three_nn(on_the_x_axis(6.5, device=device), line)
    assert distances.tolist() == [[[0.5, 1, 1.5]]]
    assert is_int32(idx, [[[3, 5, 2]]])
    weights = (1 / distances / (1 / distances).sum()).requires_grad_()
    features = 10 * torch.arange(6.0, device=device).view(1, 1, 6)
    result = library.three_interpolate(features, idx, weights)
    assert result.item() == pytest.approx(370 / 11)
    assert not result.requires_grad
    distances, idx = library.three_nn(line[:, :1], line[:, 1:3])
    assert (distances.tolist(), idx.tolist()) == ([[[1, 4, math.inf]]], [[[1, 0, 0]]])


def test_balls_have_each_library_s_padding(line, device):
    centres = on_the_x_axis(5, 7.5, 50, device=device)
    expected = [[[0, 2, 5, 0], [3, 3, 3, 3], [0, 0, 0, 0]]]
    assert is_int32(pointnet2.ball_query(2, 4, line, centres), expected)
    assert is_int32(mmcv.ball_query(0, 2, 4, line, centres), expected)
    assert is_int32(mmcv.ball_query(1, 2, 3, line, centres[:, :1]), [[[0, 2, 0]]])
    dists, idx, knn = pytorch3d.ball_query(centres[:, ::2], line, K=4, radius=2)
    assert idx.tolist() == [[[0, 2, 5, -1], [-1] * 4]]
    assert dists.tolist() == [[[1, 0, 0.25, 0], [0] * 4]]
    assert knn[..., 0].tolist() == [[[4, 5, 5.5, 0], [0] * 4]]


def test_stacked_clouds(line, device):
    counts, centre_counts = torch.tensor([[2, 0, 4], [1, 1, 2]], dtype=torch.int32, device=device)
    centres = on_the_x_axis(5, 5, 5, 50, device=device)[0]
    idx = mmcv.ball_query(1.5, 2, 3, line[0], centres, counts, centre_counts)
    assert is_int32(idx, [[0, 0, 0], [-1, 0, 0], [0, 3, 0], [-1, 0, 0]])
    grouped = mmcv.grouping_operation(line[0, :, :2], idx, counts, centre_counts)
    assert grouped[:, 0].tolist() == [[4, 4, 4], [0, 0, 0], [5, 5.5, 5], [0, 5, 5]]
    with pytest.raises(ValueError, match="must add up to 6"):
        mmcv.ball_query(0, 2, 3, line[0], centres, counts + 1, centre_counts)
    with pytest.raises(ValueError, match="must add up to 6"):
        mmcv.grouping_operation(line[0], idx, counts + 1, centre_counts)

    def both(points, centres, *counts):
        return mmcv.grouping_operation(
            points, mmcv.ball_query(0, 2, 3, points, centres, *counts), *counts
        )

    inputs = line[0], centres, counts, centre_counts
    others = line[0], centres, counts.flip(0), centre_counts.roll(1)
    for saved in (
        torch.jit.trace(both, inputs),
        torch.export.export(Function(both), inputs).module(),
    ):
        assert_identical([saved(*others)], [both(*others)])


def test_groups_have_offsets_and_then_features(line, device):
    centre, features = on_the_x_axis(5, device=device), 10 * line[..., :1].mT
    expected = [[-1, 0, 0.5, -1], [0] * 4, [0] * 4, [40, 50, 55, 40]]
    for module in (pointnet2.QueryAndGroup(2, 4), mmcv.QueryAndGroup(2, 4)):
        for each in (module, saved_and_loaded(torch.jit.script(module))):
            assert each(line, centre, features)[0, :, 0].tolist() == expected
    module = mmcv.QueryAndGroup(2, 4, 0, True, True, True, return_grouped_idx=True)
    groups, points, idx = module(line, centre)
    assert (groups[0, 0].tolist(), points[0, 0].tolist()) == (
        [[-0.5, 0, 0.25, -0.5]],
        [[4, 5, 5.5, 4]],
    )
    assert is_int32(idx, [[[0, 2, 5, 0]]])
    assert mmcv.QueryAndGroup(None, 2, use_xyz=False)(line, centre, features).tolist() == [
        [[[50, 55]]]
    ]
    assert mmcv.GroupAll()(line, None, features).shape == (1, 4, 1, 6)
    assert is_int32(mmcv.knn(2, line.mT, centre.mT, True), [[[2], [5]]])


def test_uniform_groups_repeat_every_member(line, device):
    module = mmcv.QueryAndGroup(2, 60, 0, True, False, False, True, True, True)
    _, counts, idx = module(line, on_the_x_axis(5, 50, device=device))
    assert counts.tolist() == [[3, 1]]
    assert idx[0, 0, :3].tolist() == idx[0, 0, 3:].unique().tolist() == [0, 2, 5]


def test_points_sampler(device):
    points, features = torch.randn(2, 60, 3), torch.randn(2, 4, 60)
    joined = torch.cat([points, features.mT], 2)
    parts = [(joined, 0, 20, 3), (points, 20, 45, 4), (joined, 45, 60, 2), (points, 45, 60, 2)]
    expected = [oracle.farthest_points(x[:, start:end], n) + start for x, start, end, n in parts]
    sampler = torch.jit.script(
        mmcv.PointsSampler([3, 4, 2], ["F-FPS", "D-FPS", "FS"], [20, 45, -1])
    )
    assert_identical(
        [sampler(points.to(device), features.to(device))], [torch.cat(expected, 1).int()]
    )


def test_an_empty_range_is_refused():
    with pytest.raises(ValueError, match="holds none of 9 points"):
        mmcv.PointsSampler([2, 2], ["D-FPS"] * 2, [9, -1])(torch.rand(1, 9, 3), None)


def test_pytorch3d_sampling(line, device):
    points, lengths = line.repeat(2, 1, 1).requires_grad_(), torch.tensor([6, 2], device=device)
    picked, idx = pytorch3d.sample_farthest_points(points, lengths, [4, 3])
    assert idx.tolist() == [[0, 4, 1, 3], [0, 1, -1, -1]]
    assert picked[..., 0].tolist() == [[4, 11, 0, 7], [4, 0, 0, 0]]
    assert_near(torch.autograd.grad(picked.sum(), points)[0].sum((1, 2)), [12, 6])

    many = line.expand(100, -1, -1)
    idx = pytorch3d.sample_farthest_points(many, lengths[:1].expand(100) - 1, 6, True)[1]
    assert idx[:, :2].unique(dim=0).tolist() == [[0, 4], [1, 4], [2, 4], [3, 1], [4, 1]]
    assert idx.sort()[0].unique(dim=0).tolist() == [[-1, 0, 1, 2, 3, 4]]
