"""Compares results in half precision with the eager model's in float32."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Of the flow's mean length.
FLOW_TOLERANCE = 0.01
SCORE_TOLERANCE = 0.02
# Of a box's longest side.
BOX_TOLERANCE = 0.05
# Random weights give many scores that nearly tie, so rounding changes which boxes NMS keeps.
LEAST_SHARE_FOUND = 0.8
FEWEST_DETECTIONS = 10


def check_results(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Raises `AssertionError` unless a flow, or one image's or cloud's detections, agree."""
    shapes = [[tuple(x.shape) for x in side] for side in (actual, expected)]
    if shapes[0] != shapes[1]:
        raise AssertionError(f"results of the shapes {shapes[0]}, not {shapes[1]}")
    if len(expected) == 1:
        _check_flow(actual[0], expected[0])
    else:
        _check_detections(actual, expected)


def _check_flow(actual: Tensor, expected: Tensor) -> None:
    error, length = (float(x.norm(dim=1).mean()) for x in (actual - expected, expected))
    if not error <= FLOW_TOLERANCE * length:
        raise AssertionError(f"a flow of {length:.3g} px is off by {error:.3g} px on average")


def _check_detections(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    (boxes, scores, labels), (true_boxes, true_scores, true_labels) = (
        [x[0, : max(int(count), 0)] for x in rows] for *rows, count in (actual, expected)
    )
    if len(true_boxes) < FEWEST_DETECTIONS:
        raise AssertionError(f"the eager model's {len(true_boxes)} detections are too few to check")
    is_upright = true_boxes.size(1) == 4
    sides = true_boxes[:, 2:] - true_boxes[:, :2] if is_upright else true_boxes[:, 3:6]
    gaps = (boxes[:, None] - true_boxes).abs().amax(dim=2)
    are_partners = (
        (labels[:, None] == true_labels)
        & ((scores[:, None] - true_scores).abs() <= SCORE_TOLERANCE)
        & (gaps <= BOX_TOLERANCE * sides.amax(dim=1))
    )
    found = int(torch.any(are_partners, dim=0).sum())
    if found < LEAST_SHARE_FOUND * max(len(boxes), len(true_boxes)):
        raise AssertionError(
            f"{len(boxes)} detections hold {found} of the eager model's {len(true_boxes)}"
        )
