"""The command's outputs, whose names say what they hold."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from numpy.typing import NDArray

from sceneops.flow import write_flo, write_kitti
from sceneops.media import (
    PICTURE_SUFFIXES,
    VIDEO_FORMATS,
    FileWriter,
    Frame,
    Profile,
    Series,
    Source,
    check_output,
    open_video,
    write_marked,
    write_picture,
)

# The first that ends a name applies.
_WRITERS: dict[str, Callable[[Path, NDArray], None]] = {
    ".flo": write_flo,
    ".kitti.png": write_kitti,
    **dict.fromkeys(PICTURE_SUFFIXES, write_picture),
}


class Output:
    """A context that writes one --output: a video, one file for a pair, or a series of files.

    Attributes:
        path: The name that the user gave, or for a folder that of the pictures in it.
        is_drawn: Whether it takes (H, W, 3) pictures, and not (H, W, 2) flows.
        is_image: Whether its files would pass for frames.
    """

    def __init__(self, name: str, source: Source, profile: Profile) -> None:
        is_folder = name.endswith(os.sep) or os.path.isdir(name) or not Path(name).suffix
        self.path = Path(name, "flow.png") if is_folder else Path(name)
        suffixes = [*_WRITERS, *VIDEO_FORMATS]
        suffix = next((x for x in suffixes if self.path.name.lower().endswith(x)), None)
        if suffix is None:
            raise ValueError(
                f"{name}: expected a folder/, or a name ending in {' '.join(suffixes)}"
            )
        self.is_drawn = suffix in (*PICTURE_SUFFIXES, *VIDEO_FORMATS)
        self.is_image = self.path.suffix.lower() in PICTURE_SUFFIXES
        self._suffix, self._files, self._count = suffix, FileWriter(profile), 0
        self._video = open_video(self.path, source, profile) if suffix in VIDEO_FORMATS else None
        is_sequence = source.is_video or len(source.paths) > 2
        is_series = not self._video and (is_sequence or is_folder or Series.is_pattern(self.path))
        self._series = Series(self.path, suffix) if is_series else None

    def __enter__(self) -> "Output":
        return self

    def __exit__(self, *_: object) -> None:
        (self._video or self._files).close()

    def __str__(self) -> str:
        last = f" to {self._file(self._count - 1).name}" if self._series and self._count > 1 else ""
        return f"{self._file(0)}{last}"

    def replaced_files(self) -> list[Path]:
        """Returns the first file that it will write, and any others that it will replace."""
        return [self._file(0), *(self._series.existing() if self._series else [])]

    def check_earlier(self) -> None:
        """Raises `ValueError` if its series has a file that is not an earlier result."""
        if self._series:
            self._series.earlier()

    def write(self, values: NDArray, frame: Frame) -> None:
        """Queues the result for the pair that starts with `frame`."""
        if self._video:
            self._video.write(values, frame)
            return
        if self._count == 0:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self._series:
                self._series.clear()
        write = _WRITERS[self._suffix]
        job = partial(write_marked, write) if self._series else write
        self._files.submit(job, self._file(self._count), values)
        self._count += 1

    def _file(self, number: int) -> Path:
        return self._series[number] if self._series else self.path


def check_outputs(
    outputs: Sequence[Output], inputs: Sequence[Path | str], frame_folders: Sequence[Path]
) -> None:
    """Refuses outputs that would replace each other or a user's file, or add to the frames."""
    files = [x.replaced_files() for x in outputs]
    check_output([file for some in files for file in some], inputs)
    firsts = [os.path.realpath(some[0]) for some in files]
    for output, first in zip(outputs, firsts, strict=True):
        if firsts.count(first) > 1:
            raise ValueError(f"{output.path}: two outputs have this name")
        if output.is_image and os.path.dirname(first) in map(os.path.realpath, frame_folders):
            raise ValueError(
                f"{output.path}: would become one of the frames; choose another folder"
            )
        output.check_earlier()
