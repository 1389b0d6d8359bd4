"""Reads a TorchScript or a .pt2 archive, and says what a file is when it is neither."""

import copy
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

_CHUNK_SIZE = 1 << 20
_ENCRYPTED = 1  # Among an entry's flags.
_LONGEST_END_RECORD = 22 + 0xFFFF  # With its comment.
_COUNT_IS_IN_ZIP64 = 0xFFFF
# zipfile has no one type for a malformed archive.
_MALFORMED = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_SAVE_IT = "save the model with torch.jit.save or torch.export.save"
# Exported programs, and the calls of compiled ones. Torch 2.7 saved a program outside any folder.
_GRAPH = re.compile(
    r"[^/]*/(models/.+|data/aotinductor/.+)\.json|serialized_exported_program\.json", re.DOTALL
)


class ArchiveError(ValueError):
    """A file is not an intact model archive. The message is worded to follow its name."""


def record_name(entry: zipfile.ZipInfo) -> str:
    """Torch's name for an entry, which leaves out the archive's one top folder."""
    return entry.filename.partition("/")[2]


def holds_graph(entry: zipfile.ZipInfo) -> bool:
    """Returns whether an entry is one of the JSON files in which a .pt2 archive names operators."""
    return _GRAPH.fullmatch(entry.filename) is not None


@contextmanager
def open_archive(path: str | os.PathLike[str]) -> Iterator[zipfile.ZipFile]:
    """Opens a model's archive for the block, or raises `ArchiveError` for any other file."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise ArchiveError("is a folder" if stat.S_ISDIR(mode) else "is not a regular file")
    with open(path, "rb") as file, _open_zip(file) as archive:
        _check_contents(archive.infolist())
        for entry in archive.infolist():
            _check_encoding(entry)
        yield archive


def read_chunks(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yields an entry's content, checking its CRC so that damage never gets a valid new one."""
    if entry.CRC == 0:  # Saved without a checksum; zipfile skips the check for None.
        entry = copy.copy(entry)
        entry.CRC = None  # type: ignore[assignment]
    try:
        size = 0
        with archive.open(entry) as stream:
            while chunk := stream.read(_CHUNK_SIZE):
                size += len(chunk)
                yield chunk
        if size != entry.file_size:
            raise EOFError
    except _MALFORMED as error:
        cause = str(error) or "it is cut off"
        raise ArchiveError(f"is damaged: entry {entry.filename}: {cause}") from None


def _open_zip(file: BinaryIO) -> zipfile.ZipFile:
    start = file.read(8)
    if not start:
        raise ArchiveError("is empty")
    if start[4:] == b"PTMF":
        raise ArchiveError(f"is a flatbuffer for the lite interpreter; {_SAVE_IT}")
    if start.startswith(b"\x80"):
        raise ArchiveError(f"is a pickle, which holds no code; {_SAVE_IT}")
    if start == b"version ":
        raise ArchiveError("is a Git LFS pointer, not the model; fetch that with git lfs pull")
    if not start.startswith(b"PK"):
        raise ArchiveError(f"is not a TorchScript archive or a .pt2; {_SAVE_IT}")
    try:
        archive = zipfile.ZipFile(file)
        _check_entry_count(file, len(archive.infolist()))
        return archive
    except UnicodeDecodeError:
        raise ArchiveError(
            "has an entry whose name is not UTF-8; save the model under an ASCII name"
        ) from None
    except _MALFORMED:
        raise ArchiveError("is cut off or damaged: its list of entries cannot be read") from None


def _check_entry_count(file: BinaryIO, found: int) -> None:
    """zipfile ignores the stated count, so a damaged length hides the entries that follow it."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_END_RECORD))
    end_record = file.read().rpartition(b"PK\5\6")[2]
    if found < int.from_bytes(end_record[6:8], "little") < _COUNT_IS_IN_ZIP64:
        raise zipfile.BadZipFile


def _check_contents(entries: list[zipfile.ZipInfo]) -> None:
    records = set(map(record_name, entries))
    if {"data.pkl", "constants.pkl"} <= records or any(map(holds_graph, entries)):
        return
    if "data.pkl" in records:
        raise ArchiveError(f"is a torch.save file, which holds no code; {_SAVE_IT}")
    raise ArchiveError(f"is an archive, but not TorchScript or a .pt2; {_SAVE_IT}")


def _check_encoding(entry: zipfile.ZipInfo) -> None:
    if entry.flag_bits & _ENCRYPTED:
        raise ArchiveError(f"entry {entry.filename} is encrypted")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ArchiveError(f"entry {entry.filename} is compressed in a way that torch cannot read")
