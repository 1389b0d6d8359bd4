"""Writes pictures and video on other threads."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sceneops._files import write_whole

from .reporting import Profile
from .sources import Source
from .threads import Workers

if TYPE_CHECKING:
    from .video_writer import VideoWriter

# PNG's default level takes about three times as long. JPEG's default would blur lines and text.
_OPTIONS: dict[str, dict[str, int]] = {
    "PNG": {"compress_level": 1},
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"quality": 95},
}


def write_picture(path: Path, pixels: NDArray[np.uint8]) -> None:
    """Atomically writes (H, W, 3) RGB in the format of the suffix, and makes its folder."""
    kind = Image.registered_extensions()[path.suffix.lower()]
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, kind, **_OPTIONS.get(kind, {}))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content.getvalue())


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
