"""The filters against torch's dense convolution, and the neighbour offsets."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from grid.dense import from_dense, holed_grid, to_dense
from sceneops import SparseDenseGrid, enumerate_neighbor_coord_offsets
from support.compare import assert_near

# The side of a block, the window, the channels and their type.
CASES = [
    (8, 3, 8, torch.float32),
    (8, 7, 1, torch.float32),
    (9, 5, 3, torch.float32),
    (8, 9, 3, torch.float32),
    (1, 5, 3, torch.float32),
    (2, 7, 150, torch.float32),
    (3, 1, 5, torch.float64),
    (11, 3, 11, torch.float32),
    (4, 5, 2, torch.float16),
    (4, 3, 4, torch.bfloat16),
    (2, 13, 9, torch.float64),
]


def convolved(grid, inputs, weights):
    """A sum of shifted copies of the dense field."""
    dense, size = to_dense(grid, inputs), len(weights)
    padded, n = F.pad(dense, (0, 0, *[size // 2] * 6)), len(dense)
    total = torch.zeros_like(dense)
    for z, y, x in itertools.product(range(size), repeat=3):
        total.addcmul_(padded[x : x + n, y : y + n, z : z + n], weights[z, y, x].double())
    return from_dense(grid, total)


def gaussian(size, sigma):
    masses = torch.special.ndtr(torch.linspace(-sigma, sigma, size + 1, dtype=torch.float64)).diff()
    return torch.einsum("i,j,k", *[masses / masses.sum()] * 3)[..., None]


@pytest.mark.kernels
@pytest.mark.parametrize(("side", "size", "channels", "dtype"), CASES)
def test_convolution(device, side, size, channels, dtype):
    grid = holed_grid(device, side, channels, dtype, "int64" if size == 5 else "int32")
    weights = torch.randn(channels, size, size, size, dtype=dtype).movedim(0, 3)
    outputs = grid.convolution(grid.embeddings, weights.requires_grad_())
    assert (outputs.dtype, outputs.requires_grad) == (dtype, False)
    assert_near(outputs, convolved(grid, grid.embeddings, weights.detach()))


@pytest.mark.kernels
@pytest.mark.parametrize(("side", "size", "channels", "dtype"), CASES)
def test_gaussian_filter(device, side, size, channels, dtype):
    grid = holed_grid(device, side, channels, dtype, kept=0.5)
    expected = convolved(grid, grid.embeddings, gaussian(size, 1.5))
    grid.gaussian_filter_(size, 1.5)
    assert_near(grid.embeddings, expected)


@pytest.mark.parametrize("size", [7, 45])
def test_an_impulse_gives_the_kernel(device, size):
    grid = SparseDenseGrid(3, 1, 2, size, device).double()
    grid.spatial_init_(torch.zeros(1, 3), dilation=0)
    grid.embeddings.data[0, size**3 // 2] = 1
    grid.gaussian_filter_(size, 1)
    response = grid.embeddings.detach().view(size, size, size, 2)
    # A narrow bin's mass is a difference that cancels two digits, here and in the oracle.
    expected = gaussian(size, 1).expand_as(response)
    torch.testing.assert_close(response.cpu(), expected, rtol=1e-13, atol=0)
    if size == 7:
        taps = response[..., 0].sum((0, 1)).tolist()
        assert taps[:4] == pytest.approx([0.1155, 0.1415, 0.1598, 0.1664], abs=1e-4)


def test_strided_inputs_of_another_width_and_unused_rows_that_are_not_finite(device):
    grid = holed_grid(device, 3, channels=6)
    grid.embeddings.data[~grid.engine.live] = math.nan
    inputs, weights = grid.embeddings[..., 1::2], torch.randn(3, 3, 3, 3)
    assert_near(grid.convolution(inputs, weights), convolved(grid, inputs, weights))
    assert grid.convolution(inputs[..., :0], weights[..., :0]).shape == (70, 27, 0)


@pytest.mark.parametrize(
    ("inputs", "weights", "message"),
    [
        ((70, 8), (3, 3, 3, 2), r"inputs must have shape \(70, 8, F\)"),
        ((69, 8, 2), (3, 3, 3, 2), "inputs must have shape"),
        ((70, 8, 2), (2, 2, 2, 2), "weights must have shape"),
        ((70, 8, 2), (3, 3, 1, 2), "weights must have shape"),
        ((70, 8, 2), (3, 3, 3, 1), "weights must have shape"),
        ((70, 8, 2), (47, 47, 47, 2), "at most 45"),
    ],
)
def test_bad_shapes(device, inputs, weights, message):
    with pytest.raises(ValueError, match=message):
        holed_grid(device, 2).convolution(torch.zeros(inputs), torch.zeros(weights))


@pytest.mark.parametrize(("size", "sigma"), [(4, 1), (-1, 1), (47, 1), (3, 0), (3, math.nan)])
def test_a_bad_gaussian_changes_nothing(device, size, sigma):
    grid = holed_grid(device, 2)
    before = grid.embeddings.clone()
    with pytest.raises(ValueError, match="sigma must" if size == 3 else "size must"):
        grid.gaussian_filter_(size, sigma)
    assert torch.equal(grid.embeddings, before)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize(("dim", "radius"), [(1, 0), (2, 3), (3, 1)])
def test_neighbor_offsets(device, dim, radius, bidirectional):
    offsets, row_numbers = enumerate_neighbor_coord_offsets(dim, radius, bidirectional, device)
    steps = range(-radius if bidirectional else 0, radius + 1)
    assert offsets.tolist() == [list(row[::-1]) for row in itertools.product(steps, repeat=dim)]
    assert (offsets.dtype, offsets.device.type) == (torch.int64, device)
    assert row_numbers(offsets.flip(0).int()).tolist() == list(range(len(offsets)))[::-1]


@pytest.mark.parametrize(("dim", "radius"), [(0, 1), (3, -1), (64, 1)])
def test_bad_neighbor_offsets(dim, radius):
    with pytest.raises(ValueError, match="must"):
        enumerate_neighbor_coord_offsets(dim, radius, True)
