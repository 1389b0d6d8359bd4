"""Networks built on the sceneops operators: PWC-Net, RetinaNet and PointPillars."""

from .checkpoint import load_checkpoint, read_checkpoint
from .pointpillars import PointPillars
from .pwcnet import NarrowPWCNet, PWCNet
from .retinanet import RetinaNet

__all__ = [
    "NarrowPWCNet",
    "PWCNet",
    "PointPillars",
    "RetinaNet",
    "load_checkpoint",
    "read_checkpoint",
]
