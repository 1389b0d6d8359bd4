"""mmcv's sparse layers, which are spconv's with weights of shape (*kernel_size, in, out)."""

from torch import Tensor, nn

from sceneops.compat import spconv
from sceneops.compat.spconv import (
    SparseConvTensor,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SparseModule,
    SparseSequential,
)

__all__ = [
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
]


class _OutputsLast(spconv.conv.SparseConvolution):
    _version = 1  # By which mmdetection3d knows to permute these weights for spconv 2.
    _load_from_state_dict = nn.Module._load_from_state_dict

    def _weight_shape(self) -> tuple[int, ...]:
        return *self.kernel_size, self.in_channels, self.out_channels

    def _filters(self) -> Tensor:
        return self.weight.movedim(-1, 0)


class SubMConv2d(_OutputsLast, spconv.SubMConv2d):
    """spconv's layer of this name, with mmcv's weights."""


class SubMConv3d(_OutputsLast, spconv.SubMConv3d):
    """spconv's layer of this name, with mmcv's weights."""


class SparseConv2d(_OutputsLast, spconv.SparseConv2d):
    """spconv's layer of this name, with mmcv's weights."""


class SparseConv3d(_OutputsLast, spconv.SparseConv3d):
    """spconv's layer of this name, with mmcv's weights."""


class SparseInverseConv2d(_OutputsLast, spconv.SparseInverseConv2d):
    """spconv's layer of this name, with mmcv's weights."""


class SparseInverseConv3d(_OutputsLast, spconv.SparseInverseConv3d):
    """spconv's layer of this name, with mmcv's weights."""
