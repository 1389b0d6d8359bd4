"""The sparse tensor."""

import enum
import math
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from sceneops._numbers import plain
from sceneops._sparse import sparse_to_dense

from ._maps import NeighborMap, require_equal


class ConvAlgo(enum.Enum):
    """spconv's choices of kernel. Layers accept them, and they change nothing."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


def _check_features(features: Tensor) -> None:
    if features.dim() != 2:
        raise ValueError(
            f"SparseConvTensor: features must have shape (N, C), but got {list(features.shape)}"
        )


class SparseConvTensor:
    """Features at some of the sites of a batch of 2-D or 3-D grids.

    The other arguments tune or time spconv's kernels, and have no effect.

    Args:
        features: (N, C) floating-point features. N may be 0.
        indices: (N, 1 + D) int32 sites: the batch index, then z, y, x or y, x. They must be
            distinct and in range, which the layers check.
        spatial_shape: The grid's D sizes, in the same order.
        batch_size: The number of grids. A tensor's size stays variable in a trace or an export.
        indice_dict: The neighbour maps that earlier layers have stored, by `indice_key`.
    """

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Hashable, NeighborMap] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        self.features = features
        self.indices = indices
        self.spatial_shape = [int(size) for size in plain(spatial_shape)]
        self.batch_size = plain(batch_size)
        self.grid = grid
        self.voxel_num = voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.benchmark = benchmark
        _check_features(features)
        columns = 1 + len(self.spatial_shape)
        if indices.dim() != 2 or (not torch.jit.is_tracing() and indices.size(1) != columns):
            raise ValueError(
                f"SparseConvTensor: indices must have shape (N, {columns}), the batch index and "
                f"then the axes of {self.spatial_shape}, but got {list(indices.shape)}"
            )
        if indices.dtype != torch.int32:
            raise TypeError(f"SparseConvTensor: indices must be int32, but got {indices.dtype}")

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """Keeps the sites of a (B, *spatial_shape, C) tensor at which any channel is not zero."""
        sites = (x != 0).any(-1).nonzero()
        return cls(x[sites.unbind(1)], sites.int(), x.shape[1:-1], x.size(0))

    @property
    def spatial_size(self) -> int:
        """The number of cells in one grid."""
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """Returns a tensor with other features, which shares these sites and neighbour maps."""
        _check_features(feature)
        # Every layer comes here, and the constructor's conversions would take most of its time.
        result = object.__new__(SparseConvTensor)
        result.features, result.indices = feature, self.indices
        result.spatial_shape, result.batch_size = list(self.spatial_shape), self.batch_size
        result.grid, result.voxel_num = self.grid, self.voxel_num
        result.indice_dict, result.benchmark = self.indice_dict, self.benchmark
        return result

    def shadow_copy(self) -> "SparseConvTensor":
        """Returns a tensor that shares everything with this one."""
        return self.replace_feature(self.features)

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """Returns the rows that a mask or a list of rows selects, without any neighbour map."""
        features, sites = self.features[valid_indices], self.indices[valid_indices]
        return SparseConvTensor(features, sites, self.spatial_shape, self.batch_size)

    def find_indice_pair(self, key: Hashable) -> NeighborMap | None:
        """Returns the neighbour map that an earlier layer stored under `key`, if any."""
        return self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """Returns (B, C, *spatial_shape), or else (B, *spatial_shape, C), with zeros elsewhere."""
        grids = sparse_to_dense(self.features, self.indices, self.spatial_shape, self.batch_size)
        return grids if channels_first else grids.movedim(1, -1).contiguous()

    def minus(self) -> "SparseConvTensor":
        """Returns the tensor with its features negated."""
        return self.replace_feature(-self.features)

    def __add__(self, other: Any) -> "SparseConvTensor":
        if isinstance(other, SparseConvTensor):
            if other.indices is not self.indices:
                message = "SparseConvTensor: both terms of a sum must have the same sites, in order"
                require_equal(self.indices, other.indices, message)
            other = other.features
        return self.replace_feature(self.features + other)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"
