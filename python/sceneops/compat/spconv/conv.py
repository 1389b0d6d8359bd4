"""Submanifold, strided and inverse convolutions."""

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

from sceneops._sparse import sparse_conv

from ._maps import Route, is_eager
from ._window import Sizes, WindowLayer
from .core import ConvAlgo, SparseConvTensor


class SparseConvolution(WindowLayer):
    """The base class of the convolutions.

    `algo`, `fp32_accum`, `record_voxel_count` and `large_kernel_fast_algo` have no effect.

    Args:
        ndim: The number of axes, 2 or 3.
        in_channels: The number of input features.
        out_channels: The number of output features.
        kernel_size: An int, or one for each axis, as are `stride`, `padding` and `dilation`.
        groups: Must be 1.
        bias: Whether to add a learnt bias at the output sites.
        subm: Whether the output sites are the input's. `stride` and `padding` are then ignored.
        output_padding: Ignored, as it is by spconv unless `transposed`.
        transposed: Must be False.
        inverse: Whether to go back to the input sites of the layer with the same `indice_key`.
        indice_key: A name for the neighbour map, by which later layers find it.

    Attributes:
        weight: (out_channels, *kernel_size, in_channels).
        conv1x1: Whether the layer has one tap and no stride. As in spconv, it then needs no map,
            and reads the elements of `weight` as an (in_channels, out_channels) matrix.
    """

    _version = 2  # mmdetection3d permutes the weights of a checkpoint with any other version.

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Sizes = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(ndim, kernel_size, stride, padding, dilation, indice_key, name)
        self.in_channels, self.out_channels = int(in_channels), int(out_channels)
        self.groups, self.output_padding = groups, [0] * ndim
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.algo, self.fp32_accum = algo, fp32_accum
        self.conv1x1 = max(self.kernel_size) == 1 and (subm or max(self.stride) == 1)
        if groups != 1:
            raise ValueError(self._message(f"groups must be 1, but got {groups}"))
        if transposed:
            raise ValueError(self._message("transposed convolution is not supported"))
        if subm and any(size % 2 == 0 for size in self.kernel_size):
            raise ValueError(self._message(f"kernel_size must be odd, but got {self.kernel_size}"))
        if self.conv1x1 and not subm and any(self.padding):
            raise ValueError(self._message("padding must be 0 if kernel_size and stride are 1"))

        self.weight = nn.Parameter(torch.empty(self._weight_shape(), device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(self.weight.new_empty(self.out_channels)) if bias else None
        )
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        return self.out_channels, *self.kernel_size, self.in_channels

    def _filters(self) -> Tensor:
        """The weight as (out_channels, *kernel_size, in_channels)."""
        return self.weight

    def reset_parameters(self) -> None:
        """Draws the parameters uniformly within 1 / sqrt(fan-in), as `nn.Conv3d` does."""
        bound = 1 / math.sqrt(max(self.in_channels, 1) * math.prod(self.kernel_size))
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        """Describes the layer, for `print`."""
        window = super().extra_repr()
        return f"{self.in_channels}, {self.out_channels}, {window}, bias={self.bias is not None}"

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """Convolves `input`, and adds `add_input`, which must be on the output's sites."""
        self._check_input(input, self.in_channels)
        features = input.features
        if self.conv1x1:
            weight = self.weight.reshape(self.in_channels, self.out_channels).t()
        else:
            weight = self._filters()
        # An inverse with one tap still needs a map if the layer that it undoes had a stride.
        if self.conv1x1 and not (self.inverse and self.indice_key in input.indice_dict):
            output = input.replace_feature(nn.functional.linear(features, weight, self.bias))
        else:
            route, output = self._map(input)
            if self.conv1x1:
                weight = weight.reshape(self.out_channels, *self.kernel_size, self.in_channels)
            # Built here, the inverse is shared by key, and the backward pass never waits for one.
            has_gradient = torch.is_grad_enabled() and features.requires_grad and is_eager()
            inverse = route.inverse() if has_gradient else None
            output.features = sparse_conv(
                features, weight, route.neighbors, self.bias, inverse=inverse
            )
        return output if add_input is None else output + add_input

    def _map(self, x: SparseConvTensor) -> tuple[Route, SparseConvTensor]:
        if self.inverse:
            return self._inverse_map(x)
        return self._submanifold_map(x) if self.subm else self._strided_map(x)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        errors: list[str] = args[-1]
        known = len(errors)
        super()._load_from_state_dict(state_dict, prefix, *args)
        weight = state_dict.get(f"{prefix}weight")
        if len(errors) > known and isinstance(weight, Tensor):
            errors += [f"{prefix}weight {advice}" for advice in self._conversions(weight.shape)]

    def _conversions(self, shape: torch.Size) -> list[str]:
        """Says how to convert a weight from each older layout that has this shape."""
        axes, channels = range(self.ndim), (self.in_channels, self.out_channels)
        layouts = [
            ("spconv 1.x or mmcv, (*kernel, in, out)", channels, (self.ndim + 1, *axes, self.ndim)),
            ("spconv 2.1, (*kernel, out, in)", channels[::-1], (self.ndim, *axes, self.ndim + 1)),
        ]
        return [
            f"has the shape of a weight in the layout of {source}. If it is one, convert it to "
            "(out, *kernel, in) with "
            + (f"reshape{tuple(self.weight.shape)}." if self.conv1x1 else f"permute{order}.")
            for source, last, order in layouts
            if shape == (*self.kernel_size, *last)
        ]


class _Forward(SparseConvolution):
    """The arguments of the strided and submanifold layers, whose classes set `ndim` and `subm`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            self.subm,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            **options,
        )


class _Inverse(SparseConvolution):
    """The arguments of the inverse layers, whose classes set `ndim`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: Hashable,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            **options,
        )


class SubMConv2d(_Forward):
    """`SubMConv3d` on a 2-D grid."""

    ndim, subm = 2, True


class SubMConv3d(_Forward):
    """A centred convolution at the input's sites only, which keep their order.

    `kernel_size` must be odd, and `stride` and `padding` are ignored. Layers with one `indice_key`
    share a neighbour map, so they must have the same sites, `kernel_size` and `dilation`.
    """

    ndim, subm = 3, True


class SparseConv2d(_Forward):
    """`SparseConv3d` on a 2-D grid."""

    ndim, subm = 2, False


class SparseConv3d(_Forward):
    """`nn.Conv3d` at each site whose window holds an input. The sites come in ascending order.

    An `indice_key` keeps the neighbour map for a `SparseInverseConv3d`.
    """

    ndim, subm = 3, False


class SparseInverseConv2d(_Inverse):
    """`SparseInverseConv3d` on a 2-D grid."""

    ndim = 2


class SparseInverseConv3d(_Inverse):
    """`nn.ConvTranspose3d` at the input sites of the strided layer with the same `indice_key`.

    It takes that layer's output sites, and must have its `kernel_size`.
    """

    ndim = 3
