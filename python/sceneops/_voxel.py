"""Points into voxels, features over groups of points, and pillars onto a bird's-eye canvas."""

from typing import NamedTuple

import torch
from torch import Tensor

import sceneops._library  # noqa: F401 - The fake kernels below need their operators defined.
from sceneops._numbers import takes_numbers


@takes_numbers
def voxelize_dynamic(points: Tensor, voxel_size: list[float], point_range: list[float]) -> Tensor:
    """Finds each point's cell, as mmcv does on the CPU, but wholly in float64 for such points.

    Args:
        points: (N, 3 or more) rows that start with x, y, z.
        voxel_size: A cell's size along x, y and z.
        point_range: The low x, y, z and then the high x, y, z.

    Returns:
        (N, 3) int32 rows of z, y, x. All three are -1 for a point that is out of range or NaN.
    """
    coors: Tensor = torch.ops.sceneops.voxelize_dynamic(points, voxel_size, point_range)
    return coors


@takes_numbers
def voxelize(
    points: Tensor,
    voxel_size: list[float],
    point_range: list[float],
    max_points: int,
    max_voxels: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Keeps the first `max_voxels` cells that the points reach, and the first `max_points` in each.

    The result is mmcv's deterministic one. On CUDA the call waits for the device, because the size
    of its result depends on the data. The first three arguments are those of `voxelize_dynamic`.

    Returns:
        voxels (M, max_points, C), with zeros in spare slots, through which gradients flow;
        coors (M, 3) int32, as z, y, x; num_points (M,) int32; and point_to_voxel (N,) int64, which
        is -1 for a point that is out of range or whose voxel was not kept.
    """
    voxels: tuple[Tensor, Tensor, Tensor, Tensor] = torch.ops.sceneops.voxelize(
        points, voxel_size, point_range, max_points, max_voxels
    )
    return voxels


@takes_numbers
def voxelize_padded(
    points: Tensor,
    voxel_size: list[float],
    point_range: list[float],
    max_points: int,
    max_voxels: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`voxelize` on each cloud of (B, N, C) points, with results of a fixed shape.

    Pad shorter clouds with NaN. It never waits for the device, so a CUDA graph can capture it.

    Returns:
        voxels (B, max_voxels, max_points, C), coors (B, max_voxels, 3), num_points (B, max_voxels),
        point_to_voxel (B, N) and count (B,) int32. A cloud's rows past its count hold zeros, and
        -1 in coors.
    """
    voxels: tuple[Tensor, Tensor, Tensor, Tensor, Tensor] = torch.ops.sceneops.voxelize_padded(
        points, voxel_size, point_range, max_points, max_voxels
    )
    return voxels


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce: str = "max"
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Reduces the features of the points that have equal coordinates, with the same bits each time.

    On CUDA the call waits for the device, because the size of its result depends on the data.

    Args:
        feats: (N, C) features.
        coors: (N, D) int32 or int64 coordinates. A row with a negative entry is left out.
        reduce: "sum", "mean" or "max", which skips NaN.

    Returns:
        voxel_feats (M, C); voxel_coors (M, D), in lexicographic order; num_points (M,) int32; and
        point_to_voxel (N,) int64, which is -1 for a point that was left out.
    """
    voxels: tuple[Tensor, Tensor, Tensor, Tensor] = torch.ops.sceneops.dynamic_scatter(
        feats, coors, reduce
    )
    return voxels


class Grouping(NamedTuple):
    """Which points share a voxel. The first three fields are as `dynamic_scatter` returns them.

    `order` (N,) lists the points by voxel and then by index, followed by -1. Voxel m has those from
    `offsets[m]` up to `offsets[m + 1]`.
    """

    voxel_coors: Tensor
    num_points: Tensor
    point_to_voxel: Tensor
    order: Tensor
    offsets: Tensor


def group_points(coors: Tensor) -> Grouping:
    """The first half of `dynamic_scatter`, to be done once for several reductions and gathers."""
    voxel_coors, num_points, point_to_voxel, order, offsets = torch.ops.sceneops.group_points(coors)
    return Grouping(voxel_coors, num_points, point_to_voxel, order, offsets)


def reduce_groups(feats: Tensor, grouping: Grouping, reduce: str = "max") -> Tensor:
    """The second half of `dynamic_scatter`, from (N, C) to (M, C). It never waits."""
    voxel_feats: Tensor = torch.ops.sceneops.reduce_groups(feats, list(grouping), reduce)
    return voxel_feats


def gather_voxels(voxel_feats: Tensor, grouping: Grouping) -> Tensor:
    """Gives each point its voxel's row, from (M, C) to (N, C), or zeros if it was left out."""
    feats: Tensor = torch.ops.sceneops.gather_voxels(voxel_feats, list(grouping))
    return feats


@takes_numbers
def scatter_pillars(
    features: Tensor,
    coors: Tensor,
    batch_size: int,
    height: int,
    width: int,
    channels_last: bool = False,
) -> Tensor:
    """Puts each pillar's features at its y and x on a (batch_size, C, height, width) zero canvas.

    A pillar that is off the canvas, or whose z is negative, is skipped. Of several in one place the
    last is kept. It never waits for the device, so a CUDA graph can capture it.

    Args:
        features: (M, C), or (batch_size, V, C).
        coors: int32 or int64 (M, 4) rows of b, z, y, x, or (batch_size, V, 3) rows of z, y, x.
        batch_size: The number of clouds.
        height: The cells along y.
        width: The cells along x.
        channels_last: Whether the canvas is to have that memory format.
    """
    canvas: Tensor = torch.ops.sceneops.scatter_pillars(
        features, coors, batch_size, height, width, channels_last
    )
    return canvas


# These kernels are in Python because a C++ Meta kernel cannot make a size that depends on the data.
@torch.library.register_fake("sceneops::voxelize")
def _fake_voxelize(
    points: Tensor,
    voxel_size: list[float],
    point_range: list[float],
    max_points: int,
    max_voxels: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    torch.ops.sceneops._check_voxelize(points, voxel_size, point_range, max_points, max_voxels)
    count = torch.library.get_ctx().new_dynamic_size()
    return (
        points.new_empty((count, max_points, points.size(1))),
        points.new_empty((count, 3), dtype=torch.int32),
        points.new_empty((count,), dtype=torch.int32),
        points.new_empty((points.size(0),), dtype=torch.int64),
    )


@torch.library.register_fake("sceneops::group_points")
def _fake_group_points(coors: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    torch.ops.sceneops._check_group_points(coors)
    count = torch.library.get_ctx().new_dynamic_size()
    return (
        coors.new_empty((count, coors.size(1))),
        coors.new_empty((count,), dtype=torch.int32),
        coors.new_empty((coors.size(0),), dtype=torch.int64),
        coors.new_empty((coors.size(0),), dtype=torch.int64),
        coors.new_empty((count + 1,), dtype=torch.int64),
    )
