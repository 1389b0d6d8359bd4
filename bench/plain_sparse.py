"""The little of spconv's interface that a backbone needs, in plain PyTorch.

Sites are found by a search in sorted keys. Each tap gathers, multiplies and scatters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import torch
from torch import Tensor, nn

Triple = Sequence[int]
# For each tap, the rows of the input and those of the output that it joins.
Pairs = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class SparseConvTensor:
    """(N, C) features at (N, 4) sites: batch, z, y, x."""

    features: Tensor
    indices: Tensor
    spatial_shape: Triple
    batch_size: int
    maps: dict[str, Pairs] = field(default_factory=dict)

    def replace_feature(self, features: Tensor) -> "SparseConvTensor":
        """Returns other features at the same sites."""
        return replace(self, features=features)

    def dense(self) -> Tensor:
        """Returns (B, C, Z, Y, X)."""
        grid = self.features.new_zeros(self.batch_size, *self.spatial_shape, self.features.size(1))
        grid[self.indices.long().unbind(1)] = self.features
        return grid.movedim(4, 1)


class SparseConv3d(nn.Module):
    """Has an output wherever its window holds an input. The weight is left to be loaded."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Triple,
        stride: Triple,
        padding: Triple,
        bias: bool,
    ) -> None:
        super().__init__()
        self.kernel, self.stride, self.padding = kernel, stride, padding
        self.weight = nn.Parameter(torch.empty(outputs, *kernel, inputs))
        self.bias = nn.Parameter(torch.empty(outputs)) if bias else None

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """Returns the result, with its sites in ascending order."""
        window = zip(x.spatial_shape, self.kernel, self.stride, self.padding, strict=True)
        shape = [(size + 2 * pad - taps) // step + 1 for size, taps, step, pad in window]
        reached = self._reached(x.indices, shape)
        keys, rows = reached.unique(return_inverse=True)
        has_misses = int(keys[0] < 0)
        sites = torch.stack(torch.unravel_index(keys[has_misses:], (x.batch_size, *shape)), 1)
        features = self._convolve(x.features, _pairs(rows - has_misses), len(sites))
        return SparseConvTensor(features, sites, shape, x.batch_size)

    def _reached(self, sites: Tensor, shape: Triple) -> Tensor:
        """The (K, N) keys of the outputs that see each site through each tap, or -1."""
        taps = list(product(*map(range, self.kernel)))
        offsets, stride, padding = map(sites.new_tensor, (taps, self.stride, self.padding))
        shifted = sites[:, 1:] + padding - offsets[:, None]
        cells = shifted // stride
        is_hit = (shifted % stride == 0) & (cells >= 0) & (cells < sites.new_tensor(shape))
        return torch.where(is_hit.all(dim=2), _keys(sites[:, 0], cells, shape), -1)

    def _convolve(self, features: Tensor, pairs: Pairs, count: int) -> Tensor:
        weights = self.weight.flatten(1, 3).unbind(1)
        terms = [
            features[rows] @ weight.T for (rows, _), weight in zip(pairs, weights, strict=True)
        ]
        sums = terms[0].new_zeros(count, len(self.weight))
        for (_, rows), term in zip(pairs, terms, strict=True):
            sums.index_add_(0, rows, term)
        return sums if self.bias is None else sums + self.bias.to(sums.dtype)


class SubMConv3d(SparseConv3d):
    """Has its outputs at the input's sites. Layers with one key share their pairs."""

    def __init__(self, inputs: int, outputs: int, size: int, bias: bool, indice_key: str) -> None:
        super().__init__(inputs, outputs, [size] * 3, [1] * 3, [size // 2] * 3, bias)
        self.key = indice_key

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """Returns the result, at the sites of `x`."""
        if self.key not in x.maps:
            keys, order = _keys(x.indices[:, 0], x.indices[:, 1:], x.spatial_shape).sort()
            reached = self._reached(x.indices, x.spatial_shape)
            places = torch.searchsorted(keys, reached).clamp(max=len(keys) - 1)
            x.maps[self.key] = _pairs(torch.where(keys[places] == reached, order[places], -1))
        return x.replace_feature(self._convolve(x.features, x.maps[self.key], len(x.features)))


def _keys(batch: Tensor, cells: Tensor, shape: Triple) -> Tensor:
    z, y, x = cells.unbind(-1)
    return ((batch.long() * shape[0] + z) * shape[1] + y) * shape[2] + x


def _pairs(outputs: Tensor) -> Pairs:
    """From the (K, N) output row of each tap and input row, or -1."""
    inputs = [(rows >= 0).nonzero()[:, 0] for rows in outputs]
    return [(chosen, rows[chosen]) for chosen, rows in zip(inputs, outputs, strict=True)]
