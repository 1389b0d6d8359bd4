"""The pyramids and both lookups, against their definition, and on bad input."""

import math
import random

import pytest
import torch

import sceneops
from lookup import oracle
from support.compare import assert_all, assert_exact, assert_identical, assert_near
from support.running import deterministic_algorithms, output_and_gradients, with_threads
from support.tensors import DTYPES, dtype_name


def stored(first, second, coords, levels, radius, stereo=False):
    pyramid = sceneops.correlation_pyramid(first, second, levels, stereo)
    return sceneops.pyramid_lookup(pyramid, coords, second.shape[2 + stereo :], levels, radius)


def on_demand(first, second, coords, levels, radius, stereo=False):
    features, size = sceneops.feature_pyramid(second, levels, stereo), second.shape[2 + stereo :]
    return sceneops.feature_lookup(first, features, coords, size, levels, radius)


each_method = pytest.mark.parametrize("method", [stored, on_demand])


def check(method, shape, size, options, dtype, device):
    first, second = torch.randn(shape).to(dtype), torch.randn(*shape[:2], *size).to(dtype)
    coords = oracle.positions(shape[0], *shape[2:], size)
    grad = torch.randn(oracle.lookup(first.float(), second.float(), coords, *options).shape).to(
        dtype
    )
    actual = output_and_gradients(
        lambda *inputs: method(*inputs, *options),
        [x.to(device) for x in (first, second, coords)],
        grad.to(device),
    )
    expected = output_and_gradients(
        lambda *inputs: oracle.lookup(*inputs, *options),
        [x.double() for x in (first, second, coords)],
        grad.double(),
    )
    assert [x.dtype for x in actual] == [dtype, dtype, dtype, torch.float32]
    # The gradient of the positions is as precise as the scores.
    assert_all(
        assert_near, [*actual[:3], actual[3].to(min(dtype, torch.float32, key=bits))], expected
    )
    return actual


def bits(dtype):
    return torch.finfo(dtype).bits


@each_method
def test_the_examples_by_hand(method, device):
    second = (10 * torch.arange(4.0)[:, None] + torch.arange(4)).view(1, 1, 4, 4).to(device)
    coords = second.new_tensor([1.5, 1]).view(1, 2, 1, 1)
    expected = [0.5, 10.5, 20.5, 1.5, 11.5, 21.5, 2.5, 12.5, 22.5]
    expected += [2.0625, 11.625, 9.5625, 3.5, 17, 13.5, 0.9375, 4.375, 3.4375]
    one = second.new_ones(1, 1, 1, 1)
    assert_exact(method(one, second, coords, 2, 1).flatten(), expected)
    row = second[..., :1].mT
    assert_exact(method(one, row, 2.5 * one, 2, 1, True).flatten(), [15, 25, 15, 10, 18.75, 0])


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(32))
def test_values_and_gradients_on_demand(seed, device):
    check(on_demand, *random_case(seed), device)


@pytest.mark.parametrize("seed", range(32))
def test_values_and_gradients_from_a_pyramid(seed, device):
    check(stored, *random_case(seed), device)


def random_case(seed):
    draw, stereo = random.Random(seed), seed % 3 == 0
    channels = [1, 5, 16, 40, 64, 72, 128, 139][seed // len(DTYPES)]
    shape = draw.randint(1, 2), channels, draw.randint(1, 7), draw.randint(1, 11)
    size = shape[2] if stereo else draw.randint(1, 17), draw.randint(1, 19)
    options = draw.randint(1, 5), draw.choice([0, 1, 3, 4, 4, 5, 10]), stereo
    return shape, size, options, DTYPES[seed % len(DTYPES)]


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(12))
def test_a_pyramid_from_the_cpu_is_read_alike(seed, device):
    """The sanitizers cannot follow cuBLAS, so this reaches the stored path without it."""
    shape, size, (levels, radius, stereo), dtype = random_case(seed)
    pyramid = sceneops.correlation_pyramid(
        torch.randn(shape), torch.randn(*shape[:2], *size), levels, stereo
    ).to(dtype)
    coords = oracle.positions(shape[0], *shape[2:], size)

    def run(pyramid):
        near = coords.to(pyramid.device)
        return sceneops.pyramid_lookup(pyramid, near, size[stereo:], levels, radius)

    grad = torch.randn_like(run(pyramid))
    actual = output_and_gradients(run, [pyramid.to(device)], grad.to(device))
    assert_all(assert_near, actual, output_and_gradients(run, [pyramid.double()], grad.double()))


@each_method
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=dtype_name)
def test_deterministic_gradients_repeat(method, dtype, device):
    def run():
        torch.manual_seed(0)
        return check(method, (1, 40, 9, 12), (9, 12), (3, 2), dtype, device)

    # The stored method has torch's matrix products, which may round by the number of threads.
    threads = 3 if method is stored else 1
    with deterministic_algorithms():
        assert_identical(with_threads(threads, run), with_threads(3, run))


@each_method
@pytest.mark.parametrize("stereo", [False, True])
def test_positions_that_lie_nowhere_give_zeros(method, stereo, device):
    places = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -1e30, 2.0**31, -(2.0**31), -50])
    coords = torch.stack([places, torch.ones(8)]).view(1, 2, 1, 8).to(device)
    maps = [torch.randn(1, 8, 1, width, device=device) for width in (8, 3)]
    for nowhere in [coords] if stereo else [coords, coords.flip(1)]:
        leaves = [x.clone().requires_grad_() for x in (*maps, nowhere)]
        result = method(*leaves, 2, 4, stereo)
        result.sum().backward()
        assert all(x.count_nonzero() == 0 for x in (result, *(x.grad for x in leaves)))


@each_method
def test_a_score_that_is_not_finite_stays_in_its_windows(method, device):
    first, second = torch.ones(2, 1, 16, 1, 20, dtype=torch.float16, device=device)
    second[0, 3, 0, 0] = math.inf
    coords = torch.stack([torch.arange(20.0) + 0.5, torch.zeros(20)]).view(1, 2, 1, 20)
    result = method(first, second, coords.to(device), 1, 1)
    assert_exact(result.isfinite().all(1).flatten(), [False] * 2 + [True] * 18)


@each_method
def test_half_products_do_not_overflow_before_they_are_scaled(method, device):
    maps = torch.full((1, 256, 2, 2), 32.0, dtype=torch.float16, device=device)
    assert_exact(method(maps, maps, torch.zeros(1, 2, 2, 2, device=device), 1, 0).unique(), [16384])


@each_method
@pytest.mark.parametrize("axis", range(6))
def test_an_empty_axis_gives_zeros(method, axis, device):
    batch, channels, *sizes = (0 if i == axis else n for i, n in enumerate([2, 3, 4, 5, 6, 7]))
    shapes = (batch, channels, *sizes[:2]), (batch, channels, *sizes[2:]), (batch, 2, *sizes[:2])
    leaves = [torch.rand(shape, device=device, requires_grad=True) for shape in shapes]
    result = method(*leaves, 2, 1)
    result.sum().backward()
    assert result.shape == (batch, 18, *sizes[:2])
    assert all(x.count_nonzero() == 0 for x in (result, *(x.grad for x in leaves)))


@pytest.mark.cuda
@pytest.mark.parametrize("channels", [3, 256])
def test_a_large_float32_pyramid_keeps_its_precision_and_its_infinities(channels):
    """On some GPUs it is a product of bfloat16 terms."""
    first, second = torch.randn(2, 2, channels, 33, 35).abs().cuda()
    first[0, 0, 0, :3] = torch.tensor([math.inf, -math.inf, math.nan])
    first[1], second[1] = first[1] * 2.0**100, (second[1] - 1) / 2.0**100
    actual, expected = (
        sceneops.correlation_pyramid(first.to(dtype), second.to(dtype), 2)
        for dtype in (torch.float32, torch.float64)
    )
    assert_all(assert_near, actual, expected)


@pytest.mark.parametrize("stereo", [False, True])
def test_the_pyramid_has_a_second_derivative(stereo):
    maps = [torch.randn(1, 2, 2, 3, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradgradcheck(
        lambda *inputs: sceneops.correlation_pyramid(*inputs, 2, stereo), maps, fast_mode=True
    )


def test_bad_arguments_are_named():
    first, second, coords = torch.rand(1, 3, 4, 5), torch.rand(1, 3, 6, 7), torch.rand(1, 2, 4, 5)
    pyramid = sceneops.correlation_pyramid(first, second)
    with pytest.raises(ValueError, match=r"first must .* start like second, \[1, 3, 6\]"):
        sceneops.correlation_pyramid(first, second, stereo=True)
    with pytest.raises(ValueError, match=r"pyramid must have the shape of one for these coords"):
        sceneops.pyramid_lookup(pyramid, coords, [4, 5])
    with pytest.raises(ValueError, match=r"coords must have shape \(B, 2, H, W\)"):
        sceneops.pyramid_lookup(pyramid, coords[:, :1], [6, 7])
    with pytest.raises(TypeError, match="coords must be float64 only if pyramid is"):
        sceneops.pyramid_lookup(pyramid, coords.double(), [6, 7])
    huge = torch.rand(1, 1, 1, 1).expand(1, 1, 2000, 2000)
    with pytest.raises(ValueError, match="unless feature_lookup is used"):
        sceneops.correlation_pyramid(huge, huge)
