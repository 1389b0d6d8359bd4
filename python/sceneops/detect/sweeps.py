"""Reads LiDAR sweeps as the points that a detector takes."""

import io
import os
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .raw_sweeps import MOST_COLUMNS, parse_rows

SWEEP_SUFFIXES = (".bin", ".npy", ".pcd", ".ply")

# In order of preference. CloudCompare puts "scalar_" before a field's name.
_INTENSITY_FIELDS = ("intensity", "reflectance", "reflectivity", "remission", "i")
_PCD_KEYS = (b"FIELDS", b"SIZE", b"TYPE", b"COUNT", b"WIDTH", b"HEIGHT", b"POINTS", b"DATA")

_Columns = list[NDArray[Any]]  # x, y, z, and the intensity and a fifth if there are any.


@dataclass(frozen=True)
class Sweep:
    """The valid points of a LiDAR sweep.

    Attributes:
        points: float32 (N, 4) rows of x, y, z and reflectance in 0..1, in the file's order.
        max_intensity: What the file's intensities were divided by. It is None if the file has
            none, and the reflectance is then 0.
        ages: float32 (N,) seconds by which each point is older than the newest, in a file that
            joins several sweeps. They are the fifth column, if all of it is from 0 to under 1.
            Otherwise, as for a ring index, they are None.
    """

    points: NDArray[np.float32]
    max_intensity: float | None
    ages: NDArray[np.float32] | None = None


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
        ModuleNotFoundError: A .pcd file needs pypcd4, and a .ply file plyfile.
    """
    if columns is not None and columns < 3:
        raise ValueError(f"expected --columns of 3 or more, got {columns}")
    if max_intensity is not None and not 0 < max_intensity < np.inf:
        raise ValueError(f"expected a positive --max-intensity, got {max_intensity}")
    read = {".npy": _read_npy, ".pcd": _read_pcd, ".ply": _read_ply}.get(
        Path(path).suffix.lower(), lambda raw: list(parse_rows(raw.read(), columns).T[:5])
    )
    try:
        with open(path, "rb") as stream:
            return _clean(read(stream), max_intensity)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_npy(stream: BinaryIO) -> _Columns:
    try:
        array = np.lib.format.read_array(stream, allow_pickle=False)
    except Exception as error:  # Its header is Python source, which fails in many ways.
        raise ValueError(f"cannot be read as a NumPy array: {error}") from None
    if array.dtype.names:
        return _pick_fields(array)
    if array.ndim == 2 and array.shape[1] > MOST_COLUMNS:  # A row for each field.
        array = array.T
    if array.ndim not in (2, 3) or not 3 <= array.shape[-1] <= MOST_COLUMNS:
        raise ValueError(f"expected rows of x, y, z and intensity, got the shape {array.shape}")
    if array.dtype.kind not in "fi":  # Unsigned numbers would be an image's pixels.
        raise ValueError(f"expected a sweep of floats or signed integers, got {array.dtype}")
    return list(array.reshape(-1, array.shape[-1]).T[:5])


def _read_pcd(stream: BinaryIO) -> _Columns:
    from pypcd4 import PointCloud  # Late, because it is optional.

    # PCL also takes older versions, no COUNT, any comments and any white space. pypcd4 does not.
    header: dict[bytes, list[bytes]] = {}
    while b"DATA" not in header and (line := stream.readline()):
        key, *values = line.split() or [b""]
        if key in _PCD_KEYS:
            header[key] = values
    if b"DATA" not in header or b"FIELDS" not in header:
        raise ValueError("is not a PCD file, or its header is cut off")
    header = {b"COUNT": [b"1"] * len(header[b"FIELDS"])} | header
    lines = [[key, *values] for key, values in header.items()]
    if header[b"DATA"] == [b"ascii"]:
        lines += map(bytes.split, stream)
    content = b"".join(b" ".join(words) + b"\n" for words in lines) + stream.read()
    try:
        cloud = PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(content)))
    except Exception as error:  # It raises whatever its parsing runs into.
        raise ValueError(f"cannot be read as PCD: {error}") from None
    rows, stated = cloud.pc_data, cloud.metadata.points
    if rows.size != stated:
        raise ValueError(f"has {rows.size:,} points, but its header says {stated:,}")
    return _pick_fields(rows)


def _read_ply(stream: BinaryIO) -> _Columns:
    from plyfile import PlyData  # Late, because it is optional.

    # An organised cloud from PCL has an empty list for each missing return.
    warnings.filterwarnings("ignore", "loadtxt: input contained no data", module="plyfile")
    header, end, body = stream.read().partition(b"end_header")
    # plyfile takes only ASCII comments, and is fast only on a file that it can map.
    with tempfile.TemporaryFile() as copy:
        copy.writelines([header.decode("ascii", "ignore").encode(), end, body])
        copy.seek(0)
        try:
            rows = PlyData.read(copy)["vertex"].data
        except Exception as error:  # It raises whatever its parsing runs into.
            raise ValueError(f"cannot be read as PLY: {error}") from None
    return _pick_fields(rows)


def _pick_fields(rows: NDArray[np.void]) -> _Columns:
    fields = rows.dtype.names or ()
    named = {field.lower().removeprefix("scalar_"): rows[field].reshape(-1) for field in fields}
    if not named.keys() >= set("xyz"):
        raise ValueError(f"expected the fields x, y and z, got {', '.join(fields)}")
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
    ages = rest[1][is_return] if len(rest) > 1 else None
    has_ages = ages is not None and ((ages >= 0) & (ages < 1)).all()
    return Sweep(points, scale if has_intensity else None, ages if has_ages else None)


def _evident_max_intensity(intensity: NDArray[np.float32]) -> float:
    # Retroreflectors exceed the scale of some sensors, so a few points may.
    for scale in (1, 255):
        if np.count_nonzero(np.abs(intensity) > scale) <= len(intensity) // 100:
            return scale
    raise ValueError(
        f"its intensities reach {np.abs(intensity).max():g}, so they are neither in 0..1 nor in "
        "0..255; give the sensor's full scale with --max-intensity"
    )
