"""`nms_rotated` is greedy NMS on the very values of `box_iou_rotated`."""

from math import inf, nan

import pytest
import torch

import sceneops
from nms import edges, oracle, polygons, samples
from nms.routes import assert_every_route_keeps
from support.tensors import dtype_name

either_width = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)


def assert_greedy_on_own_iou(boxes, thresholds, device, idxs=None):
    iou, scores = sceneops.box_iou_rotated(boxes, boxes), samples.tied_scores(len(boxes))
    for threshold in thresholds:
        expected = oracle.nms_of_matrix(iou, scores, threshold, idxs)
        assert_every_route_keeps(expected, device, boxes, scores, threshold, idxs)


@pytest.mark.parametrize(
    ("boxes", "threshold", "idxs", "expected"),
    [
        ([[0, 0, 10, 5, 0.5], [0, 0, 11, 5, 0.5]], 0.5, None, [0]),
        ([[0, 0, 4, 4, 0], [0, 0, 4, 2, 0]], 0.5, None, [0, 1]),
        ([[0, 0, 4, 4, 0], [9, 0, 4, 4, 1]], 0.0, None, [0, 1]),
        ([[0, 0, 4, 4, 0], [9, 0, 4, 4, 1]], -0.1, None, [0]),
        ([[0, 0, 4, 4, nan], [0, 0, 4, 4, 1], [9, 0, 4, 4, 1]], -0.1, None, [0, 1]),
        ([[0, 0, 4, 4, 1]] * 2, 0.999999999, None, [0]),
        *(([[0, 0, 4, 4, 1]] * 2, threshold, None, [0, 1]) for threshold in (1.0, inf, nan)),
        ([[0, 0, 4, 4, 1]] * 3, 0.5, [0, 1, 0], [0, 1]),
    ],
    ids=str,
)
def test_worked_example(boxes, threshold, idxs, expected, device):
    boxes, scores = torch.tensor(boxes).float(), samples.falling_scores(len(boxes))
    idxs = None if idxs is None else torch.tensor(idxs)
    assert_every_route_keeps(expected, device, boxes, scores, threshold, idxs)


def test_equals_nms_on_the_clipper(device):
    boxes, scores = samples.rotated_clusters(50, 25), samples.tied_scores(50)
    iou = polygons.iou(boxes, boxes)
    for threshold in (0.2, 0.5):
        assert (iou - threshold).abs().min() > 1e-5
        expected = oracle.nms_of_matrix(iou, scores, threshold)
        assert_every_route_keeps(expected, device, boxes, scores, threshold)


@either_width
@pytest.mark.parametrize("per_object", [5, 100])
def test_random_clusters(per_object, dtype, device):
    boxes = samples.rotated_clusters(500, per_object).to(dtype)
    assert_greedy_on_own_iou(boxes, [0.0, 1e-30, 0.3, 0.7], device)
    assert_greedy_on_own_iou(boxes, [0.3], device, torch.randint(3, (500,)) << 40)


@either_width
@pytest.mark.parametrize("threshold", [1e-7, 0.3, 0.5, 0.9, 1 - 2**-22])
def test_iou_within_roundings_of_the_threshold(threshold, dtype, device):
    # Upright and nested pairs are where a bound from extents or from areas has no slack.
    upright = samples.as_rotated(edges.pairs_at(threshold, dtype))
    outer = upright[::2] + upright.new_tensor([10, 0, 0, 0, 0])
    outer[:, 4] = 6 * torch.rand(len(outer))
    inner = outer * outer.new_tensor([1, 1, threshold, 1, 1])
    assert_greedy_on_own_iou(torch.cat([upright, outer, inner]), [threshold], device)


@either_width
def test_threshold_equal_to_an_iou_and_just_below_it(dtype, device):
    for boxes in samples.rotated_clusters(16, 16).to(device, dtype).split(2):
        iou = sceneops.box_iou_rotated(*boxes.split(1)).double()
        scores = samples.falling_scores(2)
        assert_every_route_keeps([0, 1], device, boxes, scores, iou.item())
        assert_every_route_keeps([0], device, boxes, scores, iou.nextafter(0 * iou).item())


@either_width
@pytest.mark.parametrize("aspect", [100, 1e4, 1e7])
def test_thin_boxes(aspect, dtype, device):
    boxes = edges.thin_rotated_boxes(200, aspect).to(dtype)
    assert_greedy_on_own_iou(boxes, [0.0, 0.1 / aspect, 0.3], device)


@either_width
def test_huge_angles(dtype, device):
    boxes = samples.rotated_clusters(300).to(dtype)
    boxes[:, 4] *= 10 ** (37 * torch.rand(300))
    assert_greedy_on_own_iou(boxes, [0.0, 0.4], device)


@pytest.mark.parametrize(
    ("dtype", "power", "offset"),
    [
        *((torch.float32, power, 0) for power in (-140, -76, -66, 58, 60, 110)),
        *((torch.float64, power, 0) for power in (-1060, -535, -200, -76, 60, 200, 507)),
        (torch.float32, 0, 3e7),
        (torch.float64, 0, 1e9),
        (torch.float64, 0, -1e15),
    ],
    ids=str,
)
def test_extreme_scale_or_position(dtype, power, offset, device):
    boxes = samples.rotated_clusters(150).double()
    boxes[:, :2] += 40 + offset
    boxes[:, :4] *= 2.0**power
    assert_greedy_on_own_iou(boxes.to(dtype), [0.0, 0.4], device)


@either_width
def test_special_values(dtype, device):
    assert_greedy_on_own_iou(edges.special_rotated_boxes(dtype), [0.0, 1e-42, 0.4], device)
