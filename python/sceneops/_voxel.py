"""Voxelization, reductions over each voxel's points, and the scatter of pillars onto a canvas."""

from typing import NamedTuple

import torch
from torch import Tensor

import sceneops._library  # noqa: F401 - The fake kernels below need their operators defined.
from sceneops._numbers import takes_numbers

__all__ = [
    "Grouping",
    "dynamic_scatter",
    "gather_voxels",
    "group_points",
    "reduce_groups",
    "scatter_pillars",
    "voxelize",
    "voxelize_dynamic",
    "voxelize_padded",
]


@takes_numbers
def voxelize_dynamic(points: Tensor, voxel_size: list[float], point_range: list[float]) -> Tensor:
    """Finds the voxel of each point, with no limit on the number of points or voxels.

    The arithmetic is that of mmcv on the CPU, except that float64 points are placed in float64
    throughout. The call never synchronises with the GPU.

    Args:
        points: (N, C) floating-point rows that start with x, y, z.
        voxel_size: A voxel's size along x, y and z, in the units of the points.
        point_range: The grid's bounds, as x_min, y_min, z_min, x_max, y_max, z_max.

    Returns:
        (N, 3) int32 voxel coordinates in the order z, y, x. All three are -1 for a point that is
        out of range or NaN.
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
    """Groups points into a limited number of voxels of limited size (hard voxelization).

    Voxels are numbered in the order of their first points, and each keeps its points in input
    order. This is mmcv's deterministic result. On CUDA the call synchronises, because the number M
    of voxels depends on the data; `voxelize_padded` does not.

    Args:
        points: (N, C) floating-point rows that start with x, y, z.
        voxel_size: A voxel's size along x, y and z, in the units of the points.
        point_range: The grid's bounds, as x_min, y_min, z_min, x_max, y_max, z_max.
        max_points: The most points that a voxel keeps. Later ones are dropped.
        max_voxels: The most voxels to keep. Later ones are dropped.

    Returns:
        `(voxels, coors, num_points, point_to_voxel)`.

        - `voxels` (M, max_points, C) holds each voxel's points, then zeros. It is differentiable.
        - `coors` (M, 3), int32, holds voxel coordinates in the order z, y, x.
        - `num_points` (M,), int32, counts the points kept in each voxel.
        - `point_to_voxel` (N,), int64, holds the row of each point's voxel, even if that was full.
          It is -1 if the point is out of range or its voxel was dropped.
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
    """Runs `voxelize` on each cloud of a batch, with fixed-shape results.

    It never synchronises with the GPU, so a CUDA graph can capture it.

    Args:
        points: (B, N, C) clouds whose rows start with x, y, z. Pad shorter ones with NaN.
        voxel_size: A voxel's size along x, y and z, in the units of the points.
        point_range: The grid's bounds, as x_min, y_min, z_min, x_max, y_max, z_max.
        max_points: The most points that a voxel keeps.
        max_voxels: V, the number of result rows for each cloud.

    Returns:
        `(voxels, coors, num_points, point_to_voxel, count)`. The first four are those of
        `voxelize`, with shapes (B, V, max_points, C), (B, V, 3), (B, V) and (B, N). `count` (B,),
        int32, is each cloud's number of voxels. The rows past it hold -1 in `coors`, and else
        zeros.
    """
    voxels: tuple[Tensor, Tensor, Tensor, Tensor, Tensor] = torch.ops.sceneops.voxelize_padded(
        points, voxel_size, point_range, max_points, max_voxels
    )
    return voxels


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce: str = "max"
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Reduces the features of all points that have the same coordinates to one row.

    The result is differentiable in `feats`, and has the same bits on every run and device. On CUDA
    the call synchronises, because the number M of voxels depends on the data.

    Args:
        feats: (N, C) floating-point features.
        coors: (N, D) int32 or int64 coordinates, such as those of `voxelize_dynamic`. A row with a
            negative entry is left out. For a batch, put the cloud's index in the first column.
        reduce: "sum", "mean" or "max". The maximum skips NaN.

    Returns:
        `(voxel_feats, voxel_coors, num_points, point_to_voxel)`.

        - `voxel_feats` (M, C) holds the reduced features.
        - `voxel_coors` (M, D) holds the distinct rows of `coors`, in lexicographic order.
        - `num_points` (M,), int32, counts each voxel's points.
        - `point_to_voxel` (N,), int64, holds the row of each point's voxel, or -1 if the point was
          left out.
    """
    voxels: tuple[Tensor, Tensor, Tensor, Tensor] = torch.ops.sceneops.dynamic_scatter(
        feats, coors, reduce
    )
    return voxels


class Grouping(NamedTuple):
    """Which of N points share each of M voxels, as `group_points` finds it.

    Attributes:
        voxel_coors: (M, D) distinct coordinates, in lexicographic order.
        num_points: (M,) int32 numbers of points in the voxels.
        point_to_voxel: (N,) int64 row of each point's voxel, or -1 if the point was left out.
        order: (N,) int64 point indices, sorted by voxel and then by index, and padded with -1.
        offsets: (M + 1,) int64. The points of voxel m are `order[offsets[m] : offsets[m + 1]]`.
    """

    voxel_coors: Tensor
    num_points: Tensor
    point_to_voxel: Tensor
    order: Tensor
    offsets: Tensor


def group_points(coors: Tensor) -> Grouping:
    """Groups the points that have the same coordinates, for `reduce_groups` and `gather_voxels`.

    `dynamic_scatter` is this followed by `reduce_groups`. Call the two yourself to use one grouping
    several times. On CUDA the call synchronises, because the number of voxels depends on the data.

    Args:
        coors: (N, D) int32 or int64 coordinates. A row with a negative entry is left out.
    """
    voxel_coors, num_points, point_to_voxel, order, offsets = torch.ops.sceneops.group_points(coors)
    return Grouping(voxel_coors, num_points, point_to_voxel, order, offsets)


def reduce_groups(feats: Tensor, grouping: Grouping, reduce: str = "max") -> Tensor:
    """Reduces the features of each voxel's points to one row. It never synchronises with the GPU.

    Args:
        feats: (N, C) floating-point features.
        grouping: The result of `group_points` for the same N points.
        reduce: "sum", "mean" or "max". The maximum skips NaN.

    Returns:
        (M, C) features in the order of `grouping.voxel_coors`, differentiable in `feats`.
    """
    voxel_feats: Tensor = torch.ops.sceneops.reduce_groups(feats, list(grouping), reduce)
    return voxel_feats


def gather_voxels(voxel_feats: Tensor, grouping: Grouping) -> Tensor:
    """Gives each point the features of its voxel. It never synchronises with the GPU.

    Args:
        voxel_feats: (M, C) floating-point features, such as those of `reduce_groups`.
        grouping: The result of `group_points`, with M voxels and N points.

    Returns:
        (N, C) features, differentiable in `voxel_feats`. A point that was left out gets zeros.
    """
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
    """Scatters pillar features onto a bird's-eye-view canvas of zeros, as PointPillars does.

    A pillar that is off the canvas, or whose z is negative, is skipped. If several share a place,
    the last is kept. The call never synchronises with the GPU, so a CUDA graph can capture it.

    Args:
        features: (M, C) floating-point features, or (batch_size, V, C).
        coors: int32 or int64 coordinates: (M, 4) rows of batch index, z, y, x, or the
            (batch_size, V, 3) rows of z, y, x that `voxelize_padded` returns.
        batch_size: The number of clouds.
        height: The number of cells along y.
        width: The number of cells along x.
        channels_last: Whether the canvas has the channels-last (NHWC) memory format.

    Returns:
        A (batch_size, C, height, width) canvas, differentiable in `features`.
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
