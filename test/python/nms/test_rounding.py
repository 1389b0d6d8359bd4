"""Every path prunes pairs with float32 bounds. These inputs would show one that is too tight."""

import pytest
import torch

from nms import edges, oracle, samples
from nms.routes import assert_every_route_keeps, assert_kept
from support.tensors import dtype_name

WIDE_DTYPES = [torch.float32, torch.float64]

# Powers of two on x and y that make sides or areas denormal, zero, almost infinite or infinite.
FLOAT32_SCALES = [(-64, -64), (-72, -72), (-75, -75), (-140, 100), (63, 62), (63, 63), (125, -130)]
FLOAT64_SCALES = [(-200, -200), (-530, -530), (-1060, 900), (200, 200), (511, 510), (511, 511)]


def assert_same_as_oracle(boxes, threshold, device):
    scores = samples.tied_scores(len(boxes))
    expected = oracle.nms(boxes, scores, threshold)
    assert_every_route_keeps(expected, device, boxes, scores, threshold)
    return expected


@pytest.mark.parametrize("dtype", WIDE_DTYPES, ids=dtype_name)
@pytest.mark.parametrize("threshold", edges.THRESHOLDS)
def test_iou_within_roundings_of_the_threshold(threshold, dtype, device):
    boxes = edges.pairs_at(threshold, dtype, n=150)
    for columns in ([0, 1, 2, 3], [1, 0, 3, 2]):
        kept = assert_same_as_oracle(boxes[:, columns], threshold, device)
        assert 150 < len(kept) < 300, "the pairs should fall on both sides"


@pytest.mark.parametrize(
    ("dtype", "powers"),
    [
        *((dtype, powers) for dtype in WIDE_DTYPES for powers in FLOAT32_SCALES),
        *((torch.float64, powers) for powers in FLOAT64_SCALES),
    ],
    ids=str,
)
def test_extreme_scale(dtype, powers, device):
    scale = torch.tensor([2.0**power for power in powers * 2], dtype=torch.float64)
    for threshold in (0.0, 0.3, 0.7):
        boxes = torch.cat([edges.pairs_at(threshold, torch.float64), samples.clusters(60) / 16])
        assert_same_as_oracle((boxes * scale).to(dtype), threshold, device)


@pytest.mark.parametrize(
    ("dtype", "offset"),
    [(torch.float32, 1e5), (torch.float32, 2e7), *((torch.float64, x) for x in (1e6, 1e9, 1e15))],
    ids=str,
)
def test_far_from_the_origin(dtype, offset, device):
    for threshold in (0.0, 0.5, 0.9):
        boxes = torch.cat([edges.pairs_at(threshold, torch.float64), samples.clusters(100)])
        assert_same_as_oracle((boxes + offset).to(dtype), threshold, device)
        assert_same_as_oracle((boxes - offset).to(dtype), threshold, device)


@pytest.mark.parametrize("dtype", WIDE_DTYPES, ids=dtype_name)
@pytest.mark.parametrize("threshold", [0.0, 1e-42, 0.5, *edges.ODD_THRESHOLDS])
def test_special_coordinates(threshold, dtype, device):
    assert_same_as_oracle(edges.special_boxes(dtype), threshold, device)


@pytest.mark.parametrize("dtype", WIDE_DTYPES, ids=dtype_name)
def test_scores_one_rounding_apart(dtype, device):
    steps = torch.randint(-40, 40, (300,)).to(dtype) * torch.finfo(dtype).eps
    scores = (1 + steps) * torch.tensor([1, -1, torch.finfo(dtype).tiny], dtype=dtype).repeat(100)
    boxes = samples.clusters(300)
    assert_every_route_keeps(oracle.nms(boxes, scores, 0.5), device, boxes, scores, 0.5)


@pytest.mark.parametrize("dtype", WIDE_DTYPES, ids=dtype_name)
def test_the_oracle_rounds_as_torchvision_does(dtype):
    theirs = pytest.importorskip("torchvision.ops").nms
    inputs = [(edges.pairs_at(t, dtype), t) for t in edges.THRESHOLDS]
    inputs += [(edges.special_boxes(dtype), t) for t in (0.0, 0.5, *edges.ODD_THRESHOLDS)]
    for boxes, threshold in inputs:
        scores = samples.tied_scores(len(boxes)).to(dtype)
        assert_kept(oracle.nms(boxes, scores, threshold), theirs(boxes, scores, threshold))
