"""Networks built on the sceneops operators: PWC-Net, and detectors for images and for LiDAR."""

from .checkpoint import load_checkpoint, read_checkpoint
from .pointpillars import PointPillars
from .pwcnet import NarrowPWCNet, PWCNet
from .rcnn import FasterRCNN, paste_masks
from .retinanet import RetinaNet
from .voxelnet import SECOND, CenterPoint

__all__ = [
    "SECOND",
    "CenterPoint",
    "FasterRCNN",
    "NarrowPWCNet",
    "PWCNet",
    "PointPillars",
    "RetinaNet",
    "load_checkpoint",
    "paste_masks",
    "read_checkpoint",
]
