"""Reads LiDAR sweeps as the points that a detector takes."""

import io
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .raw_sweeps import MOST_COLUMNS, parse_rows

SWEEP_SUFFIXES = (".bin", ".npy", ".pcd", ".ply")

# In order of preference. CloudCompare puts "scalar_" before a field's name.
_INTENSITY_FIELDS = ("intensity", "reflectance", "reflectivity", "remission", "i")

_Columns = list[NDArray[Any]]  # x, y, z, and the intensity if there is one.


@dataclass(frozen=True)
class Sweep:
    """The valid points of a LiDAR sweep.

    Attributes:
        points: float32 (N, 4) rows of x, y, z and reflectance in 0..1, in the file's order.
        max_intensity: What the file's intensities were divided by. It is None if the file has
            none, and the reflectance is then 0.
    """

    points: NDArray[np.float32]
    max_intensity: float | None


def read_sweep(
    path: str | os.PathLike[str], columns: int | None = None, max_intensity: float | None = None
) -> Sweep:
    """Reads a .bin, .npy, .pcd or .ply file.

    Missing returns, which sensors store as NaN or as a point at the origin, are dropped.

    Args:
        path: The file. Its suffix selects the format, and any other than these means .bin.
        columns: The number of float32 values in a row of a .bin file. By default it is inferred.
        max_intensity: The intensity that stands for a reflectance of 1. By default it is 1 or 255,
            whichever the values show.

    Raises:
        ValueError: The file is damaged or holds no points with x, y and z, or its values do not
            show what an argument leaves open.
        OSError: The file cannot be read.
        ModuleNotFoundError: A .pcd file needs pypcd4, and a .ply file trimesh.
    """
    if columns is not None and columns < 3:
        raise ValueError(f"expected --columns of 3 or more, got {columns}")
    if max_intensity is not None and not 0 < max_intensity < np.inf:
        raise ValueError(f"expected a positive --max-intensity, got {max_intensity}")
    content = Path(path).read_bytes()
    parse = {".npy": _parse_npy, ".pcd": _parse_pcd, ".ply": _parse_ply}.get(
        Path(path).suffix.lower(), lambda raw: list(parse_rows(raw, columns).T[:4])
    )
    try:
        return _clean(parse(content), max_intensity)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _parse_npy(content: bytes) -> _Columns:
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except Exception as error:  # Its header is Python source, which fails in many ways.
        raise ValueError(f"cannot be read as a NumPy array: {error}") from None
    if array.dtype.names:
        return _pick_fields({name: array[name] for name in array.dtype.names})
    if array.ndim == 2 and array.shape[1] > MOST_COLUMNS:  # A row for each field.
        array = array.T
    if array.ndim not in (2, 3) or not 3 <= array.shape[-1] <= MOST_COLUMNS:
        raise ValueError(f"expected rows of x, y, z and intensity, got the shape {array.shape}")
    if array.dtype.kind not in "fiu":
        raise ValueError(f"expected real numbers, got {array.dtype}")
    return list(array.reshape(-1, array.shape[-1]).T[:4])


def _parse_pcd(content: bytes) -> _Columns:
    from pypcd4 import PointCloud  # Late, because it is optional.

    if b"\nDATA ascii" in content[:4096]:  # PCL takes any white space, and pypcd4 single spaces.
        content = b"\n".join(b" ".join(line.split()) for line in content.splitlines())
    try:
        cloud = PointCloud.from_fileobj(io.BytesIO(content))
    except Exception as error:  # It raises whatever its parsing runs into.
        raise ValueError(f"cannot be read as PCD: {error}") from None
    rows = cloud.pc_data
    return _pick_fields({name: rows[name] for name in rows.dtype.names}, cloud.metadata.points)


def _parse_ply(content: bytes) -> _Columns:
    from trimesh.exchange.ply import load_ply  # Late, because it is optional.

    # PCL writes an element without properties, on which trimesh fails.
    content = re.sub(rb"element face 0\r?\n(?=element|end_header)", b"", content, count=1)
    try:
        mesh = load_ply(io.BytesIO(content), fix_texture=False, skip_materials=True)
        vertex = mesh["metadata"]["_ply_raw"]["vertex"]
        fields = {
            name: vertex["data"][name] if vertex["length"] else np.empty(0)
            for name in vertex["properties"]
        }
    except Exception as error:  # It raises whatever its parsing runs into.
        raise ValueError(f"cannot be read as PLY: {error}") from None
    return _pick_fields(fields, vertex["length"])


def _pick_fields(fields: Mapping[str, NDArray[Any]], stated: int | None = None) -> _Columns:
    """Finds the columns by their names, and checks their length against the header's."""
    named = {name.lower().removeprefix("scalar_"): x.reshape(-1) for name, x in fields.items()}
    if not named.keys() >= set("xyz"):
        raise ValueError(f"expected the fields x, y and z, got {', '.join(fields)}")
    if stated not in (None, len(named["x"])):
        raise ValueError(f"has {len(named['x']):,} points, but its header says {stated:,}")
    return [named[name] for name in (*"xyz", *_INTENSITY_FIELDS) if name in named][:4]


def _clean(columns: _Columns, max_intensity: float | None) -> Sweep:
    """Drops the missing returns, and scales the intensity."""
    with np.errstate(over="ignore", invalid="ignore"):
        x, y, z, *rest = (np.ascontiguousarray(column, np.float32) for column in columns)
    has_intensity = bool(rest) and not (len(x) and np.isnan(rest[0]).all())
    intensity = rest[0] if has_intensity else np.zeros_like(x)
    is_return = (x != 0) | (y != 0) | (z != 0)
    for column in (x, y, z, intensity):
        is_return &= np.abs(column) < np.finfo(np.float32).max
    x, y, z, intensity = (column[is_return] for column in (x, y, z, intensity))
    scale = max_intensity or _evident_max_intensity(intensity)
    points = np.stack([x, y, z, intensity / np.float32(scale)], axis=1)
    return Sweep(points, scale if has_intensity else None)


def _evident_max_intensity(intensity: NDArray[np.float32]) -> float:
    # Retroreflectors exceed the scale of some sensors, so a few points may.
    for scale in (1, 255):
        if np.count_nonzero(np.abs(intensity) > scale) <= len(intensity) // 100:
            return scale
    raise ValueError(
        f"its intensities reach {np.abs(intensity).max():g}, so they are neither in 0..1 nor in "
        "0..255; give the sensor's full scale with --max-intensity"
    )
