"""torchvision's RetinaNet, arranged for serving: batched, with outputs of a fixed shape."""

from .network import RetinaNet

__all__ = ["RetinaNet"]
