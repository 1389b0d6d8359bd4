"""The names of the files that a command writes, and the checks that protect all others."""

import errno
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Content = TypeVar("Content")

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
# An extended attribute, because .flo has no room for a mark, and a hidden file would be in the way
# of a program that lists the folder.
_MARK = "user.sceneops.result"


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


def write_marked(write: Callable[[Path, Content], None], path: Path, content: Content) -> None:
    """Calls `write(path, content)`, and marks the file as one that a later run may delete."""
    write(path, content)
    with suppress(OSError):  # Not every file system has attributes.
        os.setxattr(path, _MARK, b"1")


def check_earlier(path: Path, is_likely: bool = True) -> None:
    """Raises `ValueError` unless `write_marked` wrote a file that a run is about to delete.

    On a file system that keeps no marks, `is_likely` says whether its name is evidence enough.
    """
    try:
        os.getxattr(path, _MARK)
    except OSError as error:
        if not (error.errno == errno.ENOTSUP and is_likely):
            raise ValueError(
                f"{path} is named like a result, but may be your own file: "
                "choose another --output, or remove such files"
            ) from None


class Series:
    """Numbered files: flow_000000.png and so on for "flow.png", or 000.png for "%03d.png".

    A run replaces the whole series, so that no file of an earlier one passes for a new result.
    Write its files with `write_marked`.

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
        numbers = sorted(int(x[1]) for x in matches if x and self[int(x[1])].name == x[0])
        return [self[number] for number in numbers]

    def earlier(self) -> list[Path]:
        """Returns the existing files. Raises `ValueError` unless earlier runs wrote them all."""
        paths = self.existing()
        for number, path in enumerate(paths):
            check_earlier(
                path, is_likely=path == self[number]
            )  # A run counts from 0, without gaps.
        return paths

    def clear(self) -> None:
        """Makes the folder, and removes the earlier series. Call it once there is a result."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for path in self.earlier():
            path.unlink()


def _identity(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
