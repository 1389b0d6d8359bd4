"""Frames to estimate flow on, as (H,W,3) float32 RGB in 0..1. Needs the `demo` extra."""

import os

import numpy as np
import skimage.data
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from .field import UNKNOWN

Array = NDArray[np.float32]


def read_frame(path: str | os.PathLike[str]) -> Array:
    """Reads an image the way a viewer shows it, without its alpha channel.

    Float and 32-bit images state no range, so theirs must plainly be 0..1, 0..255 or 0..65535.
    Raises `OSError` if the file cannot be opened, and `ValueError` if it cannot be decoded.
    """
    with open(path, "rb") as file:
        try:
            return _to_rgb(Image.open(file))
        except UnidentifiedImageError as error:
            raise ValueError(f"{path}: not an image in a known format") from error
        except Exception as error:  # Pillow's decoders raise many types for a damaged file.
            raise ValueError(f"{path}: cannot decode the image: {error}") from error


def motorcycle_pair() -> tuple[Array, Array, Array]:
    """Returns scikit-image's stereo pair and the true flow from the left frame to the right."""
    left, right, disparity = skimage.data.stereo_motorcycle()
    # Whatever its documentation says, points move left and infinity marks an unknown disparity.
    flow = np.stack([-disparity, np.zeros_like(disparity)], axis=2)
    flow[~np.isfinite(disparity)] = UNKNOWN
    return left / np.float32(255), right / np.float32(255), flow


def _to_rgb(image: Image.Image) -> Array:
    # Pillow widens the 16-bit greys of some formats to its 32-bit mode.
    is_16_bit = image.mode.startswith("I;16") or image.format in ("PNG", "PPM")
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow would clip deep greys at 255 instead of scaling them.
        grey = np.asarray(image, np.float32)
        white = 65535 if is_16_bit and image.mode != "F" else _infer_white(grey)
        return np.repeat(np.nan_to_num(grey / white).clip(0, 1)[..., None], 3, axis=2)
    # Going through RGBA suits palettes with transparency too.
    return np.asarray(image.convert("RGBA"))[..., :3] / np.float32(255)


def _infer_white(grey: Array) -> int:
    values = grey[np.isfinite(grey)]
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    for white in (1, 255, 65535):
        # Resampling overshoots a little. A nearly black result means that the guess is wrong.
        if -white / 4 <= low and high <= 1.25 * white and (white == 1 or high >= white / 16):
            return white
    raise ValueError(
        f"its values span {low:g}..{high:g}; scale them to fill 0..1, 0..255 or 0..65535"
    )
