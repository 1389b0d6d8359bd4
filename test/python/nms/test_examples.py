"""Worked examples, inputs that break other libraries, and a real detector's output."""

from math import inf, nan

import numpy as np
import pytest
import torch

import sceneops
from nms import oracle, samples, scenes
from nms.routes import assert_every_route_keeps, assert_kept

A, FAR, POINT, INVERTED = [0, 0, 10, 10], [20, 20, 30, 30], [5, 5, 5, 5], [10, 10, 0, 0]


def low(height):
    return [0, 0, 10, height]


def with_nan(column):
    return [nan if i == column else value for i, value in enumerate(A)]


def disjoint(n):
    return [[20 * i, 0, 20 * i + 10, 10] for i in range(n)]


def assert_example(expected, device, boxes, threshold, scores=None, idxs=None, dtype=torch.float32):
    boxes = torch.tensor(boxes, dtype=dtype)
    scores = samples.falling_scores(len(boxes)) if scores is None else torch.tensor(scores)
    idxs = None if idxs is None else torch.tensor(idxs)
    assert oracle.nms(boxes, scores, threshold, idxs).tolist() == expected
    assert_every_route_keeps(expected, device, boxes, scores, threshold, idxs)


@pytest.mark.parametrize(
    ("boxes", "threshold", "expected"),
    [
        ([A, [4, 0, 14, 10], [8, 0, 18, 10]], 0.4, [0, 2]),
        ([A, low(5)], 0.5, [0, 1]),
        ([A, low(5)], 0.4999, [0]),
        *(([with_nan(column), A, A], t, [0, 1]) for column in range(4) for t in (0.5, -1.0)),
        ([[0, 0, inf, inf], [0, 0, inf, inf], A], 0.0, [0, 1, 2]),
        ([[0, 0, 1e20, 1e20]] * 2, 0.5, [0, 1]),
        ([A, FAR], 0.0, [0, 1]),
        ([A, POINT], 0.0, [0, 1]),
        ([POINT, POINT], 0.0, [0, 1]),
        ([A, [10, 0, 20, 10]], 0.0, [0, 1]),
        ([INVERTED, INVERTED], 0.0, [0, 1]),
        ([A, [30, 0, 10, 10]], 0.0, [0, 1]),
        ([A, [9.99, 0, 20, 10]], 0.0, [0]),
        ([A, FAR], -0.1, [0]),
        ([A, POINT], -0.1, [0]),
        ([INVERTED, INVERTED], -0.1, [0]),
        ([POINT, POINT], -0.1, [0, 1]),
        ([A, [10, 0, 0, 10]], -0.1, [0, 1]),
        ([A, A], 1.0, [0, 1]),
        ([A, A], nan, [0, 1]),
    ],
    ids=str,
)
def test_overlap_rule(boxes, threshold, expected, device):
    assert_example(expected, device, boxes, threshold)


@pytest.mark.parametrize("height", [3, 4, 6])
def test_threshold_is_not_rounded_to_float32(height, device):
    assert_example([0], device, [A, low(height)], height / 10)
    assert_example([0, 1], device, [A, low(height)], height / 10, dtype=torch.float64)


@pytest.mark.parametrize(
    ("boxes", "scores", "expected"),
    [
        ([A, A, A], [0.5, 0.5, 0.5], [0]),
        ([A, low(10.01), low(9.99)], [0.5, 0.5, 0.5], [0]),
        ([A, A], [0.9, nan], [1]),
        (disjoint(5), [0.5, -inf, nan, inf, nan], [2, 4, 3, 0, 1]),
        (disjoint(4), [inf, -nan, nan, -nan], [1, 2, 3, 0]),
        (disjoint(5), [-0.0, 0.0, -0.0, 1e-45, -1e-45], [3, 0, 1, 2, 4]),
    ],
    ids=str,
)
def test_visiting_order(boxes, scores, expected, device):
    assert_example(expected, device, boxes, 0.2, scores)


def test_float16_area_does_not_overflow(device):
    assert_example([0], device, [[0, 0, 300, 300]] * 2, 0.2, dtype=torch.float16)


@pytest.mark.parametrize(
    ("boxes", "idxs", "expected"),
    [
        ([A, [-11, -11, -1, -1]], [0, 1], [0, 1]),
        ([A, low(5.002), [0, 0, 1333, 800]], [79, 79, 0], [0, 2]),
        ([A, A, [0, 0, nan, 1]], [0, 0, 1], [0, 2]),
        ([A, A, [0, 0, inf, 1]], [0, 0, 1], [0, 2]),
    ],
    ids=str,
)
def test_labels_do_not_shift_coordinates(boxes, idxs, expected, device):
    assert_example(expected, device, boxes, 0.5, idxs=idxs)


def test_labels_do_not_overflow_float16(device):
    boxes = [A, A, [0, 0, 1333, 800]]
    assert_example([0, 2], device, boxes, 0.5, idxs=[50, 50, 0], dtype=torch.float16)


def test_as_many_boxes_as_a_large_image_has_anchors(device):
    assert_kept(scenes.lattice(490_698, device).run(), torch.arange(490_698))


@pytest.mark.parametrize("n", [4420, 17_640, 70_500])
def test_face_detector(n, data_dir, device):
    with np.load(data_dir / "boxes" / f"faces_{n}.npz") as file:
        stored = {name: torch.from_numpy(array).to(device) for name, array in file.items()}
    boxes, scores = stored["boxes"], stored["scores"]
    for percent in (30, 50, 70):
        expected, threshold = stored[f"keep_{percent:03}"], percent / 100
        assert_kept(sceneops.nms(boxes, scores, threshold), expected)
        indices = sceneops.nms_padded(boxes[None], scores[None, :, None], threshold, 1300)[3]
        assert_kept(indices[0], expected[:1300])
