"""Networks built on the sceneops operators: PWC-Net, RetinaNet and three LiDAR detectors."""

from .checkpoint import load_checkpoint, read_checkpoint
from .pointpillars import PointPillars
from .pwcnet import NarrowPWCNet, PWCNet
from .retinanet import RetinaNet
from .voxelnet import SECOND, CenterPoint

__all__ = [
    "SECOND",
    "CenterPoint",
    "NarrowPWCNet",
    "PWCNet",
    "PointPillars",
    "RetinaNet",
    "load_checkpoint",
    "read_checkpoint",
]
