"""SECOND and CenterPoint: detectors that run sparse 3-D convolutions over voxels."""

from .centerpoint import CenterPoint
from .second import SECOND

__all__ = ["SECOND", "CenterPoint"]
