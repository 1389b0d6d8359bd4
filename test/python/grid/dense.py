"""Small grids, and their fields as dense arrays on which the oracles work."""

import torch

from sceneops import BoundedSparseDenseGrid, UnBoundedSparseDenseGrid

CELL = 0.25
# Each grid has blocks from -REACH to REACH - 1, or as many from 0 if it is bounded.
REACH = 2


def holed_grid(device, side, channels=1, dtype=torch.float32, kind="int32", kept=0.8):
    """Random cells in shuffled blocks, of which some were erased and leave their cells behind."""
    if kind == "bounded":
        low = torch.tensor([-1.0, 0.5, 2])
        high = low + CELL * (2 * REACH * side - 1)
        grid = BoundedSparseDenseGrid(3, 70, channels, side, 2 * REACH, low, high, device)
    else:
        grid = UnBoundedSparseDenseGrid(3, 70, channels, side, CELL, device, getattr(torch, kind))
    blocks = torch.cartesian_prod(*[torch.arange(2 * REACH)] * 3) + first_block(grid)
    blocks = blocks[torch.randperm(len(blocks))].to(grid.engine.stored_keys.dtype)
    grid.engine.insert_keys(blocks)
    grid.engine.erase(blocks[torch.rand(len(blocks)) >= kept])
    grid.to(dtype).embeddings.data.copy_(torch.randn(grid.embeddings.shape))
    return grid


def first_block(grid):
    return 0 if grid.extent else -REACH


def places(grid):
    """The (B, M) indices of the live cells in a dense array, and in `embeddings`."""
    blocks, cells, indices, numbers = (part.cpu().long() for part in grid.items())
    lattice = (blocks - first_block(grid)) * grid.grid_dim + cells
    return lattice.unbind(2), (indices, numbers)


def to_dense(grid, field, absent=0.0):
    """A float64 array indexed by x, y and z."""
    dense = torch.full((2 * REACH * grid.grid_dim,) * 3 + field.shape[2:], absent).double()
    in_dense, in_field = places(grid)
    dense[in_dense] = field.detach().cpu().double()[in_field]
    return dense


def from_dense(grid, dense):
    field = dense.new_zeros(grid.embeddings.shape[:2] + dense.shape[3:])
    in_dense, in_field = places(grid)
    field[in_field] = dense[in_dense]
    return field


def to_world(grid, dense_places):
    cells = dense_places.double() + first_block(grid) * grid.grid_dim
    return cells * grid.cell_size + torch.tensor(grid.origin).double()


def wall_camera(x=0.0):
    """For 48 x 64 images, along z from that x."""
    pose = torch.eye(4, dtype=torch.float64)
    pose[0, 3] = -x
    return torch.tensor([[52.0, 0, 32], [0, 52, 24], [0, 0, 1]]), pose


def wall(grid, depth, color=None, x=0.0, **options):
    """The grid, with the frame allocated and fused."""
    frame = depth, *wall_camera(x), 4 * grid.cell_size
    grid.depth_init_(*frame, **options)
    grid.integrate_(*frame, color, **options)
    return grid


def camera(width=40, height=30, distance=5.0):
    """Intrinsics with a skew, and a pose that looks askance at the world's origin."""
    intrinsics = torch.tensor(
        [[31.7, 0.4, width / 2 + 0.3], [0, 29.3, height / 2 - 0.9], [0, 0, 1]]
    )
    turn = torch.tensor([[0, -0.2, 0.5], [0.2, 0, -0.3], [-0.5, 0.3, 0]], dtype=torch.float64)
    pose = torch.eye(4, dtype=torch.float64)
    pose[:3, :3], pose[:3, 3] = turn.matrix_exp(), torch.tensor([0.13, -0.21, distance])
    return intrinsics.double(), pose
