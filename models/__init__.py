"""Networks built on the sceneops operators."""

from .pointpillars import PointPillars
from .pwcnet import NarrowPWCNet, PWCNet
from .retinanet import RetinaNet

__all__ = ["NarrowPWCNet", "PWCNet", "PointPillars", "RetinaNet"]
