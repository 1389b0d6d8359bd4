"""Detects objects in images and LiDAR sweeps with a saved model, and draws them."""

from .birds_eye import draw_sweep
from .detections import Detections
from .detector import Detector
from .drawing import draw_boxes
from .sweeps import Sweep, read_sweep

__all__ = ["Detections", "Detector", "Sweep", "draw_boxes", "draw_sweep", "read_sweep"]
