"""Calls a saved detector on one image or sweep, whichever interface the file has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sceneops import Predictor
from sceneops.media import upload

from .detections import Detections

_IMAGE_BOX, _SWEEP_BOX = (4,), (7, 9)  # The numbers of values that a box may have.
_NUSCENES_COLUMNS, _NUSCENES_INTENSITY = 5, 255


class Detector:
    """Turns a Predictor's results into `Detections`, by descending score.

    The model may return padded batches with a count, as those from `sceneops export` do, or a dict
    for each image, as torchvision's do.

    Args:
        predictor: The model.
        classes: The class names, indexed by label.
        threshold: The lowest score that is kept.
    """

    def __init__(
        self, predictor: Predictor, classes: Sequence[str] = (), threshold: float = 0.5
    ) -> None:
        self.predictor, self.classes, self.threshold = predictor, classes, threshold

    def in_image(self, image: NDArray[np.uint8]) -> Detections:
        """Detects objects in uint8 (H, W, 3) RGB pixels."""
        argument, device = self.predictor.inputs[0], self.predictor.device
        pixels = upload(np.require(image, requirements=["C", "W"]), device)
        if any(form.dtype == torch.uint8 and form.shape[-1:] == (3,) for form in argument.forms):
            return self._detect(pixels[None], _IMAGE_BOX)
        form = argument.forms[0] if argument.forms else None
        pixels = pixels.flip(2) if form and form.channels == "BGR" else pixels
        low, high = (form and form.range) or (0, 1)
        planes = pixels.permute(2, 0, 1) / 255 * (high - low) + low
        return self._detect(planes[None] if argument.type == "Tensor" else [planes], _IMAGE_BOX)

    def in_sweep(
        self, points: NDArray[np.float32], ages: NDArray[np.float32] | None = None
    ) -> Detections:
        """Detects objects in (N, 4) rows of x, y, z and reflectance.

        A model of three columns gets no reflectance. One of five gets nuScenes' columns: the
        intensity in 0..255, and then the (N,) `ages` in seconds, or zeros.
        """
        if not len(points):  # A network's biases alone may score above the threshold.
            boxes = np.empty((0, _SWEEP_BOX[0]), np.float32)
            return Detections(boxes, boxes[:, 0], np.empty(0, np.int64), self.classes)
        forms = self.predictor.inputs[0].forms
        ranks, widths = {len(x.shape) for x in forms}, {x.shape[-1:] for x in forms}
        if widths == {(3,)}:
            points = np.ascontiguousarray(points[:, :3])
        elif widths == {(_NUSCENES_COLUMNS,)} and points.shape[1] < _NUSCENES_COLUMNS:
            points = np.pad(points, ((0, 0), (0, 1)))
            points[:, 3] *= _NUSCENES_INTENSITY
            points[:, 4] = 0 if ages is None else ages
        return self._detect(points[None] if ranks == {3} else points, _SWEEP_BOX)

    def _detect(self, argument: Any, box_sizes: Sequence[int]) -> Detections:
        boxes, scores, labels = _unpack(self.predictor.run(argument), box_sizes)
        kept = np.flatnonzero(scores >= self.threshold)
        if np.isnan(scores).any() or not np.isfinite(boxes[kept]).all():
            raise ValueError("the model gave NaN or infinity; if it overflows, use float32")
        kept = kept[np.argsort(-scores[kept], kind="stable")]
        return Detections(boxes[kept], scores[kept], labels[kept], self.classes)


def _unpack(results: list[Tensor], box_sizes: Sequence[int]) -> list[NDArray[Any]]:
    """Finds the boxes, scores and labels by dtype and shape, since their order varies."""

    def find(is_float: bool, shape: Sequence[int]) -> Tensor | None:
        fits = (x for x in results if x.is_floating_point() == is_float and x.shape == shape)
        return next(fits, None)

    for boxes in results:
        if (
            boxes.dim() < 2
            or boxes.shape[:-2] not in ((), (1,))
            or boxes.shape[-1] not in box_sizes
        ):
            continue
        scores, labels = find(True, boxes.shape[:-1]), find(False, boxes.shape[:-1])
        if scores is None or labels is None:
            continue
        count = find(False, (1,)) if boxes.dim() == 3 else None
        rows = slice(None if count is None else int(count))
        found = boxes.float().flatten(0, -2), scores.float().view(-1), labels.view(-1)
        return [x.cpu().numpy()[rows] for x in found]
    shapes = ", ".join(str(tuple(x.shape)) for x in results)
    sizes = " or ".join(map(str, box_sizes))
    raise ValueError(
        f"expected the model to return boxes of {sizes} numbers, scores and labels, "
        f"got tensors of {shapes}"
    )
