"""Drop-in replacements for mmcv's `Voxelization` and `DynamicScatter`."""

from collections.abc import Iterable, Sequence
from typing import Final

import torch
from torch import Tensor, nn

from sceneops._numbers import fixed, plain
from sceneops._voxel import dynamic_scatter, voxelize, voxelize_dynamic

UNLIMITED = -1


def _as_floats(name: str, values: Iterable[float]) -> list[float]:
    """TorchScript takes no ints, tuples or arrays for a list of floats."""
    return [float(value) for value in fixed(name, values)]


def cells_along_axes(voxel_size: list[float], point_range: list[float]) -> Tensor:
    """Returns the (3,) int64 number of voxels along x, y and z, as the operators compute it.

    The count is that for float32 points, unless float32 is off by a tenth of a voxel or more. Then
    it is that for float64 points.
    """

    def cells_in(dtype: torch.dtype) -> Tensor:
        low, high = torch.tensor(point_range, dtype=dtype, device="cpu").view(2, 3)
        return ((high - low) / torch.tensor(voxel_size, dtype=dtype, device="cpu")).double()

    no_points = torch.empty(0, 3, dtype=torch.float64, device="cpu")
    voxelize_dynamic(no_points, voxel_size, point_range)  # Validates both arguments.
    narrow, wide = cells_in(torch.float32), cells_in(torch.float64)
    return (torch.where((narrow - wide).abs() < 0.1, narrow, wide) + 0.5).long()


class Voxelization(nn.Module):
    """`sceneops.voxelize` as mmcv's module, or `sceneops.voxelize_dynamic` if a limit is -1.

    The mode, hard or dynamic, is fixed when the module is built.

    Args:
        voxel_size: A voxel's size along x, y and z, in the units of the points.
        point_cloud_range: The grid's bounds, as x_min, y_min, z_min, x_max, y_max, z_max.
        max_num_points: The most points that a voxel keeps, or -1 for dynamic mode.
        max_voxels: The most voxels to keep, or a pair of limits for training and for evaluation, or
            -1 for dynamic mode.
        deterministic: Ignored, since the result is always deterministic.

    Attributes:
        grid_size: The (3,) int64 number of voxels along x, y and z, on the CPU.
        pcd_shape: The list `[1, voxels along y, voxels along x]`.
    """

    is_dynamic: Final[bool]

    def __init__(
        self,
        voxel_size: Iterable[float],
        point_cloud_range: Iterable[float],
        max_num_points: int,
        max_voxels: int | Sequence[int] = 20000,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.voxel_size = _as_floats("voxel_size", voxel_size)
        self.point_cloud_range = _as_floats("point_cloud_range", point_cloud_range)
        self.max_num_points = int(fixed("max_num_points", max_num_points))
        self.max_voxels = _pair_of_limits(fixed("max_voxels", max_voxels))
        self.deterministic = deterministic
        self.is_dynamic = self.max_num_points == UNLIMITED or self.max_voxels == (UNLIMITED,) * 2
        if not self.is_dynamic and min(self.max_num_points, *self.max_voxels) < 1:
            raise ValueError(
                "max_num_points and max_voxels must be positive, or one of them -1 for training "
                f"and evaluation alike, but got {max_num_points} and {max_voxels}"
            )
        self.grid_size = cells_along_axes(self.voxel_size, self.point_cloud_range)
        self.pcd_shape = [1, int(self.grid_size[1]), int(self.grid_size[0])]

    # No return annotation: TorchScript compiles only one branch, and infers the type from it.
    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        """Voxelizes one (N, C) cloud, whose rows start with x, y, z.

        Returns:
            In hard mode, `(voxels, coors, num_points)` of shapes (M, max_num_points, C), (M, 3) and
            (M,), and on CUDA the call synchronises. In dynamic mode, only the points' (N, 3)
            `coors`, with -1 for a point that is out of range. Coordinates are int32 z, y, x.
        """
        if self.is_dynamic:
            return voxelize_dynamic(input, self.voxel_size, self.point_cloud_range)
        else:
            max_voxels = self.max_voxels[0] if self.training else self.max_voxels[1]
            voxels, coors, num_points, _ = voxelize(
                input, self.voxel_size, self.point_cloud_range, self.max_num_points, max_voxels
            )
            return voxels, coors, num_points

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return (
            f"voxel_size={self.voxel_size}, point_cloud_range={self.point_cloud_range}, "
            f"max_num_points={self.max_num_points}, max_voxels={self.max_voxels}, "
            f"deterministic={self.deterministic}"
        )


def _pair_of_limits(max_voxels: int | Sequence[int]) -> tuple[int, int]:
    limits = list(max_voxels) if isinstance(max_voxels, Iterable) else [max_voxels] * 2
    if len(limits) != 2:
        raise ValueError(f"max_voxels must be an int or a pair, but got {max_voxels}")
    return int(limits[0]), int(limits[1])


class DynamicScatter(nn.Module):
    """`sceneops.dynamic_scatter` as mmcv's module: the mean or maximum over each voxel's points.

    Args:
        voxel_size: Stored but not used, as in mmcv.
        point_cloud_range: Stored but not used, as in mmcv.
        average_points: True for the mean, and False for the maximum.
    """

    def __init__(
        self, voxel_size: Iterable[float], point_cloud_range: Iterable[float], average_points: bool
    ) -> None:
        super().__init__()
        self.voxel_size = plain(voxel_size)
        self.point_cloud_range = plain(point_cloud_range)
        self.average_points = bool(average_points)

    def forward(self, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
        """Reduces the features of the points that share a voxel. On CUDA it synchronises.

        Args:
            points: (N, C) floating-point features.
            coors: (N, 3) int32 or int64 voxel coordinates, or (N, 4) with the batch index first.
                Rows may come in any order, and one with a negative entry is left out.

        Returns:
            `(voxel_feats, voxel_coors)`: (M, C) features, and the distinct rows of `coors` in
            lexicographic order.
        """
        return self.forward_single(points, coors)

    def forward_single(self, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
        """The same as `forward`, under the name that mmcv uses for a single cloud."""
        reduce = "mean" if self.average_points else "max"
        voxel_feats, voxel_coors, _, _ = dynamic_scatter(points, coors, reduce)
        return voxel_feats, voxel_coors

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return (
            f"voxel_size={self.voxel_size}, point_cloud_range={self.point_cloud_range}, "
            f"average_points={self.average_points}"
        )
