"""Middlebury's colour coding: hue shows the direction of motion and saturation its length."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .field import as_flow, is_known

# Red, yellow, green, cyan, blue, magenta and red again, spaced by how different they look.
_WHEEL_COLOURS = np.array(
    [(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)]
)
_WHEEL_TURNS = np.array([0, 15, 21, 25, 36, 49, 55]) / 55


def to_colour(flow: ArrayLike, max_length: float | None = None) -> NDArray[np.uint8]:
    """Draws a flow in Middlebury's colours: hue for the direction, and saturation for the length.

    Args:
        flow: An (H, W, 2) flow in pixels.
        max_length: The length in pixels at which colours saturate. The default is the 99th
            percentile of the lengths, so that a few outliers do not wash out the picture.

    Returns:
        An (H, W, 3) uint8 RGB picture. Right is red, down yellow, left light blue and up violet.
        Pixels at rest are white, and unknown ones black.
    """
    if max_length is not None and not max_length > 0:
        raise ValueError(f"expected a positive max_length, got {max_length}")
    known = is_known(flow)
    u, v = as_flow(flow, "flow")[known].T
    length = np.hypot(u, v)
    if max_length is None:
        # The fallbacks serve a scene that is nearly all, or all, at rest.
        max_length = float(np.percentile(length, 99) or length.max()) if length.any() else 1.0

    turn = np.arctan2(v, u) / (2 * np.pi) % 1
    hue = np.stack([np.interp(turn, _WHEEL_TURNS, levels) for levels in _WHEEL_COLOURS.T], axis=1)
    saturation = np.minimum(length / max_length, 1)[:, None]
    picture = np.zeros((*known.shape, 3), np.uint8)
    picture[known] = np.rint(255 * (1 - saturation * (1 - hue)))
    return picture
