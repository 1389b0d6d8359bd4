"""Values and derivatives against the oracle, on every path of the kernels."""

import math

import pytest
import torch

from grid import oracle
from grid.oracle import MODES, derivatives, scene, with_embeddings
from sceneops import SparseDenseGrid
from support.compare import assert_all, assert_exact, assert_identical, assert_near
from support.running import (
    deterministic_algorithms,
    output_and_gradients,
    with_threads,
)
from support.tensors import DTYPES, HALF_DTYPES, LAYOUTS, dtype_name


def check_derivatives(grid, x, mode):
    embeddings = grid.embeddings.detach()
    z = torch.randn(len(x), grid.embedding_dim).to(embeddings)
    tensors = [embeddings, x, z, torch.randn_like(embeddings), torch.randn_like(x)]
    actual = derivatives(with_embeddings(grid, mode), *tensors[:3], tensors[3:])
    tensors = [tensor.cpu() if tensor is x else tensor.cpu().double() for tensor in tensors]
    expected = derivatives(
        lambda *inputs: oracle.interpolate(grid, *inputs, mode)[0], *tensors[:3], tensors[3:]
    )
    assert actual[0].dtype == embeddings.dtype
    assert_all(assert_near, actual, expected)


@pytest.mark.kernels
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("channels", [1, 5, 8, 30, 140])
def test_values_and_both_derivatives(device, mode, dtype, channels):
    check_derivatives(*scene(device, channels, dtype=dtype, count=150), mode)


@pytest.mark.kernels
@pytest.mark.parametrize("key_dtype", [torch.int32, torch.int64], ids=dtype_name)
@pytest.mark.parametrize("side", [1, 2, 5, 8])
@pytest.mark.parametrize("mode", ["nearest", "smooth_step"])
def test_masks_and_block_sizes(device, key_dtype, side, mode):
    grid, x = scene(device, side=side, key_dtype=key_dtype)
    features, own, is_whole = oracle.interpolate(grid, grid.embeddings.cpu(), x.cpu(), mode)
    assert 0 < is_whole.sum() <= own.sum() < len(x)
    assert_near(grid(x, mode)[0], features)
    assert_exact(grid(x, mode, mask_all_corners=False)[1], own)
    assert_exact(grid(x, mode)[1], is_whole)


@pytest.mark.kernels
@pytest.mark.parametrize("mode", ["nearest", "smooth_step"])
@pytest.mark.parametrize("channels", [3, 8])
def test_deterministic_mode_repeats_bit_for_bit(device, mode, channels):
    grid, x = scene(device, channels, count=5000)
    z = torch.randn(len(x), channels, device=device)
    with deterministic_algorithms():
        check_derivatives(grid, x[:200], mode)

        def gradient():
            return torch.autograd.grad(grid(x, mode)[0], grid.embeddings, z)

        assert_identical(gradient(), gradient())


def test_cpu_gradient_is_the_same_for_any_number_of_threads():
    grid, x = scene("cpu", count=20_000)
    z = torch.randn(len(x), 4)
    run = output_and_gradients, with_embeddings(grid, "linear"), [grid.embeddings, x], z
    assert_identical(with_threads(1, *run), with_threads(3, *run))


@pytest.mark.parametrize("mode", MODES[1:])
def test_gradcheck_and_gradgradcheck(device, mode):
    grid = SparseDenseGrid(3, 8, 2, 2, device).double()
    grid.spatial_init_(torch.tensor([[-1.0, -1, -1]]))
    x = torch.randint(-2, 2, (6, 3)) + 0.1 + 0.8 * torch.rand(6, 3, dtype=torch.float64)
    inputs = [tensor.to(device).requires_grad_() for tensor in (torch.randn(8, 8, 2).double(), x)]
    options = {"nondet_tol": 1e-12, "fast_mode": True}
    assert torch.autograd.gradcheck(with_embeddings(grid, mode), inputs, **options)
    assert torch.autograd.gradgradcheck(with_embeddings(grid, mode), inputs, **options)


@pytest.mark.parametrize("learned", ["embeddings", "x"])
def test_second_derivative_with_one_input_fixed(device, learned):
    grid, x = scene(device, dtype=torch.float64, count=20)
    inputs = {"embeddings": grid.embeddings.detach(), "x": x}

    def function(tensor):
        return with_embeddings(grid, "smooth_step")(**{**inputs, learned: tensor})

    leaf = inputs[learned].clone().requires_grad_()
    assert torch.autograd.gradgradcheck(function, leaf, nondet_tol=1e-12, fast_mode=True)


def test_third_derivative_raises(device):
    grid, x = scene(device)
    value = grid(x.requires_grad_())[0]
    for _ in range(2):
        (value,) = torch.autograd.grad(value.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="third derivative"):
        value.sum().backward()


@pytest.mark.parametrize("side", [1, 4, 8])
def test_cells_that_hold_their_position_give_the_query(device, side):
    grid = SparseDenseGrid(3, 343, 3, side, device)
    grid.spatial_init_(torch.zeros(1, 3), dilation=3, bidirectional=True)
    grid_coords, cell_coords, grid_indices, cell_indices = grid.items()
    with torch.no_grad():
        positions = grid.cell_to_world(grid_coords, cell_coords)
        grid.embeddings[grid_indices, cell_indices] = positions.view(343, -1, 3)
    x = torch.randn(1000, 3, device=device).clamp(-3, 2.9) * side
    features, masks = grid(x, interpolation="linear")
    assert masks.all()
    torch.testing.assert_close(features, x, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=dtype_name)
def test_a_half_gradient_is_rounded_once(device, dtype):
    grid = SparseDenseGrid(3, 1, 1, 2, device).to(dtype)
    grid.spatial_init_(torch.zeros(1, 3), dilation=0)
    grid(torch.zeros(5000, 3))[0].sum().backward()
    assert_exact(grid.embeddings.grad[0, 0, 0], 5000)


def test_missing_corner_zeroes_the_row_even_with_no_weight(device):
    grid = SparseDenseGrid(3, 1, 1, 4, device)
    grid.spatial_init_(torch.zeros(1, 3), dilation=0)
    grid.embeddings.data.fill_(math.inf)
    x = torch.tensor([[3.0, 0, 0], [9, 9, 9]], device=device, requires_grad=True)
    features, masks = grid(x, "linear")
    features.backward(torch.full_like(features, math.nan))
    assert masks.tolist() == [False, False]
    assert not (features.any())
    assert not (x.grad.any())
    assert not (grid.embeddings.grad.any())


@pytest.mark.kernels
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)
def test_positions_that_are_not_finite_or_far_away_miss(device, mode, dtype):
    grid = SparseDenseGrid(3, 8, 2, 1, device)
    grid.spatial_init_(torch.zeros(1, 3))
    grid.embeddings.data.fill_(1)
    x = torch.zeros(6, 3, dtype=dtype, device=device)
    x[:, 1] = torch.tensor([math.nan, math.inf, -math.inf, 2.0**32, -(2.0**63), 3e38])
    features, masks = grid(x.requires_grad_(), mode)
    features.sum().backward()
    assert not (masks.any())
    assert not (features.any())
    assert not (grid.embeddings.grad.any())
    assert x.grad is None if mode == "nearest" else not x.grad.any()
    assert not grid.query(x)[3].any()


def test_int64_blocks_far_from_the_origin(device):
    grid = SparseDenseGrid(3, 8, 1, 3, device, torch.int64).double()
    low = torch.tensor([[-3.0 * 2**40 - 1, 3.0 * 2**33 + 2, -1]], dtype=torch.float64)
    coords, cells, *_ = grid.spatial_init_(low)
    assert coords[0, 0].tolist() == [-(2**40) - 1, 2**33, -1]
    offsets = grid.cell_to_world(coords, cells) - low.to(device)
    grid.embeddings.data.copy_(offsets.sum(1).view(8, 27, 1))
    assert grid(low + 0.25, "linear")[0].tolist() == [[0.75]]


def test_backward_follows_later_changes_to_the_map(device):
    grid, x = scene(device)
    z = torch.randn(len(x), 4, device=device)
    expected = torch.autograd.grad(grid(x.requires_grad_())[0], [grid.embeddings, x], z)
    features, _ = grid(x)
    grid.reserve(1000)
    grid.spatial_init_(x)
    to_cells, to_x = torch.autograd.grad(features, [grid.embeddings, x], z, retain_graph=True)
    assert_all(assert_near, [to_cells[: len(expected[0])], to_x], expected)
    assert not to_cells[len(expected[0]) :].any()
    grid.engine.clear()
    to_cells, to_x = torch.autograd.grad(features, [grid.embeddings, x], z, retain_graph=True)
    assert_near(to_x, expected[1])
    assert not to_cells.any()
    with pytest.raises(RuntimeError, match="create_graph needs the cells"):
        torch.autograd.grad(features, x, z, create_graph=True)


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["transposed", "strided", "unaligned", "expanded_batch"])
def test_layouts(device, layout):
    grid, x = scene(device, 8)
    tensors = [grid.embeddings.detach(), x, torch.randn(len(x), 8, device=device)]
    *inputs, z = tensors = [LAYOUTS[layout](tensor) for tensor in tensors]
    *plain_inputs, plain_z = [tensor.contiguous().clone() for tensor in tensors]
    function = with_embeddings(grid, "smooth_step")
    expected = output_and_gradients(function, plain_inputs, plain_z)
    assert_all(assert_near, output_and_gradients(function, inputs, z), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int32], ids=dtype_name)
def test_position_dtypes_and_autocast(device, dtype):
    grid, x = scene(device)
    x = x.to(dtype)
    wide = x.cpu().to(torch.float32 if dtype == torch.float16 else torch.float64)
    with torch.autocast(device):
        features, _ = grid(x)
    assert features.dtype == torch.float32
    assert_near(features, oracle.interpolate(grid, grid.embeddings.cpu(), wide, "smooth_step")[0])


@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=dtype_name)
def test_every_half_value_is_read_exactly(device, dtype):
    grid = SparseDenseGrid(3, 1, 2**16, 1, device).to(dtype)
    grid.spatial_init_(torch.zeros(1, 3), dilation=0)
    values = torch.arange(2**16).short().view(dtype)
    grid.embeddings.data[0, 0] = values
    assert_exact(grid(torch.zeros(1, 3), "nearest")[0][0], values)


def test_no_points_and_no_blocks(device):
    grid = SparseDenseGrid(3, 2, 5, 2, device)
    for count in (0, 3):
        x = torch.zeros(count, 3, device=device, requires_grad=True)
        features, masks = grid(x)
        features.sum().backward()
        assert (features.shape, masks.shape, x.grad.shape) == ((count, 5), (count,), (count, 3))
        assert not (features.any())
        assert not (masks.any())
        assert not (grid.embeddings.grad.any())
