"""Sparse convolution, pooling and densifying, over neighbour maps that layers can share."""

import math

import torch
from torch import Tensor

import sceneops._library  # noqa: F401 - The fake kernel below needs its operator defined.
from sceneops._numbers import takes_numbers

__all__ = [
    "invert_neighbors",
    "sparse_conv",
    "sparse_max_pool",
    "sparse_to_dense",
    "strided_neighbors",
    "submanifold_neighbors",
]


@takes_numbers
def submanifold_neighbors(
    sites: Tensor,
    spatial_shape: list[int],
    batch_size: int,
    kernel_size: list[int],
    dilation: list[int],
) -> Tensor:
    """Builds the neighbour map of a centred window whose result lies on the input's own sites.

    A repeated or out-of-range site raises `ValueError`. On CUDA that check synchronises.

    Args:
        sites: (N, 1 + D) int32 rows of the batch index and then z, y, x, or y, x.
        spatial_shape: The grid's D sizes.
        batch_size: The number of samples.
        kernel_size: The window's D odd sizes. Their product is K, the number of taps.
        dilation: The D distances between taps.

    Returns:
        An (N, K) int32 map: for each site and tap, in row-major order, the row there or -1.
    """
    neighbors: Tensor = torch.ops.sceneops.submanifold_neighbors(
        sites, spatial_shape, batch_size, kernel_size, dilation
    )
    return neighbors


@takes_numbers
def strided_neighbors(
    sites: Tensor,
    spatial_shape: list[int],
    batch_size: int,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> tuple[Tensor, Tensor]:
    """Finds the sites of a dense convolution's result whose windows hold an input, and their map.

    A repeated or out-of-range site raises `ValueError`. On CUDA the call synchronises, because the
    number M of sites depends on the data.

    Args:
        sites: (N, 1 + D) int32 rows of the batch index and then z, y, x, or y, x.
        spatial_shape: The input grid's D sizes. The result's are those that `conv3d` gives.
        batch_size: The number of samples.
        kernel_size: The window's D sizes. Their product is K, the number of taps.
        stride: The D distances between windows.
        padding: The D numbers of empty cells on each side of the grid.
        dilation: The D distances between taps.

    Returns:
        `(sites, neighbors)`, both int32.

        - `sites` (M, 1 + D) holds the result's sites, in lexicographic order.
        - `neighbors` (M, K) holds the input's row for each of them and each tap, or -1.
    """
    found: tuple[Tensor, Tensor] = torch.ops.sceneops.strided_neighbors(
        sites, spatial_shape, batch_size, kernel_size, stride, padding, dilation
    )
    return found


@takes_numbers
def invert_neighbors(neighbors: Tensor, inputs: int) -> Tensor:
    """Builds the map of the inverse convolution, which leads back to a layer's input sites.

    An input that occurs twice in one column raises `ValueError`. On CUDA that check synchronises.

    Args:
        neighbors: An (M, K) int32 map.
        inputs: The number of rows of the layer's input.

    Returns:
        An (inputs, K) int32 map that holds m at [n, k] if `neighbors[m, k]` is n, and else -1.
    """
    inverse: Tensor = torch.ops.sceneops.invert_neighbors(neighbors, inputs)
    return inverse


@takes_numbers
def sparse_conv(
    features: Tensor,
    weight: Tensor,
    neighbors: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
    inverse: Tensor | None = None,
) -> Tensor:
    """Convolves features over a neighbour map, which decides the kind of convolution.

    The result and its gradients repeat bit for bit.

    Args:
        features: (N, Cin) floating-point features.
        weight: (Cout, *kernel_size, Cin), which is the layout of spconv 2.2 and later.
        neighbors: An (M, K) int32 map. An entry that is no row of `features` adds nothing.
        bias: (Cout,) values to add to every row.
        residual: (M, Cout) values to add.
        relu: Whether to apply ReLU after those additions.
        inverse: `invert_neighbors(neighbors, N)`, which the gradient of `features` needs. Without
            it, each backward pass builds it, and on CUDA synchronises. Its values are trusted.

    Returns:
        (M, Cout) features, differentiable in `features`, `weight`, `bias` and `residual`.
    """
    output: Tensor = torch.ops.sceneops.sparse_conv(
        features, weight, neighbors, bias, residual, relu, inverse
    )
    return output


def sparse_max_pool(features: Tensor, neighbors: Tensor) -> Tensor:
    """Takes each channel's maximum over a row's neighbours. Empty cells do not count as zeros.

    As in `max_pool3d`, NaN wins, and the first of equal values gets the gradient.

    Args:
        features: (N, C) floating-point features.
        neighbors: An (M, K) int32 map. An entry that is no row of `features` is skipped.

    Returns:
        (M, C) maxima, differentiable in `features`. A row without neighbours gets zeros.
    """
    maxima: Tensor = torch.ops.sceneops.sparse_max_pool(features, neighbors)
    return maxima


@takes_numbers
def sparse_to_dense(
    features: Tensor, sites: Tensor, spatial_shape: list[int], batch_size: int
) -> Tensor:
    """Writes features at their sites in a grid of zeros.

    A repeated or out-of-range site raises `ValueError`. On CUDA that check synchronises.

    Args:
        features: (N, C) floating-point features.
        sites: (N, 1 + D) int32 rows of the batch index and then z, y, x, or y, x.
        spatial_shape: The grid's D sizes.
        batch_size: The number of samples.

    Returns:
        A contiguous (batch_size, C, *spatial_shape) tensor, differentiable in `features`.
    """
    dense: Tensor = torch.ops.sceneops.sparse_to_dense(features, sites, spatial_shape, batch_size)
    return dense


# This kernel is in Python because a C++ Meta kernel cannot make a size that depends on the data.
@torch.library.register_fake("sceneops::strided_neighbors")
def _fake_strided_neighbors(
    sites: Tensor,
    spatial_shape: list[int],
    batch_size: int,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> tuple[Tensor, Tensor]:
    torch.ops.sceneops._check_strided_neighbors(
        sites, spatial_shape, batch_size, kernel_size, stride, padding, dilation
    )
    count = torch.library.get_ctx().new_dynamic_size()
    return sites.new_empty((count, sites.size(1))), sites.new_empty((count, math.prod(kernel_size)))
