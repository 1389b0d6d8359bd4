"""Rewrites a saved model to call sceneops instead of torchvision's operators."""

from .conversion import Conversion, convert_file

__all__ = ["Conversion", "convert_file"]
