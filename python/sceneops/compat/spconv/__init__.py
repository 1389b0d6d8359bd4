"""A replacement for `spconv.pytorch` 2.3, whose networks can also be traced and exported.

The submodules have spconv's names, since callers write `spconv.conv.SparseConvolution`.
"""

from . import _batch_norm as _batch_norm
from . import conv, core, modules, pool, utils
from .conv import (
    SparseConv2d,
    SparseConv3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
)
from .core import ConvAlgo, SparseConvTensor
from .fused import FusedBackbone
from .modules import (
    Identity,
    SparseBatchNorm,
    SparseIdentity,
    SparseModule,
    SparseReLU,
    SparseSequential,
    ToDense,
)
from .pool import SparseMaxPool2d, SparseMaxPool3d
from .utils import PointToVoxel

__all__ = [
    "ConvAlgo",
    "FusedBackbone",
    "Identity",
    "PointToVoxel",
    "SparseBatchNorm",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseIdentity",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "ToDense",
    "conv",
    "core",
    "modules",
    "pool",
    "utils",
]
