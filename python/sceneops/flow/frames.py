"""Pairs of frames to estimate flow on. Needs the `media` extra."""

import os

import numpy as np
from numpy.typing import NDArray

from sceneops.media import Frame, read_image, to_unit_range

from .field import UNKNOWN

Array = NDArray[np.float32]


def read_pair(path1: str | os.PathLike[str], path2: str | os.PathLike[str]) -> tuple[Array, Array]:
    """Reads two images of one size as (H, W, 3) float32 RGB frames in 0..1, at their full depth.

    Raises:
        ValueError: A file cannot be decoded, or the frames differ in size or in bit depth.
        OSError: A file cannot be opened.
    """
    first, second = read_image(path1), read_image(path2)
    check_sizes(first, second)
    return to_unit_range(first, second)


def check_sizes(first: Frame, second: Frame) -> None:
    """Raises `ValueError` unless the frames have one size."""
    if first.size != second.size:
        sizes = " and ".join(f"{x.name} is {x.size[0]}x{x.size[1]}" for x in (first, second))
        raise ValueError(f"the frames must have one size, but {sizes}")


def motorcycle_pair() -> tuple[Array, Array, Array]:
    """Returns scikit-image's stereo pair as `(left, right, flow)`.

    The frames are (H, W, 3) float32 RGB in 0..1. `flow` is the true (H, W, 2) flow from left to
    right, with `UNKNOWN` where it was not measured.
    """
    import skimage.data  # Late, because only the `demo` extra has it.

    left, right, disparity = skimage.data.stereo_motorcycle()
    # Whatever its documentation says, points move left and infinity marks an unknown disparity.
    flow = np.stack([-disparity, np.zeros_like(disparity)], axis=2)
    flow[~np.isfinite(disparity)] = UNKNOWN
    return left / np.float32(255), right / np.float32(255), flow
