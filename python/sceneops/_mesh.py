"""A triangle mesh of tensors, with export to PLY and Open3D."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sceneops._files import open_whole


@dataclass(eq=False)
class Mesh:
    """An indexed triangle mesh, as a grid's `marching_cubes` returns it.

    Attributes:
        vertices: (V, 3) positions.
        triangles: (T, 3) int64 indices into `vertices`, anticlockwise as seen from the front.
        colors: (V, 3) RGB, as uint8 or from 0 to 1, or None.
        normals: (V, 3) vertex normals, or None.
        vertices_only: Whether this is a point cloud, whose triangles are not exported.
    """

    vertices: Tensor
    triangles: Tensor
    colors: Tensor | None = None
    normals: Tensor | None = None
    vertices_only: bool = False

    def save_ply(self, path: str | os.PathLike[str]) -> None:
        """Writes a binary PLY file. A failure leaves any earlier file at `path` as it was.

        Positions are stored as float32 unless they are float64. Colours are clamped to 0..1 and
        stored as bytes.

        Raises:
            ValueError: An attribute has the wrong shape, or a vertex index is out of range.
            OSError: The file cannot be written.
        """
        self._check()
        is_double = self.vertices.dtype == torch.float64
        properties = [f"{'double' if is_double else 'float'} {axis}" for axis in "xyz"]
        columns = [self.vertices if is_double else self.vertices.float()]
        if self.normals is not None:
            properties += [f"float n{axis}" for axis in "xyz"]
            columns.append(self.normals.float())
        if self.colors is not None:
            properties += [f"uchar {name}" for name in ("red", "green", "blue")]
            columns.append(
                (_unit_colors(self.colors).nan_to_num().clamp(0, 1) * 255).round().byte()
            )
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(self.vertices)}"]
        header += [f"property {entry}" for entry in properties]
        elements = [columns]
        if not self.vertices_only:
            header += [
                f"element face {len(self.triangles)}",
                "property list uchar int vertex_indices",
            ]
            elements.append([torch.full((len(self.triangles), 1), 3).byte(), self.triangles.int()])
        with open_whole(path) as stream:
            stream.write("\n".join([*header, "end_header", ""]).encode())
            for element in elements:
                if len(element[0]):
                    stream.write(_records(element).numpy().data)

    def to_open3d(self) -> Any:
        """Returns a CPU copy as an `open3d.t.geometry.TriangleMesh`.

        With `vertices_only` it is a `PointCloud`.

        Raises:
            ImportError: Open3D is not installed.
            ValueError: An attribute has the wrong shape, or a vertex index is out of range.
        """
        self._check()
        try:
            import open3d
        except ImportError as error:
            raise ImportError(f"this needs Open3D (pip install open3d): {error}") from error

        def copied(tensor: Tensor) -> Any:
            return open3d.core.Tensor(tensor.detach().cpu().contiguous().numpy())

        if self.vertices_only:
            geometry = open3d.t.geometry.PointCloud(copied(self.vertices))
            attributes = geometry.point
        else:
            geometry = open3d.t.geometry.TriangleMesh(copied(self.vertices), copied(self.triangles))
            attributes = geometry.vertex
        if self.colors is not None:
            attributes.colors = copied(_unit_colors(self.colors))
        if self.normals is not None:
            attributes.normals = copied(self.normals.to(self.vertices.dtype))
        return geometry

    def to_legacy(self) -> Any:
        """Returns `to_open3d()` as an `open3d.geometry` type, which `open3d.io` can write."""
        return self.to_open3d().to_legacy()

    def _check(self) -> None:
        count = len(self.vertices)
        rows = {
            "vertices": count,
            "triangles": len(self.triangles),
            "colors": count,
            "normals": count,
        }
        for name, size in rows.items():
            tensor = getattr(self, name)
            if tensor is not None and tensor.shape != (size, 3):
                raise ValueError(
                    f"{name} must have shape ({size}, 3), but got {list(tensor.shape)}"
                )
        if ((self.triangles < 0) | (self.triangles > min(count, 2**31) - 1)).any():
            raise ValueError(f"triangles must hold rows of the {count} vertices, below 2^31")


def _unit_colors(colors: Tensor) -> Tensor:
    return colors / 255 if colors.dtype == torch.uint8 else colors.float()


def _records(columns: list[Tensor]) -> Tensor:
    """The bytes of each row of the columns, side by side."""
    return torch.cat(
        [column.detach().cpu().contiguous().view(torch.uint8) for column in columns], 1
    )
