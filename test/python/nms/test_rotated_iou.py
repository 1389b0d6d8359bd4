"""`box_iou_rotated` against a polygon clipper, and where its value is exact."""

from math import inf, nan, pi

import pytest
import torch

import sceneops
from nms import edges, polygons, samples, switches
from support.compare import assert_exact
from support.tensors import HALF_DTYPES, dtype_name


@pytest.fixture(params=[torch.float32, torch.float64], ids=dtype_name)
def dtype(request):
    return request.param


def aligned_iou(boxes1, boxes2, device):
    return sceneops.box_iou_rotated(boxes1.to(device), boxes2.to(device), aligned=True).cpu()


def assert_same_as_clipper(boxes1, boxes2, device, roundings=32):
    expected = polygons.aligned_iou(boxes1, boxes2)
    tolerance = roundings * torch.finfo(boxes1.dtype).eps
    for actual in (aligned_iou(boxes1, boxes2, device), aligned_iou(boxes2, boxes1, device)):
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance)
        assert ((actual >= 0) & (actual <= 1)).all()


def overlapping_pairs(dtype, n=300):
    return samples.rotated_clusters(2 * n, per_object=2 * n).to(dtype).chunk(2)


def moved(boxes, along, across):
    """Shifts each box by multiples of its own width and height, along its own axes."""
    x, y, width, height, angle = boxes.double().unbind(1)
    u, v, cos, sin = along * width, across * height, angle.cos(), angle.sin()
    moved = torch.stack([x + u * cos - v * sin, y + u * sin + v * cos, width, height, angle], 1)
    return moved.to(boxes.dtype)


@pytest.mark.parametrize(
    ("box1", "box2", "expected"),
    [
        ([0, 0, 2, 2, 0], [0, 0, 2, 2, pi / 4], 0.5**0.5),
        ([0, 0, 8, 2, pi / 4], [2, 2, 1, 1, pi / 4], 0.0625),
        ([0, 0, 8, 2, -pi / 4], [2, 2, 1, 1, -pi / 4], 0),
        ([0, 0, 10, 5, 0.5], [0, 0, 11, 5, 0.5], 10 / 11),
        ([0, 0, 4, 4, 0], [0, 0, 4, 2, 0], 0.5),
    ],
    ids=str,
)
def test_worked_example(box1, box2, expected, dtype, device):
    boxes1, boxes2 = torch.tensor([[box1], [box2]], dtype=dtype)
    assert polygons.iou(boxes1, boxes2).item() == pytest.approx(expected)
    assert aligned_iou(boxes1, boxes2, device).item() == pytest.approx(expected)


def test_random_pairs(dtype, device):
    assert_same_as_clipper(*overlapping_pairs(dtype), device)


@pytest.mark.parametrize(("along", "across"), [(0.3, 0), (0, 0.5), (1, 0), (1, 1), (1e-6, 0)])
def test_collinear_edges(along, across, dtype, device):
    boxes = overlapping_pairs(dtype, 100)[0]
    assert_same_as_clipper(boxes, moved(boxes, along, across), device)
    wider = moved(boxes, along, across) * boxes.new_tensor([1, 1, 1.1, 1, 1])
    assert_same_as_clipper(boxes, wider, device)


@pytest.mark.parametrize("turn", [1e-12, 1e-7, 1e-4, pi / 2, pi, -2 * pi])
def test_almost_parallel_edges(turn, dtype, device):
    boxes = overlapping_pairs(dtype, 100)[0]
    turned = boxes + boxes.new_tensor([0, 0, 0, 0, turn])
    assert_same_as_clipper(boxes, turned, device)
    assert_same_as_clipper(boxes, turned[:, [0, 1, 3, 2, 4]], device)


def test_corners_that_lie_on_edges(dtype, device):
    numbers = torch.randint(1, 5, (2, 500, 5)).to(dtype)
    assert_same_as_clipper(*(numbers * numbers.new_tensor([1, 1, 1, 1, pi / 4])), device)


@pytest.mark.parametrize("aspect", [100, 10_000])
def test_thin_boxes(aspect, dtype, device):
    boxes = edges.thin_rotated_boxes(19, aspect).to(dtype)
    # One rounding in an angle moves a needle's tip by `aspect` roundings of its thickness.
    assert_same_as_clipper(boxes.repeat(19, 1), boxes.repeat_interleave(19, 0), device, 4 * aspect)


@pytest.mark.parametrize("size", [100, 1e4, switches.LARGEST_EXACT_ANGLE / 4])
def test_large_angles(size, dtype, device):
    boxes1, boxes2 = overlapping_pairs(dtype, 100)
    factor = boxes1.new_tensor([1, 1, 1, 1, size])
    assert_same_as_clipper(boxes1 * factor, boxes2 * factor, device)


@pytest.mark.parametrize("size", [switches.LARGEST_EXACT_ANGLE, 1e9])
def test_larger_angles_are_off_by_less_than_one_float64_rounding(size, dtype, device):
    factor = torch.tensor([1, 1, 1, 1, size], dtype=dtype)
    boxes1, boxes2 = (x * factor for x in overlapping_pairs(dtype, 100))
    roundings = 32 + size * torch.finfo(torch.float64).eps / torch.finfo(dtype).eps
    assert_same_as_clipper(boxes1, boxes2, device, roundings)


@pytest.mark.parametrize("size", [1e10, 1e19, 1e37])
def test_huge_angles_still_turn_a_box_rigidly(size, dtype, device):
    outer = overlapping_pairs(dtype, 100)[0] * torch.tensor([1, 1, 1, 1, size], dtype=dtype)
    inner = outer * outer.new_tensor([1, 1, 0.5, 0.5, 1])
    torch.testing.assert_close(aligned_iou(outer, inner, device), outer.new_full((100,), 0.25))


@pytest.mark.parametrize(("scale", "offset"), [(1e-15, 0), (1e15, 0), (1, 1e6)])
def test_scale_and_position_do_not_matter(scale, offset, dtype, device):
    factor = torch.tensor([scale] * 4 + [1], dtype=dtype)
    shift = factor.new_tensor([offset, -offset, 0, 0, 0])
    assert_same_as_clipper(*(x * factor + shift for x in overlapping_pairs(dtype, 100)), device)


def test_identical_boxes_give_exactly_one(dtype, device):
    boxes = torch.randn(2000, 5, dtype=dtype) * 10 ** (16 * torch.rand(2000, 5) - 8)
    boxes[:, 2:4].abs_()
    assert_exact(aligned_iou(boxes, boxes, device), torch.ones(2000))


@pytest.mark.parametrize(("along", "across"), [(1.001, 0), (0.3, -1.001), (1.001, 1.001), (50, 9)])
def test_separated_boxes_give_exactly_zero(along, across, dtype, device):
    boxes = overlapping_pairs(dtype)[0]
    assert_exact(aligned_iou(boxes, moved(boxes, along, across), device), torch.zeros(300))


def test_separated_boxes_at_any_angle_give_exactly_zero(dtype, device):
    boxes1, boxes2 = overlapping_pairs(dtype)
    boxes2 = moved(boxes2, 1.2, 0.4)
    # Still apart when a little larger, so that rounding cannot make them touch.
    is_apart = polygons.aligned_iou(boxes1 * boxes1.new_tensor([1, 1, 1.01, 1.01, 1]), boxes2) == 0
    assert is_apart.sum() > 50
    assert not aligned_iou(boxes1, boxes2, device)[is_apart].any()
    assert not aligned_iou(boxes2, boxes1, device)[is_apart].any()


def test_boxes_without_area_give_zero_and_those_not_finite_nan(dtype, device):
    good = torch.tensor([[0, 0, 4, 4, 0.3], [900, 0, 4, 4, 0]], dtype=dtype)
    flat = good[:1].repeat(5, 1)
    flat[:, 2:4] = torch.tensor([[0, 4], [4, 0], [0, 0], [-4, 4], [-4, -4]])
    broken = torch.cat([good[:1].repeat(5, 1).fill_diagonal_(x) for x in (nan, inf, -inf)])
    boxes = torch.cat([good, flat, broken]).to(device)
    expected = torch.full((22, 22), nan)
    expected[:7, :7] = torch.diag(torch.tensor([1.0, 1, 0, 0, 0, 0, 0]))
    assert_exact(sceneops.box_iou_rotated(boxes, boxes), expected)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (33, 65), (300, 1), (2, 300), (0, 3), (3, 0), (0, 0)])
def test_matrix_holds_the_aligned_values(n, m, dtype, device):
    boxes1, boxes2 = samples.rotated_clusters(n + m, 40).to(device, dtype).split([n, m])
    expected = aligned_iou(boxes1.repeat_interleave(m, 0), boxes2.repeat(n, 1), device)
    actual = sceneops.box_iou_rotated(boxes1, boxes2)
    assert actual.dtype == expected.dtype == dtype
    assert_exact(actual, expected.view(n, m))


@pytest.mark.parametrize("half", HALF_DTYPES, ids=dtype_name)
def test_half_types_are_widened(half, device):
    boxes = samples.rotated_clusters(50).to(device, half)
    actual = sceneops.box_iou_rotated(boxes, boxes)
    assert actual.dtype == torch.float32
    assert_exact(actual, sceneops.box_iou_rotated(boxes.float(), boxes.float()))


@pytest.mark.cuda
def test_same_bits_on_both_devices(dtype):
    turned = samples.rotated_clusters(200, 100)
    turned[:, 4] *= 10 ** (37 * torch.rand(200) ** 3)
    thin, special = edges.thin_rotated_boxes(200, 1000), edges.special_rotated_boxes(dtype)
    boxes = torch.cat([turned, thin, special])
    on_gpu = boxes.cuda()
    assert_exact(sceneops.box_iou_rotated(on_gpu, on_gpu), sceneops.box_iou_rotated(boxes, boxes))
