"""Turns the head's maps into detections, without waiting for the device."""

import math

import torch
from torch import Tensor

from sceneops import nms_rotated_padded


def detect(
    maps: tuple[Tensor, Tensor, Tensor],
    anchors: list[float],
    classes: int,
    point_range: list[float],
    candidates: int,
    score_threshold: float,
    nms_threshold: float,
    max_detections: int,
    bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Decodes the class, box and direction maps, and runs NMS on the best candidates.

    `anchors` is an `anchor_table`. They stand at the centres of the maps' cells, which divide
    `point_range` evenly. The other options are those of `PointPillars`, and the results those of
    its `forward`. `bias` is still to be added to the maps, and has an element for each channel of
    the three.
    """
    class_bias = None if bias is None else bias[: len(anchors) // 5 * classes]
    picks = torch.ops.sceneops._topk_map(maps[0], candidates, classes, class_bias)
    boxes, footprints, scores = torch.ops.sceneops._decode_boxes_3d(
        maps[0], maps[1], maps[2], bias, picks, anchors, point_range, -math.pi / 2
    )
    # One more row shows whether any were cut, which decides the order.
    _, scores, labels, indices, count = nms_rotated_padded(
        footprints, scores, nms_threshold, max_detections + 1, score_threshold
    )
    return torch.ops.sceneops._list_by_class(boxes, scores, labels, indices, count, max_detections)
