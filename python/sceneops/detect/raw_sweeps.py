"""Reads .bin sweeps: float32 rows whose length the file does not record."""

import numpy as np
from numpy.typing import NDArray

MOST_COLUMNS = 18  # Of a guess. nuScenes' radar has this many.
_KITTI_COLUMNS, _NUSCENES_COLUMNS = 4, 5
_SAMPLES = 16384
_FEWEST_SAMPLES = 100
_FEWEST_HALVES = 48  # So many pass for coordinates by chance in under one file of ten million.
# In metres, the range in which the far coordinates of any sweep lie.
_LEAST_REACH, _MOST_REACH = 1e-2, 1e7
_HEADERS = (np.lib.format.MAGIC_PREFIX, b"ply\n", b"ply\r", b"# .PCD", b"VERSION")
_NOT_RAW = "is not raw float32; save it with .astype('float32').tofile()"


def parse_rows(content: bytes, columns: int | None) -> NDArray[np.float32]:
    """Returns the rows in a file's content. With `columns=None` their length must be evident."""
    values = np.frombuffer(content, "<f4", count=len(content) // 4)
    shown = evident_columns(values)
    width = columns or shown or _columns_of_few(values)
    usable = width or _KITTI_COLUMNS
    rows = values[: values.size // usable * usable].reshape(-1, usable)
    if not content.isascii() and (other := _other_float_type(values)):
        raise ValueError(f"seems to hold {other}, and so {_NOT_RAW}")
    if content.startswith(_HEADERS) or not _are_coordinates(rows[:, :3]):
        raise ValueError(_NOT_RAW)
    if width is None:
        raise ValueError("its values do not show how many columns it has; give --columns")
    # Similar columns show a divisor of the row length, and a sensor's pattern a multiple.
    if shown and width % shown and shown % width:
        raise ValueError(f"its values repeat in rows of {shown}, but --columns says {width}")
    if len(content) % (4 * width):
        raise ValueError(
            f"its {len(content):,} bytes are not whole float32 rows of {width}; "
            "it is cut off, or needs another --columns"
        )
    return rows


def evident_columns(values: NDArray[np.float32]) -> int | None:
    """Returns the row length that the values show, or None.

    With the right length, or a multiple, each column has its own typical size. With a wrong one,
    every column is a mixture of the true ones, and explains less of the variance.
    """
    places = _measured_places(values)
    sizes = np.abs(values[places])
    if places.size < _FEWEST_SAMPLES:
        return None

    # Ranks are robust to units and outliers.
    ranks = np.unique(sizes, return_inverse=True)[1].astype(np.float64)
    ranks -= ranks.mean()
    variance = ranks.var()
    explained = {}
    for columns in range(3, MOST_COLUMNS + 1):
        column = places % columns
        between = (np.bincount(column, ranks) ** 2 / np.bincount(column).clip(1)).sum()
        explained[columns] = between - (columns - 1) * variance  # Less what chance explains.
    most = max(explained.values())
    if most <= 40 * variance:
        return None
    return min(columns for columns, part in explained.items() if part >= 0.9 * most)


def _columns_of_few(values: NDArray[np.float32]) -> int | None:
    """KITTI's row length, if there are too few values to show one and nuScenes' does not fit."""
    count = _measured_places(values).size
    could_be_nuscenes = count and values.size % _NUSCENES_COLUMNS == 0
    return None if count >= _FEWEST_SAMPLES or could_be_nuscenes else _KITTI_COLUMNS


def _other_float_type(values: NDArray[np.float32]) -> str | None:
    """Recognises float16 and float64, whose bytes can pass for float32 coordinates."""
    places = _measured_places(values)
    words = values.view("<u4")
    # The low half of a float32 is noise, and as a float16 only half of it has a coordinate's size.
    # Rounded values, whose last bits are 0, are no noise.
    halves = np.unique(words[places].astype("<u2"))
    sizes = np.abs(halves[halves & 0xFF != 0].view("<f2"))
    if sizes.size >= _FEWEST_HALVES and np.mean((sizes > 2**-7) & (sizes < 2**10)) > 0.9:
        return "float16"
    # A float64 that was widened from a narrower type ends in 29 zeros.
    if places.size >= _FEWEST_SAMPLES and not (words[places & ~1] << 3).any():
        return "float64"
    return None


def _measured_places(values: NDArray[np.float32]) -> NDArray[np.intp]:
    """The indices of a sample of the values, without the missing returns."""
    places = np.arange(min(values.size, _SAMPLES))
    if values.size > _SAMPLES:
        places = np.random.default_rng(0).integers(values.size, size=_SAMPLES)
    return places[_is_measured(values[places])]


def _is_measured(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Marks the values that cannot stand for a missing return."""
    return (values != 0) & (np.abs(values) < np.finfo(np.float32).max)


def _are_coordinates(values: NDArray[np.float32]) -> bool:
    """Whether the values have a sweep's extent, apart from outliers and missing returns."""
    sizes = np.abs(values[:: max(len(values) // 1000, 1)])
    sizes = sizes[_is_measured(sizes)]
    return not sizes.size or _LEAST_REACH <= np.quantile(sizes, 0.95, method="lower") <= _MOST_REACH
