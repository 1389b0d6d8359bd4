"""Writes a zip archive as torch does: in one pass, with each entry's content aligned."""

import struct
import zipfile
from collections.abc import Iterable
from typing import BinaryIO, cast

_ALIGNMENT = 64  # Lets a reader map the file and use its tensors in place.
_PADDING_HEADER = struct.Struct("<2sH")


class _CountingStream:
    """A stream whose `tell` works even on a pipe. It has no `seek`, so zipfile writes one pass."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._position = 0
        self.flush = stream.flush

    def write(self, content: bytes) -> int:
        self._position += len(content)
        return self._stream.write(content)

    def tell(self) -> int:
        return self._position


class AlignedWriter:
    """A context manager that writes a zip archive to `stream`, with content aligned to 64 bytes."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = _CountingStream(stream)
        self._archive = zipfile.ZipFile(cast(BinaryIO, self._stream), "w")

    def __enter__(self) -> "AlignedWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._archive.close()

    def add(self, like: zipfile.ZipInfo, chunks: Iterable[bytes]) -> None:
        """Adds an entry with the name and compression of `like`, and of about its size."""
        entry = zipfile.ZipInfo(like.filename)
        entry.compress_type = like.compress_type
        entry.CRC = entry.compress_size = 0
        zip64 = like.file_size > zipfile.ZIP64_LIMIT // 2  # Leaves room for deflate to expand it.
        unpadded = self._stream.tell() + len(entry.FileHeader(zip64)) + _PADDING_HEADER.size
        padding = -unpadded % _ALIGNMENT
        entry.extra = _PADDING_HEADER.pack(b"FB", padding) + bytes(padding)
        with self._archive.open(entry, "w", force_zip64=zip64) as content:
            for chunk in chunks:
                content.write(chunk)
        entry.extra = b""  # The directory needs no padding.
