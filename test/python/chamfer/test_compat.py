"""What stands in for ChamferDistancePytorch and PyTorch3D, on their worked examples."""

from types import SimpleNamespace

import pytest
import torch

import sceneops
from chamfer import scenes
from sceneops.compat.pytorch3d import chamfer_distance, knn_gather, knn_points
from support.compare import assert_all, assert_exact, assert_identical
from support.running import saved_and_loaded

X_NORMALS = [[[0.0, 0, 1], [0, 0, 1]]]
NORMALS = {"x_normals": X_NORMALS, "y_normals": [[[0.0, 0, -1], [0, 0, 1], [1, 0, 0]]]}
UNREDUCED = {"batch_reduction": None, "point_reduction": None}


def loss(device, **options):
    tensors = {k: torch.tensor(v, device=device) for k, v in options.items() if isinstance(v, list)}
    return chamfer_distance(*scenes.worked_example(device), **options | tensors)


@pytest.mark.parametrize("dims", [2, 3, 5, 6])
def test_the_originals_unit_test(dims, device):
    x = torch.rand(4, 100, dims).to(device)
    y = torch.rand(4, 200, dims).to(device).requires_grad_()
    module = getattr(sceneops, f"chamfer_{dims}DDist")()
    dist1, dist2, idx1, idx2 = found = module(x, y)
    dist1.sum().backward()
    matrix = (x.double()[:, :, None] - y.double()[:, None]).square().sum(3)
    first, second = matrix.min(2), matrix.min(1)
    assert (dist1 - first[0]).square().mean() + (dist2 - second[0]).square().mean() < 1e-8
    assert_identical((idx1, idx2), (first[1].int(), second[1].int()))
    assert y.grad.any()
    assert_identical(saved_and_loaded(torch.jit.script(module))(x, y), found)


def test_module_with_an_empty_cloud_or_another_dimension():
    dist1, _, idx1, _ = sceneops.chamfer_3DDist()(torch.ones(1, 2, 3), torch.ones(1, 0, 3))
    assert dist1.tolist() == idx1.tolist() == [[0, 0]]
    with pytest.raises(AssertionError, match=r"input2 must have shape \(B, M, 3\)"):
        sceneops.chamfer_3DDist()(torch.ones(1, 2, 3), torch.ones(1, 2, 2))


@pytest.mark.parametrize(
    ("threshold", "expected"), [(1, (0, 0, 0)), (4, (4 / 7, 1 / 2, 2 / 3)), (4.5, (1, 1, 1))]
)
def test_fscore(threshold, expected, device):
    distances = sceneops.chamfer(*scenes.worked_example(device))[:2]
    assert torch.cat(sceneops.fscore(*distances, threshold)).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("is_scripted", [False, True])
def test_knn_points(is_scripted, device):
    function = torch.jit.script(knn_points) if is_scripted else knn_points
    x, y = scenes.worked_example(device)
    found = function(x, y, K=4, return_nn=True)
    assert found.dists.tolist() == [[[1, 1, 13, 0], [4, 4, 16, 0]]]
    assert found.idx.tolist() == [[[0, 1, 2, 0], [0, 2, 1, 0]]]
    assert found.knn[0, 1].tolist() == [[1, 0, 0], [3, 2, 0], [-1, 0, 0], [0, 0, 0]]
    assert function(x, y).knn is None
    assert not function(x, y[:, :0], return_nn=True).knn.any()

    function(x, y, norm=1).dists.sum().backward()
    assert x.grad.tolist() == [[[-1, -1, -1], [1, -1, -1]]]
    assert y.grad.tolist() == [[[0, 2, 2], [0, 0, 0], [0, 0, 0]]]


def test_fscore_leaves_out_the_padding_of_knn_points(device):
    x = torch.rand(1, 100, 3, device=device)
    lengths = torch.tensor([10], device=device)
    there, back = (knn_points(a, b, lengths, lengths).dists for a, b in ((x, x + 50), (x + 50, x)))
    assert not there[:, 10:].any()
    assert torch.cat(sceneops.fscore(there[..., 0], back[..., 0])).tolist() == [0, 0, 0]


def test_knn_gather(device):
    x = torch.arange(6.0, device=device).view(2, 3, 1).requires_grad_()
    idx = torch.tensor([[[2, 0]], [[1, 0]]], device=device)
    gathered = knn_gather(x, idx, torch.tensor([3, 1], device=device))
    gathered.sum().backward()
    assert_all(assert_exact, (gathered.flatten(), x.grad.flatten()), ([2, 0, 4, 0], [1, 0] * 3))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (4.5, None)),
        ({"point_reduction": "sum"}, (11, None)),
        ({"point_reduction": "max"}, (4, None)),
        ({"norm": 1}, (17 / 6, None)),
        ({"single_directional": True}, (2.5, None)),
        ({"y_lengths": [2]}, (3.5, None)),
        ({"y_lengths": [0]}, (0, None)),
        ({"weights": [2.0]}, (4.5, None)),
        ({"weights": [2.0], "batch_reduction": "sum"}, (9, None)),
        ({"weights": [0.0]}, (0, 0)),
        ({"x_normals": X_NORMALS}, (4.5, None)),
        (NORMALS, (4.5, 1 / 3)),
        (NORMALS | {"abs_cosine": False}, (4.5, 3)),
        (NORMALS | {"y_lengths": [0]}, (0, 1)),
    ],
    ids=str,
)
def test_chamfer_distance(options, expected, device):
    losses = loss(device, **options)
    assert losses[0].requires_grad
    assert [x if x is None else x.item() for x in losses] == pytest.approx(expected)


def test_chamfer_distance_without_reductions(device):
    (forward, backward), _ = loss(device, x_lengths=[1], **UNREDUCED)
    assert (forward.tolist(), backward.tolist()) == ([[1, 0]], [[1, 1, 13]])
    assert loss(device, single_directional=True, **UNREDUCED)[0].tolist() == [[1, 4]]
    assert loss(device, batch_reduction=None)[0].tolist() == [4.5]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_traced_chamfer_distance_follows_the_sizes():
    def run(x, y, weights):
        return chamfer_distance(x, y, None, None, x, y), chamfer_distance(x, y, weights=weights)[0]

    traced = torch.jit.trace(run, (torch.rand(2, 5, 3), torch.rand(2, 6, 3), torch.rand(2)))
    others = torch.rand(4, 9, 3), torch.rand(4, 3, 3), torch.rand(4)
    torch.testing.assert_close(traced(*others), run(*others))


def test_half_normals_do_not_overflow_a_sum(device):
    x = torch.ones(40, 1000, 3, dtype=torch.float16, device=device)
    sums = {"batch_reduction": "sum", "point_reduction": "sum", "abs_cosine": False}
    assert chamfer_distance(x, x, None, None, x, -x, **sums)[1].item() == pytest.approx(160_000)


def test_knn_gather_refuses_a_negative_index_and_misshapen_lengths():
    x, idx = torch.ones(2, 3, 1), torch.zeros(2, 1, 1, dtype=torch.int64)
    with pytest.raises(RuntimeError, match="index -1 is out of bounds"):
        knn_gather(x, idx - 1)
    with pytest.raises(ValueError, match=r"lengths must have shape \[2\]"):
        knn_gather(x, idx, torch.tensor([1]))


def test_chamfer_distance_takes_pointclouds():
    x, y = scenes.worked_example("cpu")
    clouds = SimpleNamespace(
        points_padded=lambda: y,
        num_points_per_cloud=lambda: torch.tensor([2]),
        normals_padded=lambda: None,
    )
    assert chamfer_distance(x, clouds)[0] == 3.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_reduction": "max"}, "batch_reduction must be 'mean'"),
        ({"point_reduction": "min"}, "point_reduction must be 'mean'"),
        ({"point_reduction": None}, "batch_reduction must be None"),
        ({"point_reduction": "max", "x_normals": X_NORMALS}, "must not be 'max'"),
        ({"y_normals": X_NORMALS}, "y_normals must have a row for each point"),
        ({"weights": [1.0, 1.0]}, r"weights must have shape \[1\]"),
        ({"weights": [-1.0]}, "weights must not be negative"),
        ({"y_lengths": [20]}, "y_lengths must lie between 0 and .* 3, but got 20"),
        ({"norm": 3}, "norm must be 1 or 2"),
    ],
)
def test_chamfer_distance_refuses(options, message, device):
    with pytest.raises(ValueError, match=message):
        loss(device, **options)


def test_fscore_leaves_padding_out(device):
    x = torch.rand(2, 100, 3, device=device)
    lengths = torch.tensor([10, 40], device=device)
    far = sceneops.chamfer(x, x + 50, lengths, lengths)[:2]
    assert not torch.cat(sceneops.fscore(*far)).any()
    far = chamfer_distance(x, x + 50, lengths, lengths, **UNREDUCED)[0]
    assert not torch.cat(sceneops.fscore(*far)).any()

    y = torch.cat([x[:, :5], x[:, 5:] + 50], 1)
    _, precision, recall = sceneops.fscore(*sceneops.chamfer(x, y, lengths, 2 * lengths)[:2], 1e-9)
    assert_all(assert_exact, (precision, recall), ([5 / 10, 5 / 40], [5 / 20, 5 / 80]))
    alone = sceneops.chamfer(x, x, lengths, 0 * lengths)[:2]
    assert not torch.cat(sceneops.fscore(*alone)).any()


def test_a_pytorch3d_loss_of_zero_has_no_sign(device):
    assert not loss(device, y_lengths=[0], point_reduction="max")[0].signbit()


def test_a_nan_normal_left_out_of_the_loss_spoils_no_gradient(device):
    x, y, x_normals, y_normals = torch.rand(4, 1, 6, 3, device=device)

    def gradient(rows):
        leaf = y_normals.clone().requires_grad_()
        arguments = x[:, rows], y, None, None, x_normals[:, rows], leaf
        terms = chamfer_distance(*arguments, single_directional=True, **UNREDUCED)[1]
        return torch.autograd.grad(terms.nansum(), leaf)[0]

    x_normals[0, 0, 1] = torch.nan
    torch.testing.assert_close(gradient(slice(None)), gradient(slice(1, None)))
