import pytest
import torch

import sceneops
from sampling import oracle
from support.compare import assert_all, assert_exact
from support.running import deterministic_algorithms, output_and_gradients
from support.tensors import DTYPES, dtype_name, integers


@pytest.mark.kernels
@pytest.mark.parametrize("is_deterministic", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
# On CUDA, features are packed if they are read twice or more.
@pytest.mark.parametrize(("channels", "points"), [(3, 9), (20, 9), (19, 300)])
def test_values_and_gradients(device, channels, points, dtype, is_deterministic):
    features = integers((2, channels, points), dtype, limit=4)
    idx = torch.randint(-2, points + 2, (2, 50, 3), dtype=torch.int32)
    weights = integers(idx.shape, limit=2)

    def check(ours, plain, *inputs):
        wide = [x.double() for x in inputs]
        grad = integers(plain(*wide).shape, dtype, limit=2)
        with deterministic_algorithms(is_deterministic):
            actual = output_and_gradients(ours, [x.to(device) for x in inputs], grad.to(device))
        assert_all(assert_exact, actual, output_and_gradients(plain, wide, grad.double()))

    for rows in (idx, idx[..., 0].long()):
        check(
            lambda x, rows=rows: sceneops.gather_points(x, rows.to(device)),
            lambda x, rows=rows: oracle.gather_points(x, rows),
            features,
        )
    check(
        lambda x, w: sceneops.interpolate_points(x, idx.to(device), w),
        lambda x, w: (oracle.gather_points(x, idx) * w[:, None]).sum(3),
        features,
        weights,
    )


def test_second_derivatives(device):
    idx = torch.randint(-1, 4, (1, 3, 2), device=device)
    inputs = [torch.randn(1, *x, device=device).double().requires_grad_() for x in ((2, 4), (3, 2))]

    def both(features, weights):
        grouped = sceneops.gather_points(features, idx)
        return grouped.square(), sceneops.interpolate_points(features, idx, weights).square()

    assert torch.autograd.gradgradcheck(both, inputs)


def test_no_points_and_no_taps(device):
    features = torch.ones(1, 2, 0, device=device, requires_grad=True)
    idx = torch.full((1, 3), -1, device=device)
    sceneops.gather_points(features, idx).sum().backward()
    assert not sceneops.gather_points(features, idx).any()
    none = torch.ones(1, 3, 0, device=device)
    assert not sceneops.interpolate_points(none.new_ones(1, 2, 4), none.long(), none).any()
