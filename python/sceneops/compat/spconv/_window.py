"""What convolution and pooling share: a window, and the neighbour map that it builds or finds."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from sceneops._numbers import fixed
from sceneops._sparse import strided_neighbors, submanifold_neighbors
from sceneops.compat._arguments import are_equal

from ._maps import NeighborMap, Route, Snapshot, counting_writes
from .core import SparseConvTensor
from .modules import SparseModule

Sizes = int | Sequence[int]


class WindowLayer(SparseModule):
    """A layer that combines the input sites in a window around each output site.

    Each of the `_..._map` methods returns a route, and a tensor with the output's sites
    and stored maps, whose features are still the input's.
    """

    def __init__(
        self,
        ndim: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        indice_key: Hashable,
        name: str | None,
    ) -> None:
        super().__init__(name)
        if ndim not in (2, 3):
            raise ValueError(self._message(f"ndim must be 2 or 3, but got {ndim}"))
        self.ndim = ndim
        self.kernel_size = self._per_axis("kernel_size", kernel_size, least=1)
        self.stride = self._per_axis("stride", stride, least=1)
        self.padding = self._per_axis("padding", padding, least=0)
        self.dilation = self._per_axis("dilation", dilation, least=1)
        self.indice_key = indice_key

    def extra_repr(self) -> str:
        """Describes the window, for `print`."""
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _message(self, text: str) -> str:
        return f"{type(self).__name__}: {text}"

    def _key_message(self, text: str) -> str:
        return self._message(f"indice_key {self.indice_key!r} {text}")

    def _per_axis(self, name: str, value: Sizes, least: int) -> list[int]:
        given = fixed(name, value)
        sizes = list(given) if isinstance(given, Sequence) else [given] * self.ndim
        if len(sizes) != self.ndim or any(size != int(size) or size < least for size in sizes):
            expected = f"an int or {self.ndim} ints of at least {least}"
            raise ValueError(self._message(f"{name} must be {expected}, but got {given}"))
        return [int(size) for size in sizes]

    def _check_input(self, x: SparseConvTensor, channels: int | None = None) -> None:
        if not isinstance(x, SparseConvTensor):
            raise TypeError(
                self._message(
                    f"expected a SparseConvTensor, but got {type(x).__name__}. A SparseSequential "
                    "passes one only to modules that derive from SparseModule"
                )
            )
        if len(x.spatial_shape) != self.ndim:
            raise ValueError(
                self._message(f"expected {self.ndim} axes, but got the shape {x.spatial_shape}")
            )
        if torch.jit.is_tracing():  # Sizes are tensors there.
            return
        rows, width = x.features.shape
        if not are_equal(rows, x.indices.size(0)):
            raise ValueError(self._message(f"got {rows} features for {x.indices.size(0)} sites"))
        if channels is not None and width != channels:
            raise ValueError(self._message(f"expected {channels} channels, but got {width}"))

    def _submanifold_map(self, x: SparseConvTensor) -> tuple[Route, SparseConvTensor]:
        stored = x.find_indice_pair(self.indice_key)
        if stored is None:
            neighbors = submanifold_neighbors(
                x.indices, x.spatial_shape, x.batch_size, self.kernel_size, self.dilation
            )
            route = Route(neighbors, x.indices.size(0), is_subm=True)
            return route, self._store(x, route, x.indices, x.spatial_shape)
        if not stored.is_subm:
            raise ValueError(self._key_message("is a strided layer's, and serves only its inverse"))
        self._require_same("dilation", stored.dilation, self.dilation)
        self._require_fit(stored, x)
        return stored.route, _moved(x, x.indices, x.spatial_shape)

    def _strided_map(self, x: SparseConvTensor) -> tuple[Route, SparseConvTensor]:
        if x.find_indice_pair(self.indice_key) is not None:
            raise ValueError(self._key_message("is taken, and a strided layer needs its own"))
        window = self.kernel_size, self.stride, self.padding, self.dilation
        with counting_writes():
            sites, neighbors = strided_neighbors(x.indices, x.spatial_shape, x.batch_size, *window)
        route = Route(neighbors, x.indices.size(0), is_subm=False)
        return route, self._store(x, route, sites, strided_shape(x.spatial_shape, *window))

    def _inverse_map(self, x: SparseConvTensor) -> tuple[Route, SparseConvTensor]:
        stored = x.find_indice_pair(self.indice_key)
        if stored is None or stored.is_subm:
            raise ValueError(self._key_message("must be that of an earlier strided layer"))
        self._require_fit(stored, x)
        sites = stored.indices
        stored.inputs.require(sites, self._key_message("leads to sites that have been overwritten"))
        return stored.route.reversed(), _moved(x, sites, stored.spatial_shape)

    def _require_fit(self, stored: NeighborMap, x: SparseConvTensor) -> None:
        self._require_same("kernel_size", stored.ksize, self.kernel_size)
        self._require_same("spatial_shape", stored.out_spatial_shape, list(x.spatial_shape))
        stored.outputs.require(x.indices, self._key_message("names a map of other sites"))

    def _require_same(self, name: str, stored: list[int], given: list[int]) -> None:
        if stored != given:
            raise ValueError(self._key_message(f"names a map for {name} {stored}, not {given}"))

    def _store(
        self, x: SparseConvTensor, route: Route, sites: Tensor, shape: list[int]
    ) -> SparseConvTensor:
        output = _moved(x, sites, shape)
        if self.indice_key is not None:
            inputs = Snapshot(x.indices)
            output.indice_dict[self.indice_key] = NeighborMap(
                route,
                inputs,
                inputs if route.is_subm else Snapshot(sites),
                list(x.spatial_shape),
                list(shape),
                self.kernel_size,
                self.stride,
                self.padding,
                self.dilation,
            )
        return output

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # spconv's `record_voxel_count` saves this for TensorRT. The dict is torch's own copy.
        state_dict.pop(f"{prefix}max_num_voxels_during_training", None)
        super()._load_from_state_dict(state_dict, prefix, *args)


def strided_shape(spatial_shape: Sequence[int], *window: Sequence[int]) -> list[int]:
    """The grid after a layer, whose `window` is its kernel size, stride, padding and dilation."""
    return [
        (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        for size, kernel, stride, padding, dilation in zip(spatial_shape, *window, strict=True)
    ]


def _moved(x: SparseConvTensor, sites: Tensor, shape: list[int]) -> SparseConvTensor:
    """`x` on other sites, with its own dict of maps, so that `x` can enter another branch too."""
    output = x.shadow_copy()
    output.indices, output.spatial_shape = sites, list(shape)
    output.indice_dict = dict(x.indice_dict)
    return output
