"""Atomic file writes: the content goes to a temporary file, which is then renamed."""

import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Temporary files are numbered, and finished writers leave gaps. The search for leftovers stops
# after this many unused numbers.
_LONGEST_GAP = 16


@contextmanager
def open_whole(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a binary stream whose content atomically replaces `path` when the block ends.

    A failure leaves the file as it was, and an `OSError` names `path`. Temporary files that killed
    writers left in the same folder are removed.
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
    """Atomically replaces the file at `path` with `content`, as `open_whole` does."""
    with open_whole(path) as stream:
        stream.write(content)


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    _remove_leftovers(target.parent)
    staged, descriptor = _stage(target.parent)
    try:
        # The lock outlives the stream, whose closing may report a full disk.
        with open(os.dup(descriptor), "wb") as stream:
            yield stream
        if not _is_at(descriptor, staged):
            raise FileNotFoundError(errno.ENOENT, "its hidden file was removed while being written")
        if target.exists():
            shutil.copymode(target, staged)
        staged.replace(target)
    except BaseException:
        if _is_at(descriptor, staged):
            staged.unlink()
        raise
    finally:
        os.close(descriptor)


def _staging_path(folder: Path, number: int) -> Path:
    # Numbered, so that leftovers are found without listing a folder of many thousand files.
    return folder / f".sceneops-{number}.partial"


def _stage(folder: Path) -> tuple[Path, int]:
    """Creates a temporary file and locks it, so that other writers see that it is in use."""
    number = 0
    while True:
        path = _staging_path(folder, number)
        number += 1
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:
            continue
        # Without file locks nobody removes leftovers either, so the file is safe unlocked.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if _is_at(descriptor, path):  # Another writer may have removed it before the lock.
            return path, descriptor
        os.close(descriptor)


def _remove_leftovers(folder: Path) -> None:
    """Removes the hidden files of writers that were killed, and so hold no lock."""
    number, last = 0, _LONGEST_GAP
    while number <= last:
        path = _staging_path(folder, number)
        with suppress(OSError):
            mode = os.lstat(path).st_mode
            last = number + _LONGEST_GAP
            if stat.S_ISREG(mode):
                with open(path, "r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if _is_at(file.fileno(), path):
                        path.unlink()
        number += 1


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except FileNotFoundError:
        return False
