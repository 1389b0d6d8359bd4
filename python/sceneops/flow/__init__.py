"""Reads, writes, scores and draws optical flow.

A flow is an (H, W, 2) NumPy array of (u, v) in pixels, with u pointing right and v down. A pixel is
unknown if a component is NaN or above 1e9 in magnitude; write `UNKNOWN` to mark one.
"""

from .colour import to_colour
from .field import UNKNOWN, end_point_error, is_known
from .flo import read_flo, write_flo

__all__ = ["UNKNOWN", "end_point_error", "is_known", "read_flo", "to_colour", "write_flo"]
