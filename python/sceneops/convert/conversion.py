"""Copies a TorchScript archive entry by entry, rewriting those that hold code."""

import os
import zipfile
from collections import Counter
from dataclasses import dataclass

from sceneops._files import open_whole, would_replace

from .bytecode import rewrite_bytecode
from .operators import REPLACEMENTS, is_torchvisions
from .reader import ArchiveError, open_torchscript, read_chunks, record_name
from .source import rewrite_source
from .writer import AlignedWriter


@dataclass(frozen=True)
class Conversion:
    """The torchvision operators that a file called, each with its number of call sites."""

    replaced: dict[str, int]
    """Those whose calls are now to sceneops."""
    remaining: dict[str, int]
    """Those that sceneops lacks. Unless this is empty, the new file still needs torchvision."""


def convert_file(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> Conversion:
    """Writes `source` to `target` with sceneops' `nms` and `roi_align` for torchvision's.

    `source` is only read, and `target` is replaced whole or not at all.

    Raises:
        ValueError: `source` is not an intact TorchScript archive, or `target` is the same file.
        OSError: a file cannot be opened or written.
    """
    if would_replace(target, source):
        raise ValueError(f"{os.fspath(target)}: is the input file; name another for the output")
    try:
        with (
            open_torchscript(source) as archive,
            open_whole(target) as stream,
            AlignedWriter(stream) as writer,
        ):
            calls = sorted(_copy_entries(archive, writer).items())
    except ArchiveError as error:
        raise ValueError(f"{os.fspath(source)}: {error}") from None
    return Conversion(
        replaced={name: count for name, count in calls if name in REPLACEMENTS},
        remaining={name: count for name, count in calls if name not in REPLACEMENTS},
    )


def _copy_entries(archive: zipfile.ZipFile, writer: AlignedWriter) -> Counter[str]:
    """Returns the calls to torchvision that the entries held."""
    calls: Counter[str] = Counter()
    for entry in archive.infolist():
        record, chunks = record_name(entry), read_chunks(archive, entry)
        if record.startswith("code/") and record.endswith(".py"):
            source, operators = rewrite_source(b"".join(chunks))
            calls.update(filter(is_torchvisions, operators))
            writer.add(entry, [source])
        elif record == "bytecode.pkl":
            writer.add(entry, [_rewrite_tables(entry, b"".join(chunks))])
        else:
            writer.add(entry, chunks)
    return calls


def _rewrite_tables(entry: zipfile.ZipInfo, bytecode: bytes) -> bytes:
    try:
        return rewrite_bytecode(bytecode)
    except ValueError as error:
        raise ArchiveError(f"is damaged: entry {entry.filename}: {error}") from None
