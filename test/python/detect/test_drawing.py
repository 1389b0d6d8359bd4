"""Boxes are drawn where they are, and captions stay whole and apart."""

import math

import numpy as np
import pytest

from sceneops.detect import Detections, draw_boxes, draw_sweep
from sceneops.detect.birds_eye import View, fit_view
from sceneops.detect.captions import class_colour, draw_captions


def detections(boxes, size=4, classes=("cat", "dog", "Fußgänger")):
    boxes = np.float32(boxes).reshape(-1, size)
    return Detections(boxes, np.linspace(0.9, 0.5, len(boxes)), np.arange(len(boxes)), classes)


def bounds(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def coloured(picture, label):
    return (picture == class_colour(label)).all(2)


def test_a_box_covers_its_own_edge_and_leaves_the_rest():
    image = np.zeros((200, 300, 3), np.uint8)
    picture = draw_boxes(image, detections([50, 60, 250, 160]))
    assert not image.any()
    expected = np.zeros((200, 300), bool)
    expected[60:160, 50:250], expected[62:158, 52:248] = True, False
    np.testing.assert_array_equal(picture.any(2)[60:], expected[60:])
    assert bounds(picture.any(2)[:60])[::3] == (50, 60)  # The caption stands on the corner.


def test_captions_grow_with_the_picture():
    heights = []
    for side in (100, 2000):
        box = np.array([0.1, 0.5, 0.9, 0.9]) * side
        picture = draw_boxes(np.zeros((side, side, 3), np.uint8), detections(box))
        heights.append(side // 2 - bounds(picture.any(2))[1])
    assert heights[0] >= 16
    assert heights[1] >= 2000 / 50


@pytest.mark.parametrize("size", [(1, 1), (5, 400), (400, 5), (37, 53)])
def test_any_box_shows_in_any_picture(size):
    for box in ([-50, -50, 900, 900], [900, 900, 950, 950], [3, 3, 3, 3], [9, 9, 2, 2]):
        picture = draw_boxes(np.zeros((*size, 3), np.uint8), detections(box))
        assert picture.shape == (*size, 3)
        assert coloured(picture, 0).any()


def test_captions_of_one_box_keep_apart():
    found, box = detections([[40, 40, 160, 160]] * 3), (40, 40, 160, 160)
    together = np.zeros((200, 200, 3), np.uint8)
    draw_captions(together, found, [box] * 3, 13)
    for label in range(3):
        alone = np.zeros_like(together)
        one = Detections(
            *(x[label : label + 1] for x in list(vars(found).values())[:3]), found.classes
        )
        draw_captions(alone, one, [box], 13)
        assert coloured(together, label).sum() == coloured(alone, label).sum() > 0


def test_a_caption_without_room_is_left_out():
    picture = np.zeros((24, 70, 3), np.uint8)
    draw_captions(picture, detections([[0, 0, 70, 24]] * 2), [(0, 0, 70, 24)] * 2, 13)
    assert coloured(picture, 0).any()
    assert not coloured(picture, 1).any()


def test_a_sweep_has_x_up_and_y_left():
    view, nothing = View(-20, -20, 20, 20), detections([], 7)
    scale = 0.96 * 1280 / 40
    empty = draw_sweep(np.empty((0, 4), np.float32), nothing, view)
    points = np.float32([[10, 5, 0, 0], [1e30, 0, 0, 0], [0, -3e38, 0, 0]])
    changed = (draw_sweep(points, nothing, view) != empty).any(2)
    np.testing.assert_allclose(bounds(changed), [640 - 5 * scale, 640 - 10 * scale] * 2, atol=2)

    x, y, yaw = 10, -5, 0.5
    picture = draw_sweep(points[:0], detections([x, y, 0, 8, 3, 1, yaw], 7), view)
    for ahead, left, is_drawn in [(4, 1.5, 1), (-4, -1.5, 1), (2, 0, 1), (-2, 0, 0), (4, 2, 0)]:
        row = 640 - scale * (x + ahead * math.cos(yaw) - left * math.sin(yaw))
        column = 640 - scale * (y + ahead * math.sin(yaw) + left * math.cos(yaw))
        assert coloured(picture, 0)[round(row), round(column)] == is_drawn


def test_the_view_holds_the_boxes_and_an_earlier_view_but_no_stray_point():
    points = np.random.default_rng(0).uniform(-19, 19, (1000, 4)).astype(np.float32)
    points[0] = 1e6
    found = detections([60, 0, 0, 4, 2, 1, 0], 7)
    assert fit_view(points, found) == (-20, -20, 65, 20)
    assert fit_view(points, found, View(-40, 0, 0, 30)) == (-40, -20, 65, 30)
