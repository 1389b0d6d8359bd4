"""Checks the options that the LiDAR detectors share. `name` starts each error message."""

import math
from collections.abc import Sequence

# dx, dy, dz, and the z of the bottom face.
KITTI_ANCHORS = {
    "Pedestrian": (0.8, 0.6, 1.73, -0.6),
    "Cyclist": (1.76, 0.6, 1.73, -0.6),
    "Car": (3.9, 1.6, 1.56, -1.78),
}
CLASSES = tuple(KITTI_ANCHORS)
ROTATIONS = (0.0, 1.57)
ANCHOR_VALUES = 5
_MOST_ANCHORS = 64  # The decoding operator's limit.


def class_names(name: str, classes: Sequence[str]) -> tuple[str, ...]:
    """Returns the names as a tuple."""
    is_list = isinstance(classes, Sequence) and not isinstance(classes, str)
    if not (is_list and classes and all(isinstance(x, str) for x in classes)):
        raise ValueError(f"{name}: expected a list of one or more class names, got {classes!r}")
    return tuple(classes)


def anchor_table(
    name: str,
    classes: Sequence[str],
    anchors: Sequence[Sequence[float]] | None,
    rotations: Sequence[float],
) -> list[float]:
    """Returns z, dx, dy, dz and yaw for each anchor of a cell, in the head's order."""
    if anchors is None:
        if unknown := [x for x in classes if x not in KITTI_ANCHORS]:
            raise ValueError(
                f"{name}: expected anchors for the class {unknown[0]!r}; "
                f"only {', '.join(KITTI_ANCHORS)} have default ones"
            )
        anchors = [KITTI_ANCHORS[x] for x in classes]
    if not all(hasattr(x, "__len__") and len(x) == 4 and min(x[:3]) > 0 for x in anchors):
        raise ValueError(
            f"{name}: expected anchors to be rows of positive dx, dy, dz, and then z, got {anchors}"
        )
    if not 1 <= len(anchors) * len(rotations) <= _MOST_ANCHORS:
        raise ValueError(
            f"{name}: expected 1 to {_MOST_ANCHORS} anchors for each cell, "
            f"got {len(anchors)} anchors in {len(rotations)} rotations"
        )
    table = [float(x) for *size, z in anchors for yaw in rotations for x in (z, *size, yaw)]
    if not all(map(math.isfinite, table)):
        raise ValueError(
            f"{name}: expected finite anchors and rotations, got {anchors} and {rotations}"
        )
    return table


def check_point_columns(name: str, point_columns: int) -> None:
    """Raises `ValueError` unless a point has room for x, y and z."""
    if point_columns < 3:
        raise ValueError(f"{name}: expected point_columns of 3 or more, got {point_columns}")


def check_max_detections(name: str, max_detections: int, classes: int, candidates: int) -> None:
    """Raises `ValueError` unless the candidates could fill the result's rows."""
    if not 1 <= max_detections <= classes * candidates:
        raise ValueError(
            f"{name}: expected max_detections from 1 to {classes} times candidates, "
            f"got {max_detections} and {candidates}"
        )
