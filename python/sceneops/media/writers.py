"""Writes pictures and video on other threads."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sceneops._files import write_whole

from .reporting import Profile
from .sources import Source
from .threads import Workers

if TYPE_CHECKING:
    from .video_writer import VideoWriter


def write_picture(path: Path, pixels: NDArray[np.uint8]) -> None:
    """Atomically writes (H, W, 3) RGB in the format of the suffix, and makes its folder."""
    import cv2  # Late, because reading 8-bit images needs no OpenCV.

    # JPEG's default would blur lines and text, and WebP's is lossless and slow.
    jpeg = [cv2.IMWRITE_JPEG_QUALITY, 95]
    jpeg += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    options = {".jpg": jpeg, ".jpeg": jpeg, ".webp": [cv2.IMWRITE_WEBP_QUALITY, 95]}
    suffix, bgr = path.suffix.lower(), cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    # Pillow would hold the GIL while it encodes to memory, and so stall the model's thread.
    is_encoded, content = cv2.imencode(suffix, bgr, options.get(suffix, []))
    if not is_encoded:
        raise ValueError(f"{path}: this format cannot hold {bgr.shape[1]}x{bgr.shape[0]} pixels")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content.tobytes())


class FileWriter(Workers):
    """A context that encodes files on several threads: `files.submit(write_picture, path, rgb)`."""

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile, "encode")


def open_video(path: Path, source: Source, profile: Profile) -> "VideoWriter":
    """Returns a context that writes a video with the timing of `source`.

    The suffix is one of `VIDEO_FORMATS`. The file and its folder are made with the first picture.
    """
    from .video_writer import VideoWriter  # Late, because pictures need no PyAV.

    return VideoWriter(path, source.rate, source.pixel_aspect, profile)
