"""torchvision's Faster and Mask R-CNN, arranged for serving: batched, with fixed shapes."""

from .masks import paste_masks
from .network import FasterRCNN

__all__ = ["FasterRCNN", "paste_masks"]
