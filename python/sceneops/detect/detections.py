"""What a detector found in one image or sweep."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Detections:
    """The K objects in one image or sweep.

    Attributes:
        boxes: (K, 4) x1, y1, x2, y2 in an image's pixels. For a sweep, (K, 7) x, y, z of the bottom
            face's centre, length, width, height, and yaw in radians. With (K, 9), the velocity
            along x and y follows.
        scores: (K,), from 0 to 1.
        labels: (K,) integers.
        classes: The class names, indexed by label, as far as they are known.
    """

    boxes: NDArray[np.floating]
    scores: NDArray[np.floating]
    labels: NDArray[np.integer]
    classes: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        """The name of each object's class."""
        return [class_name(self.classes, label) for label in self.labels.tolist()]


def class_name(classes: Sequence[str], label: int) -> str:
    """Returns a label's name, which is "class 7" if it has no other."""
    return (classes[label] if 0 <= label < len(classes) else "") or f"class {label}"
