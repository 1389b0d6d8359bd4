"""Max pooling."""

from collections.abc import Hashable

from sceneops._sparse import sparse_max_pool

from ._window import Sizes, WindowLayer
from .core import ConvAlgo, SparseConvTensor


class SparseMaxPool(WindowLayer):
    """The base class of the pooling layers, which set `ndim`.

    Args:
        kernel_size: An int, or one for each axis, as are `stride`, `padding` and `dilation`.
        stride: By default `kernel_size`.
        indice_key: A name for the neighbour map, by which an inverse convolution finds it.
        algo: It has no effect, nor has `record_voxel_count`.
    """

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(self.ndim, kernel_size, stride, padding, dilation, indice_key, name)
        self.algo = algo

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Returns each channel's maximum over the input sites in each window that holds any."""
        self._check_input(input)
        route, output = self._strided_map(input)
        return output.replace_feature(sparse_max_pool(input.features, route.neighbors))


class SparseMaxPool2d(SparseMaxPool):
    """`SparseMaxPool3d` on a 2-D grid."""

    ndim = 2


class SparseMaxPool3d(SparseMaxPool):
    """Max pooling that ignores empty cells. Its output sites are those of `SparseConv3d`."""

    ndim = 3
