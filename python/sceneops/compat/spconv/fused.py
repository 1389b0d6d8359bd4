"""A whole backbone as one operator, for inference."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from sceneops._numbers import fixed, takes_numbers

from ._layer_graph import Layer, layers_of, table_of
from ._recording import dtype_of, record


@takes_numbers
def _backbone(
    features: Tensor,
    sites: Tensor,
    mask: Tensor | None,
    spatial_shape: list[int],
    batch_size: int,
    weights: list[Tensor],
    biases: list[Tensor],
    layers: list[int],
    capacity: int | None,
) -> Tensor:
    dense: Tensor = torch.ops.sceneops._sparse_backbone(
        features, sites, mask, spatial_shape, batch_size, weights, biases, layers, capacity
    )
    return dense


class FoldedLayer(nn.Module):
    """Holds the (Cout, *kernel_size, Cin) `weight` and the (Cout,) `bias` of one layer."""

    weight: Tensor
    bias: Tensor

    def __init__(self, layer: Layer, dtype: torch.dtype) -> None:
        super().__init__()
        for name, exact in (("weight", layer.weight), ("bias", layer.bias)):
            rounded = exact.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)
            if not exact.is_meta and (rounded.isinf() & exact.isfinite()).any():
                raise ValueError(
                    f"FusedBackbone: a folded {name} of {float(exact.abs().max()):.3g} does not "
                    f"fit {dtype}. Choose a dtype with more range, such as torch.bfloat16"
                )
            self.register_buffer(name, rounded)


class FusedBackbone(nn.Module):
    """A network of sparse convolutions as one operator, whose result has a fixed shape.

    Batch norm is folded into the weights, and residuals and ReLU into the convolutions. It holds a
    copy of the weights as they are now, and has no gradient. It can be scripted, exported, and
    captured in a CUDA graph.

    Args:
        module: An eval-mode module from a `SparseConvTensor` to a `SparseConvTensor`. One that
            cannot be fused raises `ValueError`, which names the operation and the submodule.
        in_channels: The number of input features.
        spatial_shape: The input grid's 2 or 3 sizes.
        dtype: That of the folded weights and of the result. By default it is the module's.
        capacity: The number of sites that each level has room for at first. By default it is four
            times the number of input rows.
    """

    capacity: int | None

    def __init__(
        self,
        module: nn.Module,
        in_channels: int,
        spatial_shape: Iterable[int],
        *,
        dtype: torch.dtype | None = None,
        capacity: int | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = int(in_channels)
        self.spatial_shape = [int(size) for size in fixed("spatial_shape", spatial_shape)]
        self.capacity = None if capacity is None else int(capacity)
        dtype = dtype_of(module) if dtype is None else dtype
        self._check(module, dtype)

        layers = layers_of(record(module, self.in_channels, self.spatial_shape))
        self.layers: Any = nn.ModuleList([FoldedLayer(layer, dtype) for layer in layers])
        self.table = table_of(layers)
        self.eval()

    def _check(self, module: nn.Module, dtype: torch.dtype) -> None:
        if len(self.spatial_shape) not in (2, 3) or min(self.spatial_shape) < 1:
            raise ValueError(
                "FusedBackbone: spatial_shape must be 2 or 3 positive sizes, "
                f"but got {self.spatial_shape}"
            )
        if self.capacity is not None and self.capacity < 1:
            raise ValueError(f"FusedBackbone: capacity must be positive, but got {self.capacity}")
        if not dtype.is_floating_point:
            raise TypeError(f"FusedBackbone: dtype must be floating-point, but got {dtype}")
        for name, part in module.named_modules():
            if part.training:
                subject = repr(name) if name else "the module"
                raise ValueError(f"FusedBackbone: {subject} is in training mode. Call eval() first")

    def forward(
        self, features: Tensor, indices: Tensor, batch_size: int, mask: Tensor | None = None
    ) -> Tensor:
        """Returns the module's result as a dense, channels-last map seen from above.

        Args:
            features: (N, in_channels) features of any floating-point dtype.
            indices: (N, 1 + D) int32 sites, as in `SparseConvTensor`.
            batch_size: The number of grids.
            mask: (N,) bool, true for the rows that count. The others may hold anything.

        Returns:
            (B, C * Z, Y, X), which is `dense().flatten(1, 2)`. In 2-D it is (B, C, Y, X).
        """
        if not torch.jit.is_tracing() and features.size(-1) != self.in_channels:
            raise ValueError(
                f"FusedBackbone: features must have shape (N, {self.in_channels}), "
                f"but got {list(features.shape)}"
            )
        weights: list[Tensor] = []
        biases: list[Tensor] = []
        for layer in self.layers:
            weights.append(layer.weight)
            biases.append(layer.bias)
        shape, table = self.spatial_shape, self.table
        return _backbone(
            features.detach(),
            indices,
            mask,
            shape,
            batch_size,
            weights,
            biases,
            table,
            self.capacity,
        )

    def extra_repr(self) -> str:
        """Describes the input, for `print`."""
        return f"{self.in_channels}, spatial_shape={self.spatial_shape}, capacity={self.capacity}"
