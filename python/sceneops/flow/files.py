"""Reads a flow file in any of the data sets' formats."""

import io
import os
import re
from pathlib import Path

import numpy as np

from .field import Flow, as_flow
from .flo import TAG, decode_flo
from .kitti import decode_kitti

FLOW_SUFFIXES = (".flo", ".png", ".pfm", ".npy")

# The width, the height, and a scale whose sign gives the byte order.
_PFM_HEADER = re.compile(rb"PF\s+(\d+)\s+(\d+)\s+([-+.\deE]+)[ \t]*\r?\n")


def read_flow(path: str | os.PathLike[str]) -> Flow:
    """Reads a .flo file, a KITTI PNG, a PFM or the runner's .npy as an (H, W, 2) float32 flow.

    The content tells the format. A KITTI PNG needs the `media` extra, and its invalid pixels become
    `UNKNOWN`.

    Raises:
        ValueError: The file holds no flow, or is damaged.
        OSError: It cannot be read.
    """
    content = Path(path).read_bytes()
    decoders = {
        TAG: decode_flo,
        b"\x89PNG": decode_kitti,
        b"PF": _decode_pfm,
        b"Pf": _decode_pfm,
        b"\x93NUMPY": _decode_npy,
    }
    for magic, decode in decoders.items():
        if content.startswith(magic):
            try:
                return decode(content)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from error
    raise ValueError(f"{path}: not a flow in .flo, KITTI PNG, PFM or .npy format")


def _decode_pfm(content: bytes) -> Flow:
    """As FlyingThings3D has it: rows of (u, v, 0), from the bottom up."""
    if content.startswith(b"Pf"):
        raise ValueError("a PFM of one channel, such as a disparity; a flow has three")
    header = _PFM_HEADER.match(content)
    if header is None:
        raise ValueError("the PFM header is damaged")
    width, height = int(header[1]), int(header[2])
    value = np.dtype("<f4" if float(header[3]) < 0 else ">f4")
    expected = header.end() + 3 * width * height * value.itemsize
    if len(content) != expected:
        raise ValueError(
            f"expected {expected} bytes for {width}x{height} pixels, got {len(content)}"
        )
    values = np.frombuffer(content, value, offset=header.end()).reshape(height, width, 3)
    return as_flow(values[::-1, :, :2], "a flow").copy()


def _decode_npy(content: bytes) -> Flow:
    return np.ascontiguousarray(as_flow(np.load(io.BytesIO(content)), "a flow"))
