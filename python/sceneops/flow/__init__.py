"""Reads, writes, scores and draws optical flow.

A flow is an (H, W, 2) NumPy array of (u, v) in pixels, with u pointing right and v down. Every
function also takes a model's (1, 2, H, W) result, and takes either shape as a tensor on any device.
A pixel is unknown if a component is NaN or above 1e9 in magnitude; write `UNKNOWN` to mark one.
"""

from .colour import to_colour
from .field import UNKNOWN, end_point_error, is_known, outlier_rate
from .files import read_flow
from .flo import read_flo, write_flo
from .kitti import write_kitti

__all__ = [
    "UNKNOWN",
    "end_point_error",
    "is_known",
    "outlier_rate",
    "read_flo",
    "read_flow",
    "to_colour",
    "write_flo",
    "write_kitti",
]
