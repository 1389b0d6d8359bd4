"""Copies a model's archive entry by entry, rewriting those that hold code."""

import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from sceneops._files import open_whole, would_replace

from .bytecode import rewrite_bytecode
from .graphs import rewrite_graph
from .operators import REPLACEMENTS, is_torchvisions
from .reader import ArchiveError, holds_graph, open_archive, read_chunks, record_name
from .source import rewrite_source
from .writer import AlignedWriter

T = TypeVar("T")


@dataclass(frozen=True)
class Conversion:
    """The torchvision operators that a converted file called, with their numbers of call sites.

    Attributes:
        replaced: The operators whose calls now go to sceneops, such as "torchvision::nms".
        remaining: Those that sceneops lacks. Unless this is empty, the file still needs
            torchvision.
    """

    replaced: dict[str, int]
    remaining: dict[str, int]


def convert_file(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> Conversion:
    """Copies a saved model, replacing torchvision's `nms`, `roi_align` and `deform_conv2d`.

    Calls to `box_iou_rotated` are replaced too. The model is not loaded, and torchvision is not
    needed. To load the result in Python, `import sceneops` first.

    Args:
        source: A file from `torch.jit.save` or `torch.export.save`, or an AOTInductor package. It
            is only read.
        target: The file to write. A failure leaves any earlier file there as it was.

    Returns:
        The operators that were replaced, and those that still need torchvision.

    Raises:
        ValueError: `source` is not an intact archive of those kinds, or `target` is the same file.
        OSError: A file cannot be opened or written.
    """
    if would_replace(target, source):
        raise ValueError(f"{os.fspath(target)}: is the input file; name another for the output")
    try:
        with (
            open_archive(source) as archive,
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
            writer.add(entry, [_parse(rewrite_bytecode, entry, chunks)])
        elif holds_graph(entry):
            graph, operators = _parse(rewrite_graph, entry, chunks)
            calls.update(operators)
            writer.add(entry, [graph])
        else:
            writer.add(entry, chunks)
    return calls


def _parse(rewrite: Callable[[bytes], T], entry: zipfile.ZipInfo, chunks: Iterable[bytes]) -> T:
    """Applies `rewrite` to an entry's content, and reports what it cannot parse as damage."""
    content = b"".join(chunks)
    try:
        return rewrite(content)
    except ValueError as error:
        raise ArchiveError(f"is damaged: entry {entry.filename}: {error}") from None
