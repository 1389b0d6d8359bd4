"""PointPillars, from raw points to 3-D boxes, in mmdetection3d's KITTI layout."""

from .network import PointPillars

__all__ = ["PointPillars"]
