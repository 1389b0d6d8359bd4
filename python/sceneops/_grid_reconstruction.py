"""The grids' methods for rays, filters, depth images and meshes."""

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
    """A base of `SparseDenseGrid`. No result has a gradient."""

    if TYPE_CHECKING:
        grid_dim: int

    def _map(self) -> tuple[Tensor, Tensor, Tensor, Tensor, int]:
        """The arguments that all of the operators share."""
        self._check_geometry()
        slots, keys, live, _, meta = self.engine._state()
        return slots, keys, live, meta, self.grid_dim

    def _position_dtype(self) -> torch.dtype:
        return torch.promote_types(self.embeddings.dtype, self._least_position_dtype())

    def _least_position_dtype(self) -> torch.dtype:
        """float32, unless that cannot tell cells apart even at the grid's own origin."""
        furthest = max([abs(coordinate) for coordinate in self.origin])
        return torch.float32 if furthest < 4194304 * self.cell_size else torch.float64  # 2^22

    @torch.jit.export
    def ray_find_near_far(
        self, rays_o: Tensor, rays_d: Tensor, t_min: float, t_max: float, t_step: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """(near, far): where (N, 3) rays first enter a live block, and last leave one.

        Both are a t of `rays_o + t * rays_d` from `t_min` to `t_max`. A miss has near `-cell_size`
        and far `t_max`. The traversal is exact, so it ignores `t_step`.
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
        """(ray_indices, t_nears, t_fars, prefix): intervals that cover the rays' live blocks.

        They are in order of ray and then of t, and `prefix` is their inclusive running count.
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
        """(N, 3) world positions, uniform over the live blocks."""
        if space == "empty":
            raise NotImplementedError("only the occupied space can be sampled")
        if space != "occupied":
            raise ValueError(f"space must be occupied, but got {space}")
        positions: Tensor = operators.grid_uniform_sample(
            num_samples, *self._map(), self._position_dtype(), self.cell_size, self.origin
        )
        return positions

    def ray_init_(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("allocate blocks with spatial_init_ or depth_init_")

    @torch.jit.export
    def convolution(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Each channel of (C, M, F) inputs under (K, K, K, F) weights, with z slowest and K odd.

        Absent blocks count as zero, and unused rows come out zero.
        """
        outputs: Tensor = torch.ops.sceneops.grid_convolution(
            self.engine.moved(inputs), self.engine.moved(weights), *self._map()
        )
        return outputs

    @torch.jit.export
    def gaussian_filter_(self, size: int, sigma: float) -> None:
        """Blurs every channel over `size` cells a side. Borders are not renormalised.

        `sigma` is a cut-off, not a width: the window spans so many deviations either way.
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
        """Fuses a depth image into the live blocks. `depth_init_` allocates those that it needs.

        The first channels are running means: signed distance over truncation, weight, and RGB.

        Args:
            depth: (H, W), along the camera's z. Those not finite and positive are skipped, as are
                an integer dtype's greatest value and the integer 65535, which mean no reading.
            intrinsics: (3, 3), for x right and y down, with pixel centres on whole numbers.
            world_to_camera: (4, 4) or (3, 4). Both matrices are best left on the CPU.
            truncation: In world units. Cells further than this behind the surface stay as they are.
            color: (H, W, 3). uint8 is scaled to run from 0 to 1.
            depth_scale: What `depth` is divided by to give world units.
            depth_max: In world units. Depths beyond it are skipped.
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
        """The (vertices, triangles) of `marching_cubes`, for scripts and compilers."""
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
        """The surface where a field crosses `iso_value`, in world units, facing rising values.

        Args:
            tsdfs: The (C, M) field, such as a channel of `embeddings`.
            weights: (C, M). A cube is used if all 8 corners have at least `weight_thr`. Both
                fields may be (C, M, 1) instead.
            color_fn: From (V, 3) vertices to their colours.
            normal_fn: From (V, 3) vertices to their normals.
            iso_value: Values below it are inside.
            weight_thr: The least weight.
            vertices_only: Gives a point for each edge whose ends have enough weight and lie
                strictly on either side, and no triangles.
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
