"""Turns clouds into voxel features, and those into a bird's-eye map with sparse convolutions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sceneops import Voxelization
from sceneops.compat import spconv

from ..pointpillars.encoders import RowNorm, as_batch, occupied_voxels, without_bad_points
from ..pointpillars.options import check_point_columns

STRIDE = 8  # A cell of the bird's-eye map is this many voxels wide.
# The dense layers that follow it in both detectors.
STAGES = ((128, 6, 1), (256, 6, 2))
NECK_CHANNELS = 256

_GRID_MULTIPLE = 2 * STRIDE
_FEWEST_LAYERS = 24  # Fewer leave nothing after the four strides along z.
_OUTPUTS = 128
_PADDINGS = ((1, 1, 1), (1, 1, 1), (0, 1, 1))  # Of the three strided layers between the levels.
# The permutations that give (out, z, y, x, in) from the weights of spconv 2.2 and later, of mmcv
# and spconv 1, and of spconv 2.1's native algorithm.
_LAYOUTS = ((0, 1, 2, 3, 4), (4, 0, 1, 2, 3), (3, 0, 1, 2, 4))


class MeanEncoder(nn.Module):
    """Gives each voxel the mean of its points.

    `name` starts each error message. The other arguments are those of `SECOND`.
    """

    def __init__(
        self,
        name: str,
        voxel_size: Sequence[float],
        point_range: Sequence[float],
        max_points: int,
        max_voxels: int | Sequence[int],
        point_columns: int,
    ) -> None:
        super().__init__()
        check_point_columns(name, point_columns)
        if min(max_points, int(torch.as_tensor(max_voxels, device="cpu").min())) < 1:
            raise ValueError(
                f"{name}: expected max_points and max_voxels to be positive, "
                f"got {max_points} and {max_voxels}"
            )
        grid = Voxelization(voxel_size, point_range, max_points, max_voxels)
        self.grid_size: list[int] = grid.grid_size.tolist()
        columns, rows, layers = self.grid_size
        if layers < _FEWEST_LAYERS or rows % _GRID_MULTIPLE or columns % _GRID_MULTIPLE:
            raise ValueError(
                f"{name}: expected point_range to span a multiple of {_GRID_MULTIPLE} voxels along "
                f"x and y and at least {_FEWEST_LAYERS} along z, got {self.grid_size}"
            )
        self.name, self.point_columns = name, int(point_columns)
        self.voxel_size, self.point_range = grid.voxel_size, grid.point_cloud_range
        self.max_points, self.max_voxels = grid.max_num_points, grid.max_voxels

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, int]:
        """Returns the (M, C) features and (M, 4) b, z, y, x sites of one or B clouds, and B."""
        clouds = without_bad_points(as_batch(self.name, points, self.point_columns))
        max_voxels = self.max_voxels[0] if self.training else self.max_voxels[1]
        voxels, sites, num_points = occupied_voxels(
            clouds, self.voxel_size, self.point_range, self.max_points, max_voxels
        )
        return voxels.sum(dim=1) / num_points[:, None], sites, clouds.size(0)


def _activated(layer: Any) -> spconv.SparseSequential:
    return spconv.SparseSequential(layer, RowNorm(layer.out_channels), nn.ReLU(inplace=True))


def _submanifold(inputs: int, outputs: int, level: int) -> spconv.SubMConv3d:
    return spconv.SubMConv3d(inputs, outputs, 3, bias=False, indice_key=f"subm{level + 1}")


class ResidualBlock(spconv.SparseModule):
    """Two submanifold convolutions, with the input added before the second ReLU."""

    def __init__(self, channels: int, level: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _submanifold(channels, channels, level), RowNorm(channels)
        self.conv2, self.bn2 = _submanifold(channels, channels, level), RowNorm(channels)

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        """Returns a tensor with the sites and the channels of `x`."""
        y = self.conv1(x)
        y = self.conv2(y.replace_feature(self.bn1(y.features).relu_()))
        return y.replace_feature((self.bn2(y.features) + x.features).relu_())


class SparseEncoder(nn.Module):
    """The sparse backbone: four levels of submanifold layers, with strided ones between them.

    It loads weights in the layout of any release of spconv or mmcv.

    Args:
        inputs: The channels of a voxel's features.
        grid_size: The number of voxels along x, y and z.
        is_residual: Whether it is CenterPoint's, which has residual blocks, or else SECOND's.

    Attributes:
        out_channels: Those of the result.
    """

    def __init__(self, inputs: int, grid_size: Sequence[int], is_residual: bool) -> None:
        super().__init__()
        columns, rows, layers = grid_size
        self.sparse_shape = [layers + 1, rows, columns]
        widths = (16, 32, 64, 128 if is_residual else 64)
        self.conv_input = _activated(_submanifold(inputs, widths[0], 0))

        groups: list[list[nn.Module]] = [
            [ResidualBlock(width, level) for _ in range(2)]
            if is_residual
            else [_activated(_submanifold(width, width, level)) for _ in range(2 if level else 1)]
            for level, width in enumerate(widths)
        ]
        for level, padding in enumerate(_PADDINGS):
            layer = spconv.SparseConv3d(widths[level], widths[level + 1], 3, 2, padding, bias=False)
            # mmdetection3d's keys count it to the level before or to the level after.
            if is_residual:
                groups[level].append(_activated(layer))
            else:
                groups[level + 1].insert(0, _activated(layer))
        self.encoder_layers = spconv.SparseSequential()
        for number, group in enumerate(groups, 1):
            self.encoder_layers.add_module(
                f"encoder_layer{number}", spconv.SparseSequential(*group)
            )

        last = spconv.SparseConv3d(widths[-1], _OUTPUTS, (3, 1, 1), (2, 1, 1), bias=False)
        self.conv_out = _activated(last)
        self.out_channels = _OUTPUTS * ((layers - _FEWEST_LAYERS) // 16 + 1)

    def forward(self, features: Tensor, sites: Tensor, batch_size: int) -> Tensor:
        """Maps voxels to (B, out_channels, rows / 8, columns / 8), with z among the channels."""
        features = features.to(next(self.parameters()).dtype)
        x = spconv.SparseConvTensor(features, sites, self.sparse_shape, batch_size)
        return self.conv_out(self.encoder_layers(self.conv_input(x))).dense().flatten(1, 2)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        def convert(x: Tensor) -> Tensor:
            try:
                return fn(x)
            except RuntimeError:
                if x.dim() != 5:
                    raise
            # `to(memory_format=torch.channels_last)` raises for 5-D tensors, but passes over 6-D.
            return fn(x.detach()[None])[0]

        return super()._apply(convert, recurse)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        # Two layouts look alike in a layer with as many inputs as outputs, so all layers decide.
        shapes = {
            prefix + name: weight.shape
            for name, weight in self.named_parameters()
            if weight.dim() == 5 and prefix + name in state_dict
        }
        for order in _LAYOUTS if all(state_dict[key].dim() == 5 for key in shapes) else ():
            weights = {key: state_dict[key].permute(order) for key in shapes}
            if all(weights[key].shape == shape for key, shape in shapes.items()):
                state_dict.update({key: weight.contiguous() for key, weight in weights.items()})
                break
        super()._load_from_state_dict(state_dict, prefix, *others)
