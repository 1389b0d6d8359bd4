"""Reads .bin sweeps: float32 rows whose length the file does not record."""

import numpy as np
from numpy.typing import NDArray

MOST_COLUMNS = 18  # Of a guess. nuScenes' radar has this many.
_KITTI_COLUMNS, _NUSCENES_COLUMNS = 4, 5
_SAMPLES = 16384
_FEWEST_SAMPLES = 100
# In metres, the range in which the far coordinates of any sweep lie.
_LEAST_REACH, _MOST_REACH = 1e-2, 1e7
_HEADERS = (np.lib.format.MAGIC_PREFIX, b"ply\n", b"ply\r", b"# .PCD", b"VERSION")
_NOT_RAW = "is not raw float32; save it with .astype('float32').tofile()"


def parse_rows(content: bytes, columns: int | None) -> NDArray[np.float32]:
    """Returns the rows in a file's content. With `columns=None` their length must be evident."""
    values = np.frombuffer(content, "<f4", count=len(content) // 4)
    width = columns or evident_columns(values)
    usable = width or _KITTI_COLUMNS
    rows = values[: values.size // usable * usable].reshape(-1, usable)
    if content.startswith(_HEADERS) or not _are_coordinates(rows[:, :3]):
        raise ValueError(_NOT_RAW)
    if width is None:
        raise ValueError("its values do not show how many columns it has; give --columns")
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
    places = np.arange(min(values.size, _SAMPLES))
    if values.size > _SAMPLES:
        places = np.random.default_rng(0).integers(values.size, size=_SAMPLES)
    places = places[_is_measured(values[places])]
    sizes = np.abs(values[places])
    if places.size < _FEWEST_SAMPLES:
        could_be_nuscenes = places.size and values.size % _NUSCENES_COLUMNS == 0
        return None if could_be_nuscenes else _KITTI_COLUMNS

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


def _is_measured(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Marks the values that cannot stand for a missing return."""
    return (values != 0) & (np.abs(values) < np.finfo(np.float32).max)


def _are_coordinates(values: NDArray[np.float32]) -> bool:
    """Whether the values have a sweep's extent, apart from outliers and missing returns."""
    sizes = np.abs(values[:: max(len(values) // 1000, 1)])
    sizes = sizes[_is_measured(sizes)]
    return not sizes.size or _LEAST_REACH <= np.quantile(sizes, 0.95, method="lower") <= _MOST_REACH
