"""The grids' methods for ray sampling, filtering, TSDF fusion and marching cubes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor

from sceneops import _method_operators as operators
from sceneops._grid_state import GridState
from sceneops._hash_rows import writable
from sceneops._mesh import Mesh

AtVertices = Callable[[Tensor], Tensor]


class Reconstruction(GridState):
    """The base class that gives the grids their reconstruction methods, which have no gradients.

    In the shapes, C is the capacity in blocks, M the cells in a block, and F the features in a
    cell.
    """

    if TYPE_CHECKING:
        grid_dim: int

    def _map(self) -> tuple[Tensor, Tensor, Tensor, Tensor, int]:
        """Checks the geometry, and returns the arguments that all of the operators share."""
        self._check_geometry()
        slots, keys, live, _, meta = self.engine._state()
        return slots, keys, live, meta, self.grid_dim

    def _position_dtype(self) -> torch.dtype:
        return torch.promote_types(self.embeddings.dtype, self._least_position_dtype())

    def _least_position_dtype(self) -> torch.dtype:
        """Returns float32, or float64 if float32 cannot tell cells apart at the grid's origin."""
        furthest = max([abs(coordinate) for coordinate in self.origin])
        return torch.float32 if furthest < 4194304 * self.cell_size else torch.float64  # 2^22

    @torch.jit.export
    def ray_find_near_far(
        self, rays_o: Tensor, rays_d: Tensor, t_min: float, t_max: float, t_step: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Finds where each ray first enters an allocated block, and where it last leaves one.

        A ray's position is `rays_o + t * rays_d`. The call does not synchronise with the GPU.

        Args:
            rays_o: (N, 3) origins in world units.
            rays_d: (N, 3) directions, which need not be normalised.
            t_min: The least t to consider.
            t_max: The greatest t to consider, which may be infinite.
            t_step: Ignored. It is torch-ash's marching step, but this traversal is exact.

        Returns:
            `(near, far)`, the two (N,) values of t, with no gradient. They are float64 if either
            tensor is, and else float32. A ray that hits no block gets `-cell_size` and `t_max`.
        """
        near, far = operators.grid_ray_find_near_far(
            self.engine.moved(rays_o),
            self.engine.moved(rays_d),
            *self._map(),
            t_min,
            t_max,
            self.cell_size,
            self.origin,
            True,
        )
        return near, far

    @torch.jit.export
    def ray_sample(
        self,
        rays_o: Tensor,
        rays_d: Tensor,
        rays_near: Tensor,
        rays_far: Tensor,
        max_samples_per_ray: int,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Cuts the parts of each ray that lie in allocated blocks into intervals to render.

        An interval is at most 0.7 cells long, unless `max_samples_per_ray` forces longer ones. On
        CUDA the call synchronises, because the number S of intervals depends on the data.

        Args:
            rays_o: (N, 3) origins in world units.
            rays_d: (N, 3) directions, which need not be normalised.
            rays_near: (N,) values of t at which to start, such as those of `ray_find_near_far`. A
                ray with exactly `-cell_size`, the mark of a miss, gets no intervals.
            rays_far: (N,) values of t at which to stop.
            max_samples_per_ray: The most intervals on one ray.

        Returns:
            `(ray_indices, t_nears, t_fars, prefix)`, with no gradient. The first three are (S,) and
            hold each interval's int64 ray, its start and its end, sorted by ray and then by t.
            `prefix` (N,), int64, is the inclusive prefix sum of the rays' interval counts.
        """
        ray_indices, t_nears, t_fars, prefix = operators.grid_ray_sample(
            self.engine.moved(rays_o),
            self.engine.moved(rays_d),
            self.engine.moved(rays_near),
            self.engine.moved(rays_far),
            *self._map(),
            max_samples_per_ray,
            self.cell_size,
            self.origin,
        )
        return ray_indices, t_nears, t_fars, prefix

    @torch.jit.export
    def uniform_sample(self, num_samples: int, space: str = "occupied") -> Tensor:
        """Draws world positions uniformly from the allocated blocks, with torch's generator.

        On CUDA the call synchronises, except while a CUDA graph captures it.

        Args:
            num_samples: N, the number of positions.
            space: Must be "occupied". As in torch-ash, "empty" raises `NotImplementedError`.

        Returns:
            (N, 3) positions: float64 for a float64 grid, and else float32.

        Raises:
            ValueError: The grid has no blocks, or they are too far from the origin for float32.
        """
        if space == "empty":
            raise NotImplementedError("only the occupied space can be sampled")
        if space != "occupied":
            raise ValueError(f"space must be occupied, but got {space}")
        positions: Tensor = operators.grid_uniform_sample(
            num_samples, *self._map(), self._position_dtype(), self.cell_size, self.origin
        )
        return positions

    def ray_init_(self, *arguments: Any, **options: Any) -> NoReturn:
        """Raises `NotImplementedError`, as in torch-ash. Use `spatial_init_` or `depth_init_`."""
        raise NotImplementedError("allocate blocks with spatial_init_ or depth_init_")

    @torch.jit.export
    def convolution(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Applies a depthwise 3-D convolution to a field on the grid's cells, across block borders.

        Unallocated blocks count as zero. The call does not synchronise with the GPU.

        Args:
            inputs: A (C, M, F) field, laid out like `embeddings`.
            weights: A (K, K, K, F) kernel with the axes z, y, x, channel. K is odd and at most 45.

        Returns:
            A tensor like `inputs`, with no gradient. The rows of unallocated blocks are zero.
        """
        outputs: Tensor = torch.ops.sceneops.grid_convolution(
            self.engine.moved(inputs), self.engine.moved(weights), *self._map()
        )
        return outputs

    @torch.jit.export
    def gaussian_filter_(self, size: int, sigma: float) -> None:
        """Blurs every channel of `embeddings` in place, without synchronising with the GPU.

        Unallocated blocks count as zero, so values shrink next to them.

        Args:
            size: The side of the window, in cells. It is odd and at most 45.
            sigma: How many standard deviations the window spans on each side of its centre. This is
                a cut-off and not the Gaussian's width: a small value gives a box filter.
        """
        operators.grid_gaussian_filter_(writable(self.embeddings), *self._map(), size, sigma)

    @torch.jit.export
    def integrate_(
        self,
        depth: Tensor,
        intrinsics: Tensor,
        world_to_camera: Tensor,
        truncation: float,
        color: Tensor | None = None,
        depth_scale: float = 1.0,
        depth_max: float | None = None,
    ) -> None:
        """Fuses a depth image into `embeddings` in place, as a truncated signed distance (TSDF).

        Only allocated blocks are updated, so call `depth_init_` first. Channel 0 holds the mean of
        the signed distance over `truncation`, capped at 1, and channel 1 the number of samples.
        With `color`, channels 2 to 4 hold the mean RGB. The grid must have that many channels.

        On CUDA the call synchronises only if a matrix is on the GPU, or the grid has a half type.

        Args:
            depth: An (H, W) image of distances along the camera's z axis. Pixels that are not
                finite and positive are skipped. So are 65535 and the dtype's greatest value in an
                integer image, which sensors use for no reading.
            intrinsics: The (3, 3) camera matrix, with OpenCV's axes: x right, y down, z ahead, and
                pixel centres on integers.
            world_to_camera: The (4, 4) or (3, 4) extrinsic matrix.
            truncation: The truncation distance, in world units. Cells further than this behind the
                surface are not updated.
            color: An optional (H, W, 3) image. uint8 is scaled to 0..1.
            depth_scale: `depth` is divided by this to give world units, such as 1000 for a depth in
                millimetres and a world in metres.
            depth_max: Depths beyond this, in world units, are skipped. None means no limit.

        Raises:
            ValueError: A matrix is not a valid camera, or a cell of a half-precision grid already
                holds as many samples as it can average: 256 in float16, and 32 in bfloat16.
        """
        operators.grid_integrate_(
            writable(self.embeddings),
            self.engine.moved(depth),
            intrinsics,
            world_to_camera,
            *self._map(),
            truncation,
            None if color is None else self.engine.moved(color),
            depth_scale,
            self.cell_size,
            self.origin,
            depth_max,
        )

    @torch.jit.export
    def extract_surface(
        self,
        tsdfs: Tensor,
        weights: Tensor,
        iso_value: float = 0.0,
        weight_thr: float = 1.0,
        vertices_only: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Runs `marching_cubes` without callbacks, in a form that can be scripted and compiled.

        The arguments are those of `marching_cubes`. On CUDA the call synchronises.

        Returns:
            `(vertices, triangles)`: (V, 3) world positions, and (T, 3) int64 indices into them.
        """
        if tsdfs.dim() == 3 and weights.dim() == 3:
            tsdfs, weights = tsdfs.squeeze(2), weights.squeeze(2)
        vertices, triangles = operators.grid_marching_cubes(
            self.engine.moved(tsdfs),
            self.engine.moved(weights),
            *self._map(),
            iso_value,
            weight_thr,
            vertices_only,
            self.cell_size,
            self.origin,
        )
        return vertices, triangles

    def marching_cubes(
        self,
        tsdfs: Tensor,
        weights: Tensor,
        color_fn: AtVertices | None = None,
        normal_fn: AtVertices | None = None,
        iso_value: float = 0.0,
        weight_thr: float = 1.0,
        vertices_only: bool = False,
    ) -> Mesh:
        """Extracts the surface on which a field equals `iso_value`, as a triangle mesh.

        On CUDA the call synchronises. In TorchScript, use `extract_surface`.

        Args:
            tsdfs: The (C, M) or (C, M, 1) field, such as `embeddings[..., 0]` after `integrate_`.
            weights: The field's weights in the same shape, such as `embeddings[..., 1]`.
            color_fn: An optional function from the (V, 3) vertices to their (V, 3) colours.
            normal_fn: An optional function from the (V, 3) vertices to their (V, 3) normals.
            iso_value: The level of the surface. Lower values are inside, and triangles face
                outside.
            weight_thr: A cube is used only if all 8 corners are allocated, finite and have at least
                this weight.
            vertices_only: Whether to return a point cloud instead. It has a point on each edge
                whose ends have enough weight and lie strictly on opposite sides of the surface.

        Returns:
            A `Mesh` in world units, with no gradient, which is empty if there is no surface. Its
            vertices are float64 for a float64 field, and else float32.
        """
        vertices, triangles = self.extract_surface(
            tsdfs, weights, iso_value, weight_thr, vertices_only
        )
        colors = _at_vertices("color_fn", color_fn, vertices)
        normals = _at_vertices("normal_fn", normal_fn, vertices)
        return Mesh(vertices, triangles, colors, normals, bool(vertices_only))


def _at_vertices(name: str, function: AtVertices | None, vertices: Tensor) -> Tensor | None:
    if function is None:
        return None
    if len(vertices) == 0:
        return torch.empty_like(vertices)
    values = function(vertices.clone())  # It may change them, or make them require a gradient.
    if not isinstance(values, Tensor) or values.shape != vertices.shape:
        found = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ValueError(f"{name} must return shape {list(vertices.shape)}, but got {found}")
    return values.detach()
