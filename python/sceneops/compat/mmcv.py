"""Drop-in replacements for the operators and layers of `mmcv.ops` that sceneops has."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from sceneops import _roi_align, _voxel
from sceneops._chamfer import chamfer_distance
from sceneops._correlation import IntOrPair, correlation
from sceneops._numbers import passes_numbers, plain, takes_numbers
from sceneops._voxel_modules import UNLIMITED, DynamicScatter, Voxelization
from sceneops.compat._arguments import as_scale, height_and_width
from sceneops.compat._mmcv_attention import (
    MultiScaleDeformableAttention,
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn_pytorch,
)
from sceneops.compat._mmcv_boxes_3d import (
    boxes_iou3d,
    boxes_overlap_bev,
    diff_iou_rotated_2d,
    diff_iou_rotated_3d,
    nms3d,
    nms3d_normal,
    points_in_boxes_all,
    points_in_boxes_cpu,
    points_in_boxes_part,
)
from sceneops.compat._mmcv_deform_conv import (
    DeformConv2d,
    DeformConv2dPack,
    ModulatedDeformConv2d,
    ModulatedDeformConv2dPack,
    deform_conv2d,
    modulated_deform_conv2d,
)
from sceneops.compat._mmcv_focal_loss import SigmoidFocalLoss, sigmoid_focal_loss
from sceneops.compat._mmcv_nms import batched_nms, box_iou_rotated, nms, nms_rotated, soft_nms
from sceneops.compat._mmcv_points import (
    PointsSampler,
    QueryAndGroup,
    ball_query,
    furthest_point_sample,
    furthest_point_sample_with_dist,
    gather_points,
    grouping_operation,
    knn,
    three_interpolate,
    three_nn,
)
from sceneops.compat._point_groups import GroupAll

__all__ = [
    "Correlation",
    "DeformConv2d",
    "DeformConv2dPack",
    "DynamicScatter",
    "GroupAll",
    "ModulatedDeformConv2d",
    "ModulatedDeformConv2dPack",
    "MultiScaleDeformableAttention",
    "MultiScaleDeformableAttnFunction",
    "PointsSampler",
    "QueryAndGroup",
    "RoIAlign",
    "SigmoidFocalLoss",
    "Voxelization",
    "ball_query",
    "batched_nms",
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_overlap_bev",
    "chamfer_distance",
    "deform_conv2d",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "dynamic_scatter",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
    "gather_points",
    "grouping_operation",
    "knn",
    "modulated_deform_conv2d",
    "multi_scale_deformable_attn_pytorch",
    "nms",
    "nms3d",
    "nms3d_normal",
    "nms_rotated",
    "points_in_boxes_all",
    "points_in_boxes_cpu",
    "points_in_boxes_part",
    "roi_align",
    "sigmoid_focal_loss",
    "soft_nms",
    "three_interpolate",
    "three_nn",
    "voxelization",
]


class Correlation(nn.Module):
    """`sceneops.correlation` as mmcv's module, over a square patch of shifts.

    Args:
        kernel_size: The size of the window.
        max_displacement: The number of shifts on each side of zero, along each axis.
        stride: The step between windows.
        padding: How far windows reach past each border.
        dilation: The step between the pixels of a window.
        dilation_patch: The step between shifts.
    """

    def __init__(
        self,
        kernel_size: IntOrPair = 1,
        max_displacement: int = 1,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        dilation_patch: IntOrPair = 1,
    ) -> None:
        super().__init__()
        max_displacement = plain(max_displacement)
        if max_displacement < 0:
            raise ValueError(f"max_displacement must not be negative, but got {max_displacement}")
        self.kernel_size = plain(kernel_size)
        self.max_displacement = max_displacement
        self.stride = plain(stride)
        self.padding = plain(padding)
        self.dilation = plain(dilation)
        self.dilation_patch = plain(dilation_patch)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        """Correlates two (N, C, H, W) feature maps.

        Returns:
            The (N, D, D, oH, oW) sums of products, where `D = 2 * max_displacement + 1`.
        """
        return correlation(
            input1,
            input2,
            self.kernel_size,
            2 * self.max_displacement + 1,
            self.stride,
            self.padding,
            self.dilation,
            self.dilation_patch,
        )

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return (
            f"kernel_size={self.kernel_size}, max_displacement={self.max_displacement}, "
            f"stride={self.stride}, padding={self.padding}, "
            f"dilation={self.dilation}, dilation_patch={self.dilation_patch}"
        )


@takes_numbers
def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """Runs `sceneops.roi_align` or `sceneops.roi_align_max` with mmcv's arguments.

    Args:
        input: (N, C, H, W) features.
        rois: (K, 5) rows of image index, x1, y1, x2, y2.
        output_size: The number of bins, as an int or a (height, width) pair.
        spatial_scale: The factor from the RoIs' coordinates to pixels of `input`.
        sampling_ratio: The number of samples along each side of a bin. With 0, the side's length in
            pixels, rounded up, is used.
        pool_mode: "avg" for the mean of a bin's samples, or "max" for their maximum.
        aligned: Whether pixel centres lie at 0.5, 1.5 and so on, instead of on integers.

    Returns:
        A (K, C, height, width) tensor in the dtype of `input`.
    """
    _check_pool_mode(pool_mode)
    height, width = height_and_width(output_size)
    arguments = input, rois, spatial_scale, height, width, sampling_ratio, aligned
    if pool_mode == "max":
        return _roi_align.roi_align_max(*arguments)
    return _roi_align.roi_align(*arguments)


def _check_pool_mode(pool_mode: str) -> None:
    if pool_mode not in ["avg", "max"]:
        raise ValueError(f"pool_mode must be 'avg' or 'max', but got '{pool_mode}'")


class RoIAlign(nn.Module):
    """`roi_align` as mmcv's module. The first five arguments are that function's options.

    As in mmcv, `use_torchvision=True` takes the mean whatever `pool_mode` says, though torchvision
    is not needed. `out_size` and `sample_num` are the older names of `output_size` and
    `sampling_ratio`. One of `output_size` and `out_size` is required.
    """

    def __init__(
        self,
        output_size: IntOrPair | None = None,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        pool_mode: str = "avg",
        aligned: bool = True,
        use_torchvision: bool = False,
        *,
        out_size: IntOrPair | None = None,
        sample_num: int | None = None,
    ) -> None:
        super().__init__()
        if (output_size is None) == (out_size is None):
            raise TypeError("RoIAlign needs either output_size or its older name, out_size")
        if sample_num is not None and sampling_ratio != 0:
            raise TypeError("RoIAlign takes sampling_ratio or its older name, sample_num, not both")
        _check_pool_mode(pool_mode)
        self.output_size = height_and_width(plain(output_size if out_size is None else out_size))
        self.spatial_scale = as_scale(spatial_scale)
        ratio = plain(sampling_ratio if sample_num is None else sample_num)
        self.sampling_ratio = int(ratio) if isinstance(ratio, float) else ratio
        self.pool_mode = pool_mode
        self.aligned = plain(aligned)
        self.use_torchvision = bool(use_torchvision)

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        """Pools (K, 5) RoIs from (N, C, H, W) features, giving (K, C, *output_size).

        Each RoI is a row of image index, x1, y1, x2, y2.
        """
        mode = "avg" if self.use_torchvision else self.pool_mode
        return roi_align(
            input,
            rois,
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            mode,
            self.aligned,
        )

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}, pool_mode={self.pool_mode}, "
            f"aligned={self.aligned}, use_torchvision={self.use_torchvision}"
        )


@passes_numbers
def voxelization(
    points: Tensor,
    voxel_size: Iterable[float],
    coors_range: Iterable[float],
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Voxelizes one cloud, as `Voxelization` does. It cannot be scripted.

    Args:
        points: (N, C) rows that start with x, y, z.
        voxel_size: A voxel's size along x, y and z.
        coors_range: The grid's bounds, as x_min, y_min, z_min, x_max, y_max, z_max.
        max_points: The most points that a voxel keeps, or -1 for dynamic mode.
        max_voxels: The most voxels to keep, or -1 for dynamic mode.
        deterministic: Ignored, since the result is always deterministic.

    Returns:
        The `(voxels, coors, num_points)` of `sceneops.voxelize`, or in dynamic mode the (N, 3)
        coordinates of `sceneops.voxelize_dynamic`.
    """
    grid = list(plain(voxel_size)), list(plain(coors_range))
    if _is_unlimited(max_points) or _is_unlimited(max_voxels):
        return _voxel.voxelize_dynamic(points, *grid)
    return _voxel.voxelize(points, *grid, max_points, max_voxels)[:3]


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """Runs `sceneops.dynamic_scatter` with mmcv's arguments and results. On CUDA it synchronises.

    Args:
        feats: (N, C) features.
        coors: (N, D) int32 or int64 coordinates. A row with a negative entry is left out.
        reduce_type: "sum", "mean" or "max".

    Returns:
        `(voxel_feats, voxel_coors)`, of shapes (M, C) and (M, D), in lexicographic order of the
        coordinates.
    """
    voxel_feats, voxel_coors, _, _ = _voxel.dynamic_scatter(feats, coors, reduce_type)
    return voxel_feats, voxel_coors


def _is_unlimited(limit: int) -> bool:
    # A traced limit counts as a real one. If it is -1 in a later run, the operator raises.
    return not (torch.jit.is_tracing() and isinstance(limit, Tensor)) and limit == UNLIMITED
