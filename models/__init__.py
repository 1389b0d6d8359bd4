"""Networks built on the sceneops operators."""

from .pwcnet import NarrowPWCNet, PWCNet

__all__ = ["NarrowPWCNet", "PWCNet"]
