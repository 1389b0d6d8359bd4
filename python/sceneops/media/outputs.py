"""The names of the files that a command writes, and the checks that protect its inputs."""

import errno
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".ppm")
VIDEO_FORMATS = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".avi": "avi",
    ".webm": "webm",
}
"""FFmpeg's name for the container of each suffix that can be written."""

_NUMBER_FIELD = re.compile(r"%(?:0([0-9]))?d(?![A-Za-z])")  # Not the "%d" of "50%done".


def check_output(outputs: Iterable[Path], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Finds the mistakes in the names of output files before any work is done.

    Raises:
        ValueError: An output is one of `inputs`, by any name or link.
        OSError: An output is a folder, or lies below a file.
    """
    protected = {_identity(path) for path in inputs} - {None}
    for output in outputs:
        resolved = Path(os.path.realpath(output))  # Also through folders that are yet to be made.
        with suppress(FileNotFoundError):
            resolved.stat()
        if resolved.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(output))
        if _identity(resolved) in protected:
            raise ValueError(f"{output} is an input: choose another --output")


class Series:
    """Numbered files: flow_000000.png and so on for "flow.png", or 000.png for "%03d.png".

    A run replaces the whole series, so that no file of an earlier one passes for a new result.

    Args:
        path: The name that the user gave.
        suffix: The end of that name, before which a number goes. By default it is its suffix.
    """

    def __init__(self, path: Path, suffix: str | None = None) -> None:
        self._folder = path.parent
        if field := _NUMBER_FIELD.search(path.name):
            self._head, self._tail = path.name[: field.start()], path.name[field.end() :]
            self._digits = int(field[1] or 1)
        else:
            split = len(path.name) - len(suffix or path.suffix)
            self._head, self._tail, self._digits = f"{path.name[:split]}_", path.name[split:], 6

    @staticmethod
    def is_pattern(path: Path) -> bool:
        """Whether the name has a place for the number, such as "%06d"."""
        return _NUMBER_FIELD.search(path.name) is not None

    def __getitem__(self, number: int) -> Path:
        return self._folder / f"{self._head}{number:0{self._digits}}{self._tail}"

    def existing(self) -> list[Path]:
        """Returns the files of the series that are there now. Give them to `check_output`."""
        folder = Path(os.path.realpath(self._folder))
        pattern = re.compile(f"{re.escape(self._head)}([0-9]+){re.escape(self._tail)}")
        matches = map(pattern.fullmatch, os.listdir(folder) if folder.is_dir() else [])
        return [self[int(x[1])] for x in matches if x and self[int(x[1])].name == x[0]]

    def clear(self) -> None:
        """Makes the folder, and removes the earlier series. Call it once there is a result."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for path in self.existing():
            path.unlink()


def _identity(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
