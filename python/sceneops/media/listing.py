"""Turns the paths on a command line into a list of files, in the order that users mean."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

IMAGE_SUFFIXES = frozenset({
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg",
    ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp",
})  # fmt: skip
VIDEO_SUFFIXES = frozenset({
    ".264", ".265", ".3gp", ".asf", ".avi", ".dv", ".flv", ".h264", ".h265", ".hevc", ".ivf",
    ".m2ts", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf",
    ".nut", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m",
})  # fmt: skip


def list_files(inputs: Sequence[Path], suffixes: Collection[str], kind: str) -> list[Path]:
    """Returns the files that `inputs` name, with each folder replaced by its files.

    A folder gives its visible files that have one of the lower-case `suffixes`, in natural order:
    2.png before 10.png. `inputs` keep their order, except that three or more in alphabetical order,
    as a shell expands a wildcard, are put in natural order too.

    Raises:
        ValueError: A folder has no such file. The message calls them `kind`, such as "images".
        OSError: A path is missing.
    """
    if len(inputs) > 2 and _is_alphabetical(inputs):
        inputs = sorted(inputs, key=_natural_key)
    files = []
    for path in inputs:
        if not path.is_dir():
            path.stat()
            files.append(path)
            continue
        visible = (x for x in path.iterdir() if not x.name.startswith("."))
        found = [x for x in visible if x.suffix.lower() in suffixes and not x.is_dir()]
        if not found:
            raise ValueError(f"{path}: the folder has no {kind}")
        files += sorted(found, key=_natural_key)
    return files


def _natural_key(path: Path) -> tuple[list[int | str], Path]:
    # Without the suffix, so that "a.png" precedes "a (2).png".
    parts = re.split(r"([0-9]+)", str(path.parent / path.stem).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path


def _is_alphabetical(paths: Sequence[Path]) -> bool:
    names = [str(path) for path in paths]
    collated = [re.sub(r"[\W_]", "", name).casefold() for name in names]  # As most locales sort.
    return names == sorted(names) or collated == sorted(collated)
