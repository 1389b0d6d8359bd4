"""The sparse-dense grids, with torch-ash's arguments."""

import functools
import math
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sceneops import _method_operators as operators
from sceneops._grid_reconstruction import Reconstruction
from sceneops._hash_engine import ASHEngine, Device

Blocks = tuple[Tensor, Tensor, Tensor, Tensor]


@functools.lru_cache(maxsize=16)
def _listed_cells(grid_dim: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Listing them takes eight launches, which is much of the time to allocate a frame's blocks."""
    coords = _dense_coords([grid_dim] * 3, torch.device("cpu")).int()
    # A copy from the host is complete when it returns, so any stream may read it.
    return coords[None].to(device), torch.arange(len(coords), device="cpu")[None].to(device)


class SparseDenseGrid(Reconstruction):
    """A sparse voxel grid of learned features: dense blocks of cells, allocated by a hash map.

    Allocate blocks with `spatial_init_` or `depth_init_`, and call the grid to interpolate its
    features. In this class one world unit is one cell. `UnBoundedSparseDenseGrid` and
    `BoundedSparseDenseGrid` add a cell size and an origin. Features sit at integer cell
    coordinates, and the cell at p belongs to the block `floor(p / grid_dim)`.

    In the methods' shapes, C is the capacity in blocks, M is `grid_dim ** 3`, and F is
    `embedding_dim`. Methods that read or change the blocks move their inputs to the grid's device.
    Unless a method says otherwise, world positions are float32, or float64 if `embeddings` is.

    Args:
        in_dim: The number of spatial dimensions, which must be 3.
        num_embeddings: The most blocks that the grid holds.
        embedding_dim: The number of features in a cell.
        grid_dim: The number of cells along each side of a block, at most 1024.
        device: The device of the grid.
        key_dtype: The dtype of block coordinates, `torch.int32` or `torch.int64`.
        grow: Whether allocating blocks enlarges a grid that is too small.

    Attributes:
        embeddings: The (C, M, F) parameter, zero at first. Within a block, x varies fastest.
        cell_size: The side of a cell, in world units.
        origin: The world position of the cell (0, 0, 0), as a list.
    """

    origin: list[float]

    def __init__(
        self,
        in_dim: int,
        num_embeddings: int,
        embedding_dim: int,
        grid_dim: int,
        device: Device = "cpu",
        key_dtype: torch.dtype = torch.int32,
        *,
        grow: bool = False,
    ) -> None:
        super().__init__(grow=grow, row_names=["embeddings"])
        if in_dim != 3:
            raise ValueError(f"in_dim must be 3, but got {in_dim}")
        if embedding_dim < 1:
            raise ValueError(f"embedding_dim must be positive, but got {embedding_dim}")
        self.in_dim = 3
        self.embedding_dim = int(embedding_dim)
        self.grid_dim = int(grid_dim)
        self.num_cells_per_grid = self.grid_dim**3
        self._set_geometry(1.0, [0.0, 0.0, 0.0], 0)
        self.engine = ASHEngine(3, num_embeddings, device, key_dtype)
        shape = num_embeddings, self.num_cells_per_grid, embedding_dim
        self.embeddings = nn.Parameter(torch.zeros(shape, device=device))
        self._store_geometry()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ != __name__ and cls.forward is SparseDenseGrid.forward:
            _refuse_transforms(vars(cls))

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse_transforms([name])
        super().__setattr__(name, value)

    def _set_geometry(self, cell_size: float, origin: list[float], extent: int) -> None:
        """Sets the geometry. `extent` is a bounded grid's `sparse_grid_dim`, and else 0."""
        torch.ops.sceneops._check_grid_blocks(
            torch.empty(0, 3), self.grid_dim, torch.int32, 0, cell_size, origin, extent
        )
        self.cell_size = float(cell_size)
        self.origin = origin
        self.extent = extent

    @property
    def num_embeddings(self) -> int:
        """The number of blocks in `embeddings`, which is the present `capacity`."""
        return self.capacity

    @property
    def cell_indices(self) -> Tensor:
        """The (M,) int64 indices of a block's cells: 0 to M - 1."""
        return torch.arange(self.num_cells_per_grid, device=self.device)

    @property
    def cell_coords(self) -> Tensor:
        """The (M, 3) int32 x, y, z of each cell within its block, with x varying fastest."""
        return _dense_coords([self.grid_dim] * 3, self.device).int()

    @torch.jit.export
    def transform_world_to_cell(self, x: Tensor) -> Tensor:
        """Converts (N, 3) world positions to cell units. In this class it returns `x` itself."""
        return x

    @torch.jit.export
    def transform_cell_to_world(self, x: Tensor) -> Tensor:
        """Converts (N, 3) cell positions to world units. In this class it returns `x` itself."""
        return x

    def forward(
        self, x: Tensor, interpolation: str = "smooth_step", mask_all_corners: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Interpolates the features at world positions, without synchronising with the GPU.

        If any cell that a position reads is not allocated, its features are zero and pass no
        gradient. First and second derivatives reach `embeddings` and, except with "nearest", `x`.
        On CUDA the gradient of `embeddings` repeats bit for bit only under
        `torch.use_deterministic_algorithms(True)`.

        Args:
            x: (N, 3) world positions.
            interpolation: "nearest" reads the cell at the floor of the position, "linear" is
                trilinear, and "smooth_step" is trilinear with each offset t replaced by
                `3 * t**2 - 2 * t**3`.
            mask_all_corners: Whether the mask needs every cell that is read to be allocated. If
                False, it needs only the position's own block, as in torch-ash.

        Returns:
            `(features, masks)`: (N, F) features in the dtype of `embeddings`, and (N,) bools that
            say which rows are valid.
        """
        engine = self.engine
        slots, keys, _, _, meta = engine._state()
        features, masks = operators.grid_interpolate(
            self.embeddings,
            engine.moved(x),
            slots,
            keys,
            meta,
            self.grid_dim,
            interpolation,
            self.cell_size,
            self.origin,
            mask_all_corners,
            self._stored_geometry(),
        )
        return features, masks

    @torch.jit.export
    def query(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Finds the block and the cell of each position, without synchronising with the GPU.

        Args:
            x: (N, 3) positions in cell units, as `transform_world_to_cell` gives them.

        Returns:
            `(grid_indices, cell_indices, offsets, masks)`. The two (N,) int64 indices select
            `embeddings[grid_indices, cell_indices]`. `offsets` (N, 3) is the position within the
            cell, from 0 to 1, and is differentiable in `x`. `masks` (N,) says whether the block is
            allocated; if not, the grid index is 0.
        """
        engine = self.engine
        grid_indices, cell_indices, offsets, masks = torch.ops.sceneops.grid_query(
            engine.moved(x), engine.slots, engine.stored_keys, engine.meta, self.grid_dim
        )
        return grid_indices, cell_indices, offsets, masks

    @torch.jit.export
    def spatial_init_(
        self, points: Tensor, dilation: int = 1, bidirectional: bool = False
    ) -> Blocks:
        """Allocates the blocks that contain the points, and their neighbours.

        Points that are not finite are skipped, and so are blocks outside a bounded grid. On CUDA
        the call synchronises.

        Args:
            points: (N, 3) world positions.
            dilation: How many neighbouring blocks to add along each axis, in the positive
                direction. The default of 1 covers every cell that interpolation at the points
                reads.
            bidirectional: Whether to add as many in the negative direction too.

        Returns:
            These blocks, new or not, in the form of `items` and in order of first occurrence.

        Raises:
            RuntimeError: The blocks do not fit, and the grid does not grow. None is allocated.
        """
        blocks = operators.grid_blocks(
            self.engine.moved(points).detach(),
            self.grid_dim,
            self.engine.stored_keys.dtype,
            dilation,
            bidirectional,
            self.cell_size,
            self.origin,
            self.extent,
            self._extents(),
            self._max_blocks(),
        )
        return self._allocate(blocks)

    @torch.jit.export
    def depth_init_(
        self,
        depth: Tensor,
        intrinsics: Tensor,
        world_to_camera: Tensor,
        truncation: float,
        depth_scale: float = 1.0,
        depth_max: float | None = None,
    ) -> Blocks:
        """Allocates the blocks within `truncation` of the surface that a depth image shows.

        Call it before `integrate_`, which explains the arguments and skips the same depths. On CUDA
        the call synchronises.

        Returns:
            These blocks, new or not, in the form of `items` and in order of first occurrence.

        Raises:
            RuntimeError: The blocks do not fit, and the grid does not grow. None is allocated.
        """
        blocks = operators.grid_depth_blocks(
            self.engine.moved(depth),
            intrinsics,
            world_to_camera,
            self.grid_dim,
            self.engine.stored_keys.dtype,
            truncation,
            depth_scale,
            depth_max,
            self.cell_size,
            self.origin,
            self.extent,
            self._extents(),
            self._max_blocks(),
        )
        return self._allocate(blocks)

    def _extents(self) -> list[int]:
        """Returns a bounded grid's number of blocks along x, y and z, and [] for other grids."""
        return []

    def _max_blocks(self) -> int:
        """Returns the capacity, or 0 for no limit. A trace would record it as a constant."""
        return 0 if self.grow or torch.jit.is_tracing() else self.capacity

    def _allocate(self, blocks: Tensor) -> Blocks:
        # Allocate these before the insert, so that running out of memory leaves the map unchanged.
        cell_coords, cell_indices = self._cells()
        self._check_geometry()
        return blocks[:, None], cell_coords, self._assign(blocks)[:, None], cell_indices

    def _cells(self) -> tuple[Tensor, Tensor]:
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript needs a separate `if`.
            if not (torch.jit.is_tracing() or torch.compiler.is_compiling()):
                coords, indices = _listed_cells(self.grid_dim, self.device)
                return coords.clone(), indices.clone()
        return self.cell_coords[None], self.cell_indices[None]

    @torch.jit.export
    def prune_(self, grid_coords: Tensor) -> None:
        """Frees blocks, and zeros their cells, their gradients and their optimizer state.

        On CUDA the call synchronises only to check coordinates that may not fit `key_dtype`.

        Args:
            grid_coords: (B, 3) or (B, 1, 3) block coordinates. Unallocated blocks are ignored.
        """
        blocks = grid_coords.squeeze(1) if grid_coords.dim() == 3 else grid_coords
        self.engine._erase(blocks, self._rows(), False)

    @torch.jit.export
    def items(self) -> Blocks:
        """Lists the B allocated blocks, by ascending index. On CUDA it synchronises.

        Returns:
            `(grid_coords, cell_coords, grid_indices, cell_indices)`, shaped to broadcast, so that
            `embeddings[grid_indices, cell_indices]` is (B, M, F).

            - `grid_coords` (B, 1, 3), of `key_dtype`, holds the blocks' coordinates.
            - `cell_coords` (1, M, 3), int32, holds the cells' coordinates within a block.
            - `grid_indices` (B, 1) and `cell_indices` (1, M) are int64.
        """
        blocks, indices = self.engine.items()
        return blocks[:, None], self.cell_coords[None], indices[:, None], self.cell_indices[None]

    @torch.jit.export
    def cell_to_world(self, grid_coords: Tensor, cell_coords: Tensor) -> Tensor:
        """Returns the (B * M, 3) world positions of cells, block by block.

        On CUDA a float32 result synchronises, for the check below.

        Args:
            grid_coords: (B, 1, 3) block coordinates, as `items` returns them.
            cell_coords: (1, M, 3) cell coordinates within a block.

        Raises:
            ValueError: A position is too far from the world's origin for float32 to tell cells
                apart, which is from 2^22 cells on. Call `double()` on the grid first.
        """
        cells = (grid_coords.long() * self.grid_dim + cell_coords).reshape(-1, 3)
        return self._cells_to_world(cells)

    def _cells_to_world(self, cells: Tensor) -> Tensor:
        positions: Tensor = torch.ops.sceneops.grid_cell_to_world(
            cells, self._position_dtype(), self.cell_size, self.origin
        )
        return positions

    @torch.jit.export
    def get_bbox(self, force_recompute: bool = False) -> tuple[Tensor, Tensor]:
        """Returns the low and the high (3,) world corner of the box around the allocated blocks.

        Both are zero if there are no blocks. The box is never cached, so torch-ash's
        `force_recompute` is ignored. On CUDA a float32 result synchronises.
        """
        _, keys, live, _, _ = self.engine._state()
        keys, live = torch.ops.sceneops.hash_copy(keys, [keys, live])
        blocks, live = keys.long(), live[:, None]
        low = torch.where(live, blocks, blocks.amax()).amin(0)
        high = torch.where(live, blocks, blocks.amin()).amax(0) + 1
        box = torch.stack([low, high]) * live.any()
        corners = self._cells_to_world(box * self.grid_dim)
        return corners[0], corners[1]

    @torch.jit.export
    def grids_in_bound(self, grid_coords: Tensor) -> Tensor:
        """Returns those of the (B, 3) block coordinates that lie inside a bounded grid.

        Other grids return them all. In a bounded grid on CUDA, the call synchronises.
        """
        if self.extent == 0:
            return grid_coords
        is_inside = (grid_coords >= 0).all(-1)
        for axis, extent in enumerate(self._extents()):
            is_inside = is_inside & (grid_coords.select(-1, axis) < extent)
        return grid_coords[is_inside]

    @torch.jit.export
    def construct_grid_neighbor_lut_(self, radius: int = 1, bidirectional: bool = False) -> None:
        """Does nothing. torch-ash needs this call, but here interpolation uses no lookup table."""

    def extra_repr(self) -> str:
        """Lists the feature width, block size and cell size for `print(module)`."""
        return (
            f"embedding_dim={self.embedding_dim}, grid_dim={self.grid_dim}, "
            f"cell_size={self.cell_size}"
        )


class _PlacedGrid(SparseDenseGrid):
    """The base class of the grids that have a cell size and an origin."""

    @torch.jit.export
    def transform_world_to_cell(self, x: Tensor) -> Tensor:
        """Converts (N, 3) world positions to cell units: `(x - origin) / cell_size`.

        It rounds as the kernels do, and is differentiable. Half types give float32, and integers
        float64. On CUDA the call synchronises.
        """
        wide = (
            x.to(torch.promote_types(x.dtype, torch.float32))
            if x.is_floating_point()
            else x.double()
        )
        origin = torch.tensor(self.origin, dtype=wide.dtype, device=x.device)
        # On CUDA, torch would divide by a number through its reciprocal.
        return (wide - origin) / torch.full_like(origin, self.cell_size)

    @torch.jit.export
    def transform_cell_to_world(self, x: Tensor) -> Tensor:
        """Converts (N, 3) positions in cells to world units: `x * cell_size + origin`.

        It is differentiable. Half types give float32, and integers give what `cell_to_world` does.
        On CUDA the call may synchronise.
        """
        if not x.is_floating_point():
            return self._cells_to_world(x.reshape(-1, 3)).view_as(x)
        scaled = x.to(torch.promote_types(x.dtype, self._least_position_dtype())) * self.cell_size
        return scaled + torch.tensor(self.origin, dtype=scaled.dtype, device=x.device)


class UnBoundedSparseDenseGrid(_PlacedGrid):
    """A `SparseDenseGrid` with cells of a given size, which can allocate blocks anywhere.

    Args:
        in_dim: The number of spatial dimensions, which must be 3.
        num_embeddings: The most blocks that the grid holds.
        embedding_dim: The number of features in a cell.
        grid_dim: The number of cells along each side of a block, at most 1024.
        cell_size: The side of a cell, in world units.
        device: The device of the grid.
        key_dtype: The dtype of block coordinates, `torch.int32` or `torch.int64`.
        grow: Whether allocating blocks enlarges a grid that is too small.

    Attributes:
        bbox_min: The low corner that `compute_bbox_` last stored, or None.
        bbox_max: The high corner that `compute_bbox_` last stored, or None.
    """

    bbox_min: Tensor | None
    bbox_max: Tensor | None

    def __init__(
        self,
        in_dim: int,
        num_embeddings: int,
        embedding_dim: int,
        grid_dim: int,
        cell_size: float = 0.01,
        device: Device = "cpu",
        key_dtype: torch.dtype = torch.int32,
        *,
        grow: bool = False,
    ) -> None:
        super().__init__(
            in_dim, num_embeddings, embedding_dim, grid_dim, device, key_dtype, grow=grow
        )
        self._set_geometry(float(cell_size), self.origin, 0)
        self.bbox_min = None
        self.bbox_max = None

    @torch.jit.export
    def compute_bbox_(self) -> None:
        """Stores the present result of `get_bbox` in `bbox_min` and `bbox_max`."""
        low, high = self.get_bbox(True)
        self.bbox_min = low
        self.bbox_max = high


class BoundedSparseDenseGrid(_PlacedGrid):
    """A `SparseDenseGrid` that covers a box, and allocates no blocks outside it.

    Cells are cubes. Along the box's shortest side the first and the last cell lie on its faces, so
    `cell_size` is that side over `sparse_grid_dim * grid_dim - 1`. A longer side has as many blocks
    as are needed to cover it.

    Args:
        in_dim: The number of spatial dimensions, which must be 3.
        num_embeddings: The most blocks that the grid holds.
        embedding_dim: The number of features in a cell.
        grid_dim: The number of cells along each side of a block, at most 1024.
        sparse_grid_dim: The number of blocks along the box's shortest side.
        bbox_min: The box's low corner in world units. None means (-1, -1, -1).
        bbox_max: The box's high corner. None means (1, 1, 1).
        device: The device of the grid. None means that of `bbox_min` if it is a tensor, and else
            the CPU.
        key_dtype: The dtype of block coordinates, `torch.int32` or `torch.int64`.
        grow: Whether allocating blocks enlarges a grid that is too small.
    """

    far_corner: list[float]

    def __init__(
        self,
        in_dim: int,
        num_embeddings: int,
        embedding_dim: int,
        grid_dim: int = 8,
        sparse_grid_dim: int = 128,
        bbox_min: Tensor | Sequence[float] | None = None,
        bbox_max: Tensor | Sequence[float] | None = None,
        device: Device | None = None,
        key_dtype: torch.dtype = torch.int32,
        *,
        grow: bool = False,
    ) -> None:
        if device is None:
            device = bbox_min.device if isinstance(bbox_min, Tensor) else "cpu"
        super().__init__(
            in_dim, num_embeddings, embedding_dim, grid_dim, device, key_dtype, grow=grow
        )
        low, high = _corner("bbox_min", bbox_min, -1), _corner("bbox_max", bbox_max, 1)
        if not (low < high).all():
            raise ValueError(f"bbox_min must lie below bbox_max, but got {low} and {high}")
        if sparse_grid_dim * grid_dim < 2:
            raise ValueError(
                f"sparse_grid_dim must give each side two cells or more, but got {sparse_grid_dim}"
            )
        self.sparse_grid_dim = int(sparse_grid_dim)
        self.far_corner = high.tolist()
        cell_size = float(((high - low) / (self.sparse_grid_dim * self.grid_dim - 1)).min())
        self._set_geometry(cell_size, low.tolist(), self.sparse_grid_dim)

    @property
    def bbox_min(self) -> Tensor:
        """The (3,) low corner of the box in world units, as a new tensor on the grid's device."""
        return torch.tensor(self.origin, dtype=self._position_dtype(), device=self.device)

    @property
    def bbox_max(self) -> Tensor:
        """The (3,) high corner of the box in world units, as a new tensor on the grid's device."""
        return torch.tensor(self.far_corner, dtype=self._position_dtype(), device=self.device)

    @torch.jit.export
    def get_bbox(self, force_recompute: bool = False) -> tuple[Tensor, Tensor]:
        """Returns `(bbox_min, bbox_max)`, whichever blocks are allocated.

        `force_recompute` is ignored. On CUDA the call synchronises.
        """
        return self.bbox_min, self.bbox_max

    def _extents(self) -> list[int]:
        sides = [self.far_corner[axis] - self.origin[axis] for axis in range(3)]
        steps = self.sparse_grid_dim * self.grid_dim - 1
        # 1e-3 absorbs rounding between sides that should be equal, and 4e18 fits an int64.
        last_cells = [math.ceil(min(side / min(sides) * steps - 1e-3, 4e18)) for side in sides]
        return [last // self.grid_dim + 1 for last in last_cells]

    @torch.jit.export
    def dense_init_(self) -> None:
        """Allocates every block of the box. On CUDA it synchronises.

        Raises:
            RuntimeError: The blocks do not fit, and the grid does not grow. None is allocated.
        """
        extents = self._extents()
        # Check the capacity first, since listing the blocks takes time and memory.
        count = float(extents[0]) * extents[1] * extents[2]
        if count > self.capacity and not self.grow:
            raise RuntimeError(
                f"the grid has capacity {self.capacity}, but dense_init_ needs "
                f"{extents[0]} x {extents[1]} x {extents[2]} blocks"
            )
        self.reserve(int(min(count, 4e18)))
        blocks = _dense_coords(extents, self.device).to(self.engine.stored_keys.dtype)
        self._assign(blocks)


def _refuse_transforms(names: Container[str]) -> None:
    for name in ("transform_world_to_cell", "transform_cell_to_world"):
        if name in names:
            raise TypeError(
                f"the kernels would ignore another {name}: set cell_size and origin, or transform "
                "the positions before the grid gets them"
            )


def _corner(name: str, given: Tensor | Sequence[float] | None, default: float) -> Tensor:
    if given is None:
        return torch.full((3,), default, dtype=torch.float32, device="cpu")
    dtype = None if isinstance(given, Tensor) else torch.float64
    corner = torch.as_tensor(given, dtype=dtype, device="cpu").detach()
    if corner.numel() != 3 or not corner.isfinite().all():
        raise ValueError(f"{name} must be three finite numbers, but got {given}")
    return corner.flatten().to(torch.promote_types(corner.dtype, torch.float32))


def _dense_coords(sides: list[int], device: torch.device) -> Tensor:
    """Returns all integer (x, y, z) from 0 up to `sides`, exclusive, with x varying fastest."""
    width, height, depth = sides
    index = torch.arange(width * height * depth, device=device)
    return torch.stack([index % width, index // width % height, index // (width * height)], 1)
