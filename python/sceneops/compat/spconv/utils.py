"""From points to voxels, and back."""

from collections.abc import Iterable

import torch
from torch import Tensor

from sceneops._numbers import fixed
from sceneops._voxel import voxelize
from sceneops._voxel_modules import cells_along_axes


class PointToVoxel:
    """`sceneops.voxelize` with spconv's arguments. It holds no buffers, so threads can share it.

    Args:
        vsize_xyz: A voxel's size along x, y and z, in the units of the points.
        coors_range_xyz: The grid's bounds, as x_min, y_min, z_min, x_max, y_max, z_max.
        num_point_features: C, the number of columns of a cloud.
        max_num_voxels: The most voxels to keep. Later ones are dropped.
        max_num_points_per_voxel: P, the most points that a voxel keeps. Later ones are dropped.
        device: It has no effect: the results are on the device of the points.

    Attributes:
        grid_size: The number of cells along z, y and x. `vsize` and `coors_range` are in that
            order too.
    """

    def __init__(
        self,
        vsize_xyz: Iterable[float],
        coors_range_xyz: Iterable[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        self._size = [float(x) for x in fixed("vsize_xyz", vsize_xyz)]
        self._range = [float(x) for x in fixed("coors_range_xyz", coors_range_xyz)]
        self.grid_size: list[int] = cells_along_axes(self._size, self._range).tolist()[::-1]
        self.vsize = self._size[::-1]
        self.coors_range = self._range[2::-1] + self._range[:2:-1]
        self.num_point_features = int(num_point_features)
        self.max_num_voxels = int(max_num_voxels)
        self.max_num_points_per_voxel = int(max_num_points_per_voxel)
        self.device = device

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the first three results of `generate_voxel_with_id`."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Groups one cloud's points into M voxels, in the order of their first points.

        Args:
            pc: (N, C) floating-point rows that start with x, y, z. They get no gradient.
            clear_voxels: It has no effect.
            empty_mean: Whether to pad each voxel with the mean of its points, instead of zeros.

        Returns:
            The (M, P, C) voxels, their (M, 3) int32 cells as z, y, x, their (M,) int32 numbers of
            points, and each point's (N,) int64 voxel, or -1.
        """
        if not isinstance(pc, Tensor):
            raise TypeError(f"PointToVoxel: pc must be a tensor, but got {type(pc).__name__}")
        if not torch.jit.is_tracing() and pc.shape[1:] != (self.num_point_features,):
            raise ValueError(
                f"PointToVoxel: pc must have shape (N, {self.num_point_features}), but got "
                f"{list(pc.shape)}"
            )
        voxels, cells, counts, point_to_voxel = voxelize(
            pc.detach(), self._size, self._range, self.max_num_points_per_voxel, self.max_num_voxels
        )
        if empty_mean:
            sizes = counts[:, None, None]
            slots = torch.arange(self.max_num_points_per_voxel, device=pc.device)[:, None]
            # Dividing first keeps the sum within float16's range.
            voxels = voxels.where(slots < sizes, (voxels / sizes).sum(1, keepdim=True))
        return voxels, cells, counts, point_to_voxel


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Gives each point its voxel's row of `seg_res_features`, or `invalid_value` for id -1."""
    filler = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([filler, seg_res_features])[pc_voxel_id.to(seg_res_features.device) + 1]
