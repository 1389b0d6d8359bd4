"""What mmdetection3d and mmengine call in `mmcv._ext`, past the functions of `mmcv.ops`."""

import torch
from torch import Tensor

from sceneops import _voxel
from sceneops._library import build_record

__all__ = [
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize_forward",
    "get_compiler_version",
    "get_compiling_cuda_version",
    "hard_voxelize_forward",
]


def get_compiler_version() -> str:
    return "sceneops"


def get_compiling_cuda_version() -> str:
    return build_record()["cuda"] or "not available"


def _check_axes(count: int) -> None:
    if count != 3:
        raise ValueError(f"NDim must be 3, but got {count}")


def dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    _check_axes(NDim)
    coors.copy_(_voxel.voxelize_dynamic(points, voxel_size.tolist(), coors_range.tolist()))


def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> None:
    _check_axes(NDim)
    grid = voxel_size.tolist(), coors_range.tolist()
    results = _voxel.voxelize(points.detach(), *grid, max_points, max_voxels)[:3]
    for output, result in zip((voxels, coors, num_points_per_voxel), results, strict=True):
        output[: len(result)] = result
    voxel_num.fill_(len(results[0]))


def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    reduced, voxel_coors, counts, voxels = _voxel.dynamic_scatter(feats, coors, reduce_type)
    return [reduced, voxel_coors, voxels.int(), counts]


def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    with torch.enable_grad():
        feats = feats.detach().requires_grad_()
        reduced = _voxel.dynamic_scatter(feats, coors_idx[:, None], reduce_type)[0]
    grad_feats.copy_(torch.autograd.grad(reduced, feats, grad_reduced_feats)[0])
