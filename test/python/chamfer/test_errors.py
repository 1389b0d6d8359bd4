"""Bad input gets an error that names the operator and the argument."""

import pytest
import torch

import sceneops


@pytest.mark.parametrize("operator", ["chamfer", "knn"])
def test_bad_arguments(operator, device):
    names = ("x", "y", "x_lengths", "y_lengths")
    if operator == "knn":
        names = ("query", "points", "query_lengths", "point_lengths")
    x, lengths = torch.zeros(2, 5, 3, device=device), torch.tensor([5, 0], device=device)
    huge = x[:, :1].expand(2, 2**29, 3)
    for error, message, (first, second, *rest) in [
        (ValueError, r"{0} must have shape \(B, N, D\)", (x[0], x)),
        (ValueError, "{0} must .* D at least 1", (x[..., :0], x[..., :0])),
        (ValueError, r"{1} must have shape \(2, M, 3\)", (x, x[:1])),
        (ValueError, r"{1} must have shape \(2, M, 3\)", (x, x[..., :2])),
        (ValueError, "{1} must be on the device of {0}", (x, x.to("meta"))),
        (ValueError, "{1} must have, together with {0}, at most", (x, huge)),
        (TypeError, "{0} must have dtype", (x.int(), x.int())),
        (TypeError, "{1} must have the dtype of {0}", (x, x.double())),
        (ValueError, "{2} must have one value for each cloud", (x, x, lengths[:1])),
        (TypeError, "{2} must have dtype int32 or int64", (x, x, lengths.float())),
        (ValueError, "{2} must lie between 0 and .* but got 6", (x, x, lengths + 1, lengths)),
        (ValueError, "{3} must lie between 0 and .* but got -1", (x, x, lengths, lengths - 1)),
        (ValueError, "norm must be 1 or 2, but got 0", (x, x, None, None, 0)),
    ]:
        k = (2,) if operator == "knn" else ()
        with pytest.raises(error, match=f"sceneops::{operator}: {message.format(*names)}"):
            getattr(sceneops, operator)(first, second, *k, *rest)


def test_negative_k():
    with pytest.raises(ValueError, match="sceneops::knn: k must not be negative"):
        sceneops.knn(torch.zeros(1, 2, 3), torch.zeros(1, 2, 3), -1)


@pytest.mark.kernels
def test_backward_skips_indices_out_of_range(device):
    query, points = torch.ones(1, 1, 2, device=device), torch.zeros(1, 2, 2, device=device)
    idx = torch.tensor([[[2, 1, -5, 2**40]]], device=device)
    _, grad = torch.ops.sceneops._knn_backward(torch.ones_like(idx).float(), query, points, idx, 2)
    assert grad.tolist() == [[[0, 0], [-2, -2]]]
