"""The sparse-dense grids, with torch-ash's arguments."""

import math
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sceneops import _method_operators as operators
from sceneops._grid_reconstruction import Reconstruction
from sceneops._hash_engine import ASHEngine, Device

Blocks = tuple[Tensor, Tensor, Tensor, Tensor]


class SparseDenseGrid(Reconstruction):
    """Dense blocks of learned cells, allocated through a hash map. World units are cells.

    Args:
        in_dim: Must be 3.
        num_embeddings: The most blocks.
        embedding_dim: The features of a cell.
        grid_dim: The cells along each side of a block.
        device: As for `ASHEngine`, like the rest.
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
        self._place(1.0, [0.0, 0.0, 0.0], 0)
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

    def _place(self, cell_size: float, origin: list[float], extent: int) -> None:
        """`extent` is the number of blocks along each side of a bounded grid, and else 0."""
        torch.ops.sceneops._check_grid_blocks(
            torch.empty(0, 3), self.grid_dim, torch.int32, 0, cell_size, origin, extent
        )
        self.cell_size = float(cell_size)
        self.origin = origin
        self.extent = extent

    @property
    def num_embeddings(self) -> int:
        return self.capacity

    @property
    def cell_indices(self) -> Tensor:
        return torch.arange(self.num_cells_per_grid, device=self.device)

    @property
    def cell_coords(self) -> Tensor:
        return _box([self.grid_dim] * 3, self.device).int()

    @torch.jit.export
    def transform_world_to_cell(self, x: Tensor) -> Tensor:
        return x

    @torch.jit.export
    def transform_cell_to_world(self, x: Tensor) -> Tensor:
        return x

    def forward(
        self, x: Tensor, interpolation: str = "smooth_step", mask_all_corners: bool = True
    ) -> tuple[Tensor, Tensor]:
        """The (N, F) features at (N, 3) world positions, and whether each row was read.

        A row is zero, with no gradient, unless every corner that it reads exists.

        Args:
            x: The positions.
            interpolation: "nearest" (the cell that floor selects), "linear" or "smooth_step".
            mask_all_corners: If False, the mask tells only whether the position's block exists.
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
        """(grid_indices, cell_indices, offsets, masks) for (N, 3) positions in cells."""
        engine = self.engine
        grid_indices, cell_indices, offsets, masks = torch.ops.sceneops.grid_query(
            engine.moved(x), engine.slots, engine.stored_keys, engine.meta, self.grid_dim
        )
        return grid_indices, cell_indices, offsets, masks

    @torch.jit.export
    def spatial_init_(
        self, points: Tensor, dilation: int = 1, bidirectional: bool = False
    ) -> Blocks:
        """Allocates the blocks of (N, 3) world points, and lists them all as `items` would.

        It adds the blocks up to `dilation` after each, or if `bidirectional` on either side. Points
        that are not finite are skipped.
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
        """Allocates the blocks within `truncation` of a depth image, and lists them like `items`.

        The arguments are those of `integrate_`, and it skips the same depths.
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
        """The blocks along each side of a bounded grid. Any other has none."""
        return []

    def _max_blocks(self) -> int:
        """What the grid can hold, or 0 for no limit. A trace would keep today's capacity."""
        return 0 if self.grow or torch.jit.is_tracing() else self.capacity

    def _allocate(self, blocks: Tensor) -> Blocks:
        # Whatever may run out of memory comes before the insert.
        cell_coords, cell_indices = self.cell_coords[None], self.cell_indices[None]
        self._check_geometry()
        return blocks[:, None], cell_coords, self._assign(blocks)[:, None], cell_indices

    @torch.jit.export
    def prune_(self, grid_coords: Tensor) -> None:
        """Frees (B, 3) or (B, 1, 3) blocks, and zeros their cells and their training state."""
        blocks = grid_coords.squeeze(1) if grid_coords.dim() == 3 else grid_coords
        self.engine._erase(blocks, self._rows(), False)

    @torch.jit.export
    def items(self) -> Blocks:
        """grid_coords (B, 1, 3), cell_coords (1, M, 3), grid_indices (B, 1), cell_indices (1, M)"""
        blocks, indices = self.engine.items()
        return blocks[:, None], self.cell_coords[None], indices[:, None], self.cell_indices[None]

    @torch.jit.export
    def cell_to_world(self, grid_coords: Tensor, cell_coords: Tensor) -> Tensor:
        """The (B * M, 3) world positions of the cells that `items` lists."""
        cells = (grid_coords.long() * self.grid_dim + cell_coords).reshape(-1, 3)
        return self._rounded_to_world(cells)

    def _rounded_to_world(self, cells: Tensor) -> Tensor:
        positions: Tensor = torch.ops.sceneops.grid_cell_to_world(
            cells, self._position_dtype(), self.cell_size, self.origin
        )
        return positions

    @torch.jit.export
    def get_bbox(self, force_recompute: bool = False) -> tuple[Tensor, Tensor]:
        """The corners of the box around the present blocks, or zeros if there are none."""
        _, keys, live, _, _ = self.engine._state()
        keys, live = torch.ops.sceneops.hash_copy(keys, [keys, live])
        blocks, live = keys.long(), live[:, None]
        low = torch.where(live, blocks, blocks.amax()).amin(0)
        high = torch.where(live, blocks, blocks.amin()).amax(0) + 1
        box = torch.stack([low, high]) * live.any()
        corners = self._rounded_to_world(box * self.grid_dim)
        return corners[0], corners[1]

    @torch.jit.export
    def grids_in_bound(self, grid_coords: Tensor) -> Tensor:
        """The rows that a bounded grid can hold; all of them in any other."""
        if self.extent == 0:
            return grid_coords
        is_inside = (grid_coords >= 0).all(-1)
        for axis, extent in enumerate(self._extents()):
            is_inside = is_inside & (grid_coords.select(-1, axis) < extent)
        return grid_coords[is_inside]

    @torch.jit.export
    def construct_grid_neighbor_lut_(self, radius: int = 1, bidirectional: bool = False) -> None:
        """Does nothing: interpolation searches the map itself, so no table can go stale."""

    def extra_repr(self) -> str:
        return (
            f"embedding_dim={self.embedding_dim}, grid_dim={self.grid_dim}, "
            f"cell_size={self.cell_size}"
        )


class _PlacedGrid(SparseDenseGrid):
    """A grid whose world has a unit and an origin of its own."""

    @torch.jit.export
    def transform_world_to_cell(self, x: Tensor) -> Tensor:
        """Rounds as the kernels do."""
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
        if not x.is_floating_point():
            return self._rounded_to_world(x.reshape(-1, 3)).view_as(x)
        scaled = x.to(torch.promote_types(x.dtype, self._least_position_dtype())) * self.cell_size
        return scaled + torch.tensor(self.origin, dtype=scaled.dtype, device=x.device)


class UnBoundedSparseDenseGrid(_PlacedGrid):
    """A `SparseDenseGrid` whose cells measure `cell_size` in the world."""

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
        self._place(float(cell_size), self.origin, 0)
        self.bbox_min = None
        self.bbox_max = None

    @torch.jit.export
    def compute_bbox_(self) -> None:
        """Stores what `get_bbox` gives now."""
        low, high = self.get_bbox(True)
        self.bbox_min = low
        self.bbox_max = high


class BoundedSparseDenseGrid(_PlacedGrid):
    """A `SparseDenseGrid` over a box, with `sparse_grid_dim` blocks along its shortest side.

    The box defaults to [-1, 1]^3. Cells are cubes, and the first and last along the shortest side
    lie on its faces. A longer side has as many blocks as cover it.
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
        self._place(cell_size, low.tolist(), self.sparse_grid_dim)

    @property
    def bbox_min(self) -> Tensor:
        return torch.tensor(self.origin, dtype=self._position_dtype(), device=self.device)

    @property
    def bbox_max(self) -> Tensor:
        return torch.tensor(self.far_corner, dtype=self._position_dtype(), device=self.device)

    @torch.jit.export
    def get_bbox(self, force_recompute: bool = False) -> tuple[Tensor, Tensor]:
        return self.bbox_min, self.bbox_max

    def _extents(self) -> list[int]:
        sides = [self.far_corner[axis] - self.origin[axis] for axis in range(3)]
        steps = self.sparse_grid_dim * self.grid_dim - 1
        # The slack is for sides that differ only by rounding; the cap keeps within int64.
        last_cells = [math.ceil(min(side / min(sides) * steps - 1e-3, 4e18)) for side in sides]
        return [last // self.grid_dim + 1 for last in last_cells]

    @torch.jit.export
    def dense_init_(self) -> None:
        """Allocates every block."""
        extents = self._extents()
        # Listing the blocks takes time and memory, so whatever refuses them comes first.
        count = float(extents[0]) * extents[1] * extents[2]
        if count > self.capacity and not self.grow:
            raise RuntimeError(
                f"the grid has capacity {self.capacity}, but dense_init_ needs "
                f"{extents[0]} x {extents[1]} x {extents[2]} blocks"
            )
        self.reserve(int(min(count, 4e18)))
        blocks = _box(extents, self.device).to(self.engine.stored_keys.dtype)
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


def _box(sides: list[int], device: torch.device) -> Tensor:
    """Every row of three coordinates from 0 and below `sides`, with x fastest."""
    width, height, depth = sides
    index = torch.arange(width * height * depth, device=device)
    return torch.stack([index % width, index // width % height, index // (width * height)], 1)
