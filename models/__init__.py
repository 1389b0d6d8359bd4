"""Networks built on the sceneops operators."""

from .pwcnet import NarrowPWCNet, PWCNet
from .retinanet import RetinaNet

__all__ = ["NarrowPWCNet", "PWCNet", "RetinaNet"]
