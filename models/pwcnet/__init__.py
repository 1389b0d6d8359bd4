"""PWC-Net optical flow: the published network, and a narrow one whose weights ship with it."""

from .narrow import NarrowPWCNet
from .network import PWCNet

__all__ = ["NarrowPWCNet", "PWCNet"]
