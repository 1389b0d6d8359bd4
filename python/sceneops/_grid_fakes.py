"""The grid's fake kernels. A C++ Meta kernel cannot make a size that depends on the data."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import sceneops._library  # noqa: F401 - It defines the operators.

_ops = torch.ops.sceneops


def _new_size() -> torch.SymInt:
    return torch.library.get_ctx().new_dynamic_size()


@torch.library.register_fake("sceneops::grid_blocks")
def _blocks(
    points: Tensor,
    grid_dim: int,
    dtype: torch.dtype,
    dilation: int = 1,
    bidirectional: bool = False,
    cell_size: float = 1.0,
    origin: Sequence[float] = (),
    extent: int = 0,
    *limits: Any,
) -> Tensor:
    _ops._check_grid_blocks(points, grid_dim, dtype, dilation, cell_size, origin, extent, *limits)
    return points.new_empty((_new_size(), 3), dtype=dtype)


@torch.library.register_fake("sceneops::grid_depth_blocks")
def _depth_blocks(
    depth: Tensor, intrinsics: Tensor, pose: Tensor, grid_dim: int, dtype: torch.dtype, *rest: Any
) -> Tensor:
    _ops._check_grid_depth_blocks(depth, intrinsics, pose, grid_dim, dtype, *rest)
    return depth.new_empty((_new_size(), 3), dtype=dtype)


@torch.library.register_fake("sceneops::grid_ray_sample")
def _ray_sample(
    rays_o: Tensor, rays_d: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _ops._check_grid_ray_sample(rays_o, rays_d, *rest)
    count = _new_size()
    real = torch.float64 if torch.float64 in (rays_o.dtype, rays_d.dtype) else torch.float32
    return (
        rays_o.new_empty(count, dtype=torch.int64),
        rays_o.new_empty(count, dtype=real),
        rays_o.new_empty(count, dtype=real),
        rays_o.new_empty(rays_o.size(0), dtype=torch.int64),
    )


@torch.library.register_fake("sceneops::grid_marching_cubes")
def _marching_cubes(tsdfs: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    _ops._check_grid_marching_cubes(tsdfs, *rest)
    real = torch.promote_types(tsdfs.dtype, torch.float32)
    return (
        tsdfs.new_empty((_new_size(), 3), dtype=real),
        tsdfs.new_empty((_new_size(), 3), dtype=torch.int64),
    )
