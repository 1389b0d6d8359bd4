"""Draws labelled boxes on an image."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from .captions import class_colour, draw_captions
from .detections import Detections

_SMALLEST_TEXT = 13  # In pixels.


def draw_boxes(image: NDArray[np.uint8], detections: Detections) -> NDArray[np.uint8]:
    """Returns a copy of a uint8 (H, W, 3) RGB image, with boxes and captions to suit its size."""
    picture = np.array(image, order="C")
    height, width = picture.shape[:2]
    size = max(round(math.sqrt(height * width) / 50), _SMALLEST_TEXT)
    line = round(size / 7)
    corners = detections.boxes.clip(0, [width, height] * 2).round().astype(int)
    # Every box is at least a dot inside the picture.
    corners[:, :2] = corners[:, :2].clip(max=[max(width - line, 0), max(height - line, 0)])
    corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2] + line)
    for index in np.argsort(detections.scores):
        left, top, right, bottom = corners[index].tolist()
        colour = class_colour(detections.labels[index])
        # Four bars inside the box: a thick outline would have round corners, and straddle it.
        for x in (left, right - line):
            cv2.rectangle(picture, (x, top, line, bottom - top), colour, cv2.FILLED)
        for y in (top, bottom - line):
            cv2.rectangle(picture, (left, y, right - left, line), colour, cv2.FILLED)
    draw_captions(picture, detections, corners.tolist(), size)
    return picture
