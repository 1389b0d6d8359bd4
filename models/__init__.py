"""Networks built on the sceneops operators: PWC-Net, RAFT, and detectors for images and LiDAR."""

from .checkpoint import load_checkpoint, read_checkpoint
from .pointpillars import PointPillars
from .pwcnet import NarrowPWCNet, PWCNet
from .raft import RAFT
from .rcnn import FasterRCNN, paste_masks
from .retinanet import RetinaNet
from .voxelnet import SECOND, CenterPoint

__all__ = [
    "RAFT",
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
