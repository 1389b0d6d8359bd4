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

    Raises `OSError` if the file cannot be opened, and `ValueError` if it cannot be decoded.
    """
    with open(path, "rb") as file:
        try:
            return _to_rgb(ImageOps.exif_transpose(Image.open(file)))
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
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow would clip deep greys at 255 instead of scaling them.
        grey = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
        return np.repeat(np.nan_to_num(grey).clip(0, 1)[..., None], 3, axis=2)
    # Going through RGBA suits palettes with transparency too.
    return np.asarray(image.convert("RGBA"))[..., :3] / np.float32(255)
