"""Middlebury's .flo format: a tag, the width, the height, then rows of (u, v), little-endian."""

import os
import struct
from pathlib import Path

import numpy as np

from sceneops._files import write_whole

from .field import Flow, FlowLike, as_flow

TAG = b"PIEH"
_HEADER = struct.Struct("<4sii")
_VALUE = np.dtype("<f4")


def read_flo(path: str | os.PathLike[str]) -> Flow:
    """Reads a Middlebury .flo file as an (H, W, 2) float32 flow.

    Raises:
        ValueError: The file is not a .flo file, or its length does not match its header.
        OSError: The file cannot be read.
    """
    content = Path(path).read_bytes()
    try:
        return decode_flo(content)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def decode_flo(content: bytes) -> Flow:
    """Returns the flow in the bytes of a .flo file, or raises `ValueError`."""
    if not content.startswith(TAG):
        raise ValueError(f"not a .flo file: expected the tag {TAG!r}, got {content[:4]!r}")
    if len(content) < _HEADER.size:
        raise ValueError("the header is cut off")
    _, width, height = _HEADER.unpack_from(content)
    if width <= 0 or height <= 0:
        raise ValueError(f"expected a positive size, got {width}x{height}")
    expected = _HEADER.size + 2 * width * height * _VALUE.itemsize
    if len(content) != expected:
        raise ValueError(
            f"expected {expected} bytes for {width}x{height} pixels, got {len(content)}"
        )
    values = np.frombuffer(content, _VALUE, offset=_HEADER.size)
    return values.reshape(height, width, 2).astype(np.float32)


def write_flo(path: str | os.PathLike[str], flow: FlowLike) -> None:
    """Writes a flow as a Middlebury .flo file, in float32.

    A failure leaves any earlier file at `path` as it was.
    """
    values = as_flow(flow, "flow").astype(_VALUE, copy=False)
    height, width, _ = values.shape
    write_whole(path, _HEADER.pack(TAG, width, height) + values.tobytes())
