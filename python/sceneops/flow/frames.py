"""Frames to estimate flow on, as (H, W, 3) float32 RGB in 0..1. Needs the `demo` extra."""

import os
from pathlib import Path

import numpy as np
import skimage.data
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from .field import UNKNOWN
from .images import decode

Array = NDArray[np.float32]

_WHITE_16 = 65535
# The sensor bit depths that cameras store unscaled in 16-bit files.
_SENSOR_BITS = (8, 10, 12, 14, 16)
# Two frames of one scene differ in mean brightness by less than this factor.
_MOST_GAIN = 8
# This fraction of a frame's samples may be hot pixels, which are ignored in finding its range.
_HOT_SHARE = 0.001


def read_pair(path1: str | os.PathLike[str], path2: str | os.PathLike[str]) -> tuple[Array, Array]:
    """Reads two images of one size as (H, W, 3) float32 RGB frames in 0..1.

    The EXIF orientation is applied, the full bit depth is kept, and alpha is dropped. Data of 8,
    10, 12 or 14 bits in 16-bit files is stretched to 0..1, by the same factor in both frames. Float
    and 32-bit images state no range, so their values must clearly fill 0..1, 0..255 or 0..65535.

    Raises:
        ValueError: A file cannot be decoded, or the frames differ in size or in bit depth.
        OSError: A file cannot be opened.
    """
    images = _read(path1), _read(path2)
    sizes = [f"{samples.shape[1]}x{samples.shape[0]}" for samples, _ in images]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"the frames must have one size, but {path1} is {sizes[0]} and {path2} is {sizes[1]}"
        )
    depths = [_bits_in_use(samples) for samples, white in images if white == _WHITE_16]
    frame1, frame2 = (
        _to_frame(samples, 2 ** max(depths) - 1 if white == _WHITE_16 else white)
        for samples, white in images
    )
    darker, brighter = sorted([frame1.mean(), frame2.mean()])
    if len(set(depths)) > 1 and brighter > _MOST_GAIN * darker:
        raise ValueError(
            f"{path1} holds {depths[0]}-bit values and {path2} {depths[1]}-bit ones; "
            "save both frames with one scale"
        )
    return frame1, frame2


def motorcycle_pair() -> tuple[Array, Array, Array]:
    """Returns scikit-image's stereo pair as `(left, right, flow)`.

    The frames are (H, W, 3) float32 RGB in 0..1. `flow` is the true (H, W, 2) flow from left to
    right, with `UNKNOWN` where it was not measured.
    """
    left, right, disparity = skimage.data.stereo_motorcycle()
    # Whatever its documentation says, points move left and infinity marks an unknown disparity.
    flow = np.stack([-disparity, np.zeros_like(disparity)], axis=2)
    flow[~np.isfinite(disparity)] = UNKNOWN
    return left / np.float32(255), right / np.float32(255), flow


def _read(path: str | os.PathLike[str]) -> tuple[Array, int]:
    """The samples, and the value that a viewer shows as white."""
    content = Path(path).read_bytes()
    try:
        samples, white = decode(content)
        values = samples.astype(np.float32)
        return values, white or _infer_white(values)
    except UnidentifiedImageError as error:
        raise ValueError(f"{path}: not an image in a known format") from error
    except Exception as error:  # The decoders raise many types for a damaged file.
        raise ValueError(f"{path}: cannot decode the image: {error}") from error


def _to_frame(samples: Array, white: int) -> Array:
    frame = np.nan_to_num(samples / np.float32(white)).clip(0, 1)
    return np.repeat(frame, 3 // frame.shape[2], axis=2)


def _highest(values: Array) -> float:
    lit = values[values > 0]  # Else small objects on black would count as hot pixels.
    return float(np.quantile(lit, 1 - _HOT_SHARE, method="inverted_cdf")) if lit.size else 0


def _bits_in_use(samples: Array) -> int:
    # At any depth, the highest value may mark dead or saturated pixels.
    highest = _highest(samples[samples < _WHITE_16])
    return next(bits for bits in _SENSOR_BITS if highest < 2**bits)


def _infer_white(samples: Array) -> int:
    values = samples[np.isfinite(samples)]
    low, high = values.min() if values.size else 0, _highest(values)
    for white in (1, 255, 65535):
        # Resampling overshoots a little. A nearly black result means that the guess is wrong.
        if -white / 4 <= low and high <= 1.25 * white and (white == 1 or high >= white / 16):
            return white
    raise ValueError(
        f"its values span {low:g}..{high:g}; scale them to fill 0..1, 0..255 or 0..65535"
    )
