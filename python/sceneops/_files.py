"""Writes a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_whole(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream that replaces the file at `path` when the block ends.

    A failure leaves the file as it was, and an `OSError` names it.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as special:  # A pipe or a device must not be replaced.
                yield special
        else:
            # realpath would pass over a missing folder, or a slash after a file's name.
            os.stat(os.path.join(os.path.dirname(path), os.curdir))
            with _replacing(Path(os.path.realpath(path))) as stream:
                yield stream
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def would_replace(output: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Whether writing to `output` would replace the file at `other`."""
    target = os.path.realpath(output)
    return os.path.exists(target) and os.path.samefile(target, other)


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    """Replaces the file at `path`, as `open_whole` does."""
    with open_whole(path) as stream:
        stream.write(content)


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    staged = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(staged, "wb") as stream:
            yield stream
        if target.exists():
            shutil.copymode(target, staged)
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)
