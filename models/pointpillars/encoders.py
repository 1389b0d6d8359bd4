"""Turns clouds into one feature vector for each pillar, and those into a bird's-eye canvas.

An encoder's `forward` runs layer by layer, for training. For inference one operator does it all,
with what the encoder's `folded` returns.

Tracing scripts the functions, so that a traced network reads sizes and devices at run time.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops import (
    gather_voxels,
    group_points,
    reduce_groups,
    scatter_pillars,
    voxelize_dynamic,
    voxelize_padded,
)
from sceneops._layers import is_plain

from .layers import CANVAS_CHANNELS, NORM_OPTIONS

# A point's offset from its pillar's mean, and its offset from the pillar's centre.
_ADDED_COLUMNS = 6


@torch.jit.script_if_tracing
def as_batch(name: str, points: Tensor, columns: int) -> Tensor:
    """Returns (N, columns) or (B, N, columns) points as a batch. `name` starts the error."""
    if not isinstance(points, Tensor):
        raise TypeError(f"{name}: points must be one tensor. Pad a batch's clouds with NaN")
    if points.dim() not in [2, 3] or points.size(-1) != columns:
        raise ValueError(
            f"{name}: expected points of shape (N, {columns}) or (B, N, {columns}), "
            f"with x, y, z first, got {list(points.shape)}"
        )
    return points if points.dim() == 3 else points[None]


def without_bad_points(clouds: Tensor) -> Tensor:
    """Makes a point NaN if any value is not finite, since that would spread to its neighbours."""
    return clouds.masked_fill(~clouds.isfinite().all(dim=-1, keepdim=True), float("nan"))


def occupied_voxels(
    clouds: Tensor,
    voxel_size: list[float],
    point_range: list[float],
    max_points: int,
    max_voxels: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns a batch's (M, P, C) voxels, their (M, 4) b, z, y, x, and their numbers of points."""
    voxels, cells, num_points, _, _ = voxelize_padded(
        clouds, voxel_size, point_range, max_points, max_voxels
    )
    # Drop the padded rows, which are the majority and would count in the batch statistics.
    cloud, row = num_points.nonzero().unbind(1)
    return voxels[cloud, row], _with_cloud(cloud, cells[cloud, row]), num_points[cloud, row]


@torch.jit.script_if_tracing
def paint_canvas(
    features: Tensor, coors: Tensor, clouds: Tensor, rows: int, columns: int
) -> Tensor:
    """Scatters (M, C) pillar features onto a (B, C, rows, columns) canvas. `clouds` gives B."""
    return scatter_pillars(features, coors, clouds.size(0), rows, columns)


@torch.jit.script_if_tracing
def cell_centres(
    cells: Tensor, like: Tensor, voxel_size: list[float], point_range: list[float]
) -> Tensor:
    """Returns the (M, 3) x, y, z centres of z, y, x cells, at least as precise as `like`."""
    places = cells.to(torch.promote_types(like.dtype, torch.float32))
    centres = [
        places[:, 2 - axis] * voxel_size[axis] + (voxel_size[axis] / 2 + point_range[axis])
        for axis in range(3)
    ]
    return torch.stack(centres, dim=1)


@torch.jit.script_if_tracing
def decorate_pillars(voxels: Tensor, num_points: Tensor, centres: Tensor, legacy: bool) -> Tensor:
    """Appends each point's offsets from its pillar's mean and centre to (M, P, C) voxels.

    Unused slots are zero. With `legacy`, the first three columns are the offset from the centre
    too.
    """
    voxels = voxels.to(centres.dtype)
    positions = voxels[:, :, :3]
    from_mean = positions - positions.sum(dim=1, keepdim=True) / num_points[:, None, None]
    from_centre = positions - centres[:, None]
    parts = [from_centre if legacy else positions, voxels[:, :, 3:], from_mean, from_centre]
    is_spare = torch.arange(voxels.size(1), device=voxels.device) >= num_points[:, None]
    return torch.cat(parts, dim=2).masked_fill(is_spare[:, :, None], 0)


def _with_cloud(cloud: Tensor, cells: Tensor) -> Tensor:
    return torch.cat([cloud[:, None].type_as(cells), cells], dim=1)


def _has_one_layer(encoder: Any, cls: type, layer_cls: type) -> bool:
    return (
        is_plain(encoder, cls)
        and is_plain(encoder.pfn_layers, nn.Sequential)
        and len(encoder.pfn_layers) == 1
        and is_plain(encoder.pfn_layers[0], layer_cls)
    )


class PointLinear(nn.Linear):
    """The pillar encoder's linear layer, from a decorated point to 64 features."""

    def __init__(self, point_columns: int) -> None:
        super().__init__(point_columns + _ADDED_COLUMNS, CANVAS_CHANNELS, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        """Maps (..., C + 6) points to (..., 64), after casting them to the weights' dtype."""
        return F.linear(input.type_as(self.weight), self.weight)


class RowNorm(nn.BatchNorm1d):
    """A `BatchNorm1d` that exports in eval mode although the number of rows depends on the data."""

    def __init__(self, channels: int = CANVAS_CHANNELS) -> None:
        super().__init__(channels, *NORM_OPTIONS)

    def forward(self, input: Tensor) -> Tensor:
        """Normalises (M, C) rows. In training mode it also updates the running statistics."""
        mean, variance, batches = self.running_mean, self.running_var, self.num_batches_tracked
        assert mean is not None and variance is not None and batches is not None  # noqa: PT018
        if self.training:
            batches.add_(1)
            momentum = 1 / float(batches) if self.momentum is None else self.momentum
            return F.batch_norm(
                input, mean, variance, self.weight, self.bias, True, momentum, self.eps
            )
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias - mean * scale, input, scale).type_as(input)

    def fold(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the weight and bias of a linear layer with `weight` and this norm, in eval mode.

        The new weight is float32 at least, and the bias has the dtype of the old one.
        """
        mean, variance = self.running_mean, self.running_var
        assert mean is not None and variance is not None  # noqa: PT018
        wide = torch.promote_types(variance.dtype, torch.float32)
        scale = self.weight * (variance.to(wide) + self.eps).rsqrt()
        return weight * scale[:, None], (self.bias - mean * scale).type_as(weight)


class PillarLayer(nn.Module):
    """The pillar feature net: linear, batch norm and ReLU, then the maximum over each pillar."""

    def __init__(self, point_columns: int) -> None:
        super().__init__()
        self.linear = PointLinear(point_columns)
        self.norm = RowNorm()

    def forward(self, pillars: Tensor) -> Tensor:
        """Maps (M, P, C + 6) decorated points to (M, 64) pillar features."""
        # Padded slots take part in the batch statistics and the maximum, as trained weights expect.
        slots = self.linear(pillars)
        return self.norm(slots.flatten(0, 1)).view_as(slots).amax(dim=1).relu()


class HardEncoder(nn.Module):
    """The pillar encoder with hard voxelization, which limits the pillars and their points.

    The arguments are those of `PointPillars`.
    """

    # TorchScript evaluates the property once, and skips the branches that it rules out.
    __constants__ = __jit_unused_properties__ = ("can_fold",)

    def __init__(
        self,
        voxel_size: list[float],
        point_range: list[float],
        max_points: int,
        max_pillars: tuple[int, int],
        legacy: bool,
        point_columns: int,
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_range = voxel_size, point_range
        self.max_points, self.max_pillars, self.legacy = max_points, max_pillars, legacy
        self.pfn_layers: Any = nn.Sequential(PillarLayer(point_columns))

    def forward(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        """Encodes (B, N, C) clouds as (M, 64) pillar features and (M, 4) b, z, y, x coordinates."""
        max_pillars = self.max_pillars[0] if self.training else self.max_pillars[1]
        voxels, coors, num_points = occupied_voxels(
            clouds, self.voxel_size, self.point_range, self.max_points, max_pillars
        )
        centres = cell_centres(coors[:, 1:], voxels, self.voxel_size, self.point_range)
        pillars = decorate_pillars(voxels, num_points, centres, self.legacy)
        return self.pfn_layers(pillars), coors

    @property
    def can_fold(self) -> bool:
        """Whether `folded` still describes the encoder, whose layers a user may have changed."""
        return (
            _has_one_layer(self, HardEncoder, PillarLayer)
            and is_plain(self.pfn_layers[0].linear, PointLinear)
            and is_plain(self.pfn_layers[0].norm, RowNorm)
        )

    def is_evaluating(self) -> bool:
        """Returns whether both the encoder and its batch norm are in eval mode."""
        return not (self.training or self.pfn_layers[0].norm.training)

    def folded(self) -> tuple[Tensor, Tensor, int, int, bool]:
        """Returns the weight, bias, `max_points`, `max_pillars` and `legacy` of eval mode."""
        layer = self.pfn_layers[0]
        weight, bias = layer.norm.fold(layer.linear.weight)
        return weight, bias, self.max_points, self.max_pillars[1], self.legacy


class DynamicEncoder(nn.Module):
    """The pillar encoder with dynamic voxelization, which keeps every point that is in range.

    The arguments are those of `PointPillars`.
    """

    __constants__ = __jit_unused_properties__ = ("can_fold",)

    def __init__(
        self, voxel_size: list[float], point_range: list[float], point_columns: int
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_range = voxel_size, point_range
        layer = nn.Sequential(PointLinear(point_columns), RowNorm(), nn.ReLU())
        self.pfn_layers: Any = nn.Sequential(layer)

    def forward(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        """Encodes (B, N, C) clouds as (M, 64) pillar features and (M, 4) b, z, y, x coordinates."""
        cells = voxelize_dynamic(clouds.flatten(0, 1), self.voxel_size, self.point_range)
        cells = cells.view_as(clouds[:, :, :3])
        cloud, row = (cells[:, :, 0] >= 0).nonzero().unbind(1)
        points, cells = clouds[cloud, row], cells[cloud, row]
        grouping = group_points(_with_cloud(cloud, cells))

        centres = cell_centres(cells, points, self.voxel_size, self.point_range)
        points = points.type_as(centres)
        positions = points[:, :3]
        means = gather_voxels(reduce_groups(positions, grouping, "mean"), grouping)
        decorated = torch.cat([points, positions - means, positions - centres], dim=1)
        features = self.pfn_layers(decorated)
        return reduce_groups(features, grouping, "max"), grouping.voxel_coors

    @property
    def can_fold(self) -> bool:
        """As `HardEncoder.can_fold`."""
        classes = PointLinear, RowNorm, nn.ReLU
        return (
            _has_one_layer(self, DynamicEncoder, nn.Sequential)
            and len(self.pfn_layers[0]) == len(classes)
            and all(is_plain(self.pfn_layers[0][i], cls) for i, cls in enumerate(classes))
        )

    def is_evaluating(self) -> bool:
        """As `HardEncoder.is_evaluating`."""
        return not (self.training or self.pfn_layers[0][1].training)

    def folded(self) -> tuple[Tensor, Tensor, int, int, bool]:
        """As `HardEncoder.folded`, with -1 for no limit."""
        layers = self.pfn_layers[0]
        weight, bias = layers[1].fold(layers[0].weight)
        return weight, bias, -1, -1, False
