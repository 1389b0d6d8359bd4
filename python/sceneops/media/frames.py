"""A decoded frame, and the scale of its samples."""

import os
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from .images import Samples, decode

_WHITE_16 = 65535
# The sensor bit depths that cameras store unscaled in 16-bit files.
_SENSOR_BITS = (8, 10, 12, 14, 16)
# Two frames of one scene differ in mean brightness by less than this factor.
_MOST_GAIN = 8
# This fraction of a frame's samples may be hot pixels, which are ignored in finding its range.
_HOT_SHARE = 0.001


@dataclass(frozen=True, eq=False)
class Frame:
    """An image, or a frame of a video, turned upright.

    Attributes:
        path: The file that it came from.
        name: What a message calls it: "a.png", or "clip.mp4, frame 12".
        samples: (H, W, 3) RGB or (H, W, 1) grey, at the file's full depth.
        white: The value of a white sample.
        sensor_bits: For 16-bit samples, how many of the bits they use. `white` follows from it.
        time: For a video, the seconds since its first frame.
    """

    path: Path
    name: str
    samples: Samples
    white: int
    sensor_bits: int | None = None
    time: Fraction | None = None

    @staticmethod
    def from_samples(
        path: Path, name: str, samples: Samples, white: int | None, time: Fraction | None = None
    ) -> "Frame":
        """Makes a frame, given the value that a viewer shows as white, or None if it is unknown."""
        white = white or _infer_white(samples)
        bits = _bits_in_use(samples) if white == _WHITE_16 else None
        return Frame(path, name, samples, 2**bits - 1 if bits else white, bits, time)

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height."""
        return self.samples.shape[1], self.samples.shape[0]

    @property
    def is_deep(self) -> bool:
        """Whether `pixels` would lose levels."""
        return self.samples.dtype != np.uint8

    @property
    def pixels(self) -> NDArray[np.uint8]:
        """The frame as contiguous (H, W, 3) uint8 RGB. It may share the memory of `samples`."""
        if self.is_deep:
            return np.rint(255 * _scale(self.samples, self.white)).astype(np.uint8)
        return np.ascontiguousarray(self.samples, np.uint8)


def read_image(path: str | os.PathLike[str]) -> Frame:
    """Reads an image at its full depth. The EXIF orientation is applied, and alpha is dropped.

    Data of 8, 10, 12 or 14 bits in a 16-bit file gets the white of its own depth. Float and 32-bit
    images state no range, so their values must clearly fill 0..1, 0..255 or 0..65535.

    Raises:
        ValueError: The file cannot be decoded.
        OSError: It cannot be opened.
    """
    content = Path(path).read_bytes()
    try:
        return Frame.from_samples(Path(path), os.fspath(path), *decode(content))
    except UnidentifiedImageError as error:
        is_heic = content[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1")
        remedy = "; convert HEIC to JPEG first" if is_heic else ""
        raise ValueError(f"{path}: not an image in a known format{remedy}") from error
    except Exception as error:  # The decoders raise many types for a damaged file.
        raise ValueError(f"{path}: cannot decode the image: {error}") from error


def to_unit_range(first: Frame, second: Frame) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Returns two frames of one scene as (H, W, 3) float32 RGB in 0..1.

    Two 16-bit frames are stretched by the same factor, which is that of the brighter.

    Raises:
        ValueError: The frames clearly differ in bit depth.
    """
    whites = [first.white, second.white]
    if not (first.sensor_bits and second.sensor_bits):
        return _scale(first.samples, whites[0]), _scale(second.samples, whites[1])
    levels = _scale(first.samples, max(whites)), _scale(second.samples, max(whites))
    darker, brighter = sorted(x.mean() for x in levels)
    if whites[0] != whites[1] and brighter > _MOST_GAIN * darker:
        raise ValueError(
            f"{first.name} holds {first.sensor_bits}-bit values and {second.name} "
            f"{second.sensor_bits}-bit ones; save both frames with one scale"
        )
    return levels


def _scale(samples: Samples, white: int) -> NDArray[np.float32]:
    levels = np.nan_to_num(samples.astype(np.float32) / np.float32(white), copy=False).clip(0, 1)
    return np.repeat(levels, 3 // levels.shape[2], axis=2)


def _highest(values: Samples) -> float:
    lit = values[values > 0]  # Else small objects on black would count as hot pixels.
    return float(np.quantile(lit, 1 - _HOT_SHARE, method="inverted_cdf")) if lit.size else 0


def _bits_in_use(samples: Samples) -> int:
    # At any depth, the highest value may mark dead or saturated pixels.
    highest = _highest(samples[samples < _WHITE_16])
    return next(bits for bits in _SENSOR_BITS if highest < 2**bits)


def _infer_white(samples: Samples) -> int:
    values = samples[np.isfinite(samples)]
    low, high = float(values.min()) if values.size else 0, _highest(values)
    for white in (1, 255, 65535):
        # Resampling overshoots a little. A nearly black result means that the guess is wrong.
        if -white / 4 <= low and high <= 1.25 * white and (white == 1 or high >= white / 16):
            return white
    raise ValueError(
        f"its values span {low:g}..{high:g}; scale them to fill 0..1, 0..255 or 0..65535"
    )
