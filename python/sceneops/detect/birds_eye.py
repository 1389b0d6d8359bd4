"""Draws a sweep and its boxes from above, with x up and y to the left."""

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .captions import class_colour, draw_captions, render_text
from .detections import Detections

_SIDE = 1280  # In pixels.
_TEXT_SIZE = 17
_PAPER, _RING, _RING_TEXT = (13, 16, 23), (38, 44, 58), (130, 140, 160)
# A point's colour runs through these, from the ground to 2.5 m above it.
_HEIGHT_COLOURS = np.array([(52, 84, 150), (96, 170, 220), (245, 250, 255)])
_HEIGHT_SPAN = 2.5
_SHADES = np.stack(
    [np.interp(np.linspace(0, 2, 256), range(3), channel) for channel in _HEIGHT_COLOURS.T], axis=1
).astype(np.uint8)
_SUBPIXEL_BITS = 4


class View(NamedTuple):
    """The part of the ground that a picture must show, in metres."""

    x_min: float
    y_min: float
    x_max: float
    y_max: float


def fit_view(
    points: NDArray[np.float32], detections: Detections, earlier: View | None = None
) -> View:
    """Returns a view with round bounds that holds the sensor, the boxes and nearly all points.

    It also holds an `earlier` view, so that a video's scale settles.
    """
    places = [np.array([(-1, -1), (1, 1)]), _outlines(detections.boxes).reshape(-1, 2)]
    if len(points):
        places.append(np.quantile(_sample(points)[:, :2], [0.01, 0.99], axis=0))
    if earlier is not None:
        places.append(np.reshape(earlier, (2, 2)))
    held = np.concatenate(places) / 5
    return View(*(5 * np.floor(held.min(0))).tolist(), *(5 * np.ceil(held.max(0))).tolist())


def draw_sweep(
    points: NDArray[np.float32], detections: Detections, view: View | None = None
) -> NDArray[np.uint8]:
    """Returns a square RGB picture of finite (N, 3 or more) points, coloured by height, and boxes.

    A line from a box's centre marks its front, and rings mark the distance from the sensor.
    """
    view = view or fit_view(points, detections)
    picture = _background(view).copy()
    if len(points):
        _draw_points(picture, points, view)
    outlines = _to_pixels(_outlines(detections.boxes), view)
    for index in np.argsort(detections.scores):
        path = [_fixed_point(outlines[index])]
        colour = class_colour(detections.labels[index])
        cv2.polylines(picture, path, False, colour, 2, cv2.LINE_AA, _SUBPIXEL_BITS)
    # A caption inside a box would hide it, so the bounds leave room.
    bounds = np.concatenate([outlines.min(1) - 3, outlines.max(1) + 4], axis=1)
    draw_captions(picture, detections, bounds.astype(int).tolist(), _TEXT_SIZE)
    return picture


def _draw_points(picture: NDArray[np.uint8], points: NDArray[np.float32], view: View) -> None:
    ground = np.quantile(_sample(points)[:, 2], 0.1)
    pixels = _to_pixels(points[:, :2], view)
    columns, rows = pixels[:, 0], pixels[:, 1]
    is_seen = (columns >= 0) & (columns < _SIDE) & (rows >= 0) & (rows < _SIDE)
    cells = rows[is_seen].astype(np.intp) * _SIDE + columns[is_seen].astype(np.intp)
    heights = (points[:, 2][is_seen] - ground).clip(0, _HEIGHT_SPAN) / _HEIGHT_SPAN
    tops = np.zeros((_SIDE, _SIDE), np.uint8)  # The highest point's shade, or 0 for no point.
    np.maximum.at(tops.reshape(-1), cells, (1 + 254 * heights).astype(np.uint8))
    dots = cv2.dilate(tops, np.ones((2, 2), np.uint8))  # Single pixels vanish in a video.
    cv2.copyTo(cv2.applyColorMap(dots, _SHADES[:, None]), dots, picture)


@functools.lru_cache(maxsize=4)
def _background(view: View) -> NDArray[np.uint8]:
    picture = np.full((_SIDE, _SIDE, 3), _PAPER, np.uint8)
    scale = _pixels_per_metre(view)
    sensor = _to_pixels(np.zeros(2), view)
    least = _SIDE / scale / 12
    decade = 10 ** math.floor(math.log10(least))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least)
    centre = _fixed_point(sensor).tolist()
    for ring in range(1, 18):
        radius = int(_fixed_point(np.array(ring * step * scale)))
        cv2.circle(picture, centre, radius, _RING, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    for ring in range(1, 18):
        text = render_text(f" {ring * step:g} m ", _TEXT_SIZE - 2, _RING_TEXT, _PAPER)
        rows, columns = text.shape[:2]
        left, top = (sensor - (columns / 2, ring * step * scale + rows / 2)).astype(int)
        if top >= 0 and 0 <= left <= _SIDE - columns:
            picture[top : top + rows, left : left + columns] = text
    return picture


def _outlines(boxes: NDArray[np.floating]) -> NDArray[np.floating]:
    """Returns (K, 7, 2) paths in x and y, from each box's centre to its front and then around."""
    path = np.array([0, 1, 1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, 1]) / 2
    x, y, _, length, width, _, yaw = boxes.T[:7, :, None]
    places = x + 1j * y + (path.real * length + 1j * path.imag * width) * np.exp(1j * yaw)
    return np.stack([places.real, places.imag], axis=-1)


def _pixels_per_metre(view: View) -> float:
    return 0.96 * _SIDE / max(view.x_max - view.x_min, view.y_max - view.y_min)


def _to_pixels(places: NDArray[np.floating], view: View) -> NDArray[np.floating]:
    """Turns (..., 2) x and y into columns and rows."""
    scale = _pixels_per_metre(view)
    with np.errstate(over="ignore"):
        columns = _SIDE / 2 - (places[..., 1] - (view.y_min + view.y_max) / 2) * scale
        rows = _SIDE / 2 - (places[..., 0] - (view.x_min + view.x_max) / 2) * scale
    return np.stack([columns, rows], axis=-1)


def _fixed_point(pixels: NDArray[np.floating]) -> NDArray[np.int32]:
    return np.round(pixels * 2**_SUBPIXEL_BITS).astype(np.int32)


def _sample(points: NDArray[np.float32]) -> NDArray[np.float32]:
    # The step is odd, because sensors interleave an even number of beams.
    return points[:: len(points) // 4000 | 1]
