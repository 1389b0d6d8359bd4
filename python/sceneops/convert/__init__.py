"""Frees a saved TorchScript file from torchvision's `nms` and `roi_align`, without loading it."""

from .conversion import Conversion, convert_file

__all__ = ["Conversion", "convert_file"]
