"""3-D boxes, and the gradient of rotated intersections."""

import math

import pytest
import torch

import sceneops
from nms import oracle, polygons
from sceneops.compat import mmcv
from support.compare import assert_identical, assert_near

FROM_ABOVE = [0, 1, 3, 4, 6]


def cuboids(*shape, dtype=torch.float64):
    parts = torch.randn(*shape, 3), 0.5 + 3 * torch.rand(*shape, 3), 4 * torch.randn(*shape, 1)
    return torch.cat(parts, -1).to(dtype)


def volume_ious(first, second):
    """From the IoUs of clipped polygons."""
    flat = polygons.iou(first[:, FROM_ABOVE], second[:, FROM_ABOVE])
    a, b = first[:, None], second[None]
    areas = flat / (1 + flat) * (a[..., 3:5].prod(2) + b[..., 3:5].prod(2))
    top = torch.minimum(a[..., 2] + a[..., 5] / 2, b[..., 2] + b[..., 5] / 2)
    bottom = torch.maximum(a[..., 2] - a[..., 5] / 2, b[..., 2] - b[..., 5] / 2)
    shared = areas * (top - bottom).clamp(min=0)
    return flat, areas, shared / (a[..., 3:6].prod(2) + b[..., 3:6].prod(2) - shared)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_overlaps(device, dtype):
    first, second = cuboids(12, dtype=dtype), cuboids(35, dtype=dtype)
    flat, areas, ious = volume_ious(first.double(), second.double())
    first, second = first.to(device), second.to(device)
    assert_near(sceneops.box_iou_bev(first, second), flat)
    assert_near(mmcv.boxes_overlap_bev(first, second), areas)
    assert_near(mmcv.boxes_iou3d(first, second), ious)
    assert_near(sceneops.box_iou_3d(second, first), ious.T)
    assert_near(sceneops.box_iou_3d(first, second[:12], aligned=True), ious.diag())
    assert_near(mmcv.diff_iou_rotated_3d(first[None], second[None, :12])[0], ious.diag())
    pair = first[None, :, FROM_ABOVE], second[None, :12, FROM_ABOVE]
    assert_near(mmcv.diff_iou_rotated_2d(*pair)[0], flat.diag())


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_equal_boxes_are_at_the_optimum(device, dtype):
    boxes = cuboids(50, dtype=dtype).to(device)
    assert (sceneops.box_iou_3d(boxes, boxes, True) == 1).all()
    for rows in (boxes, boxes[:, FROM_ABOVE]):
        moving = rows.clone().requires_grad_()
        ious = sceneops.diff_iou_rotated(moving, rows)
        assert_near(ious, torch.ones(50))
        assert torch.autograd.grad(ious.sum(), moving)[0].abs().max() < 1e-5


@pytest.mark.kernels
def test_gradients(device):
    first, second = (cuboids(6).to(device) for _ in range(2))
    second[:2, 6] = first[:2, 6]  # Parallel edges have a case of their own.
    assert torch.autograd.gradcheck(
        sceneops.diff_iou_rotated, [x.clone().requires_grad_() for x in (first, second)]
    )
    flat = first[:, FROM_ABOVE].requires_grad_(), second[:4, FROM_ABOVE].requires_grad_()
    assert torch.autograd.gradcheck(sceneops.box_intersection_rotated, flat)


def test_empty_apart_and_masked_boxes_give_finite_gradients(device):
    box = [0, 0, 0, 2, 2, 2, 0.5]
    rows = [[0.0] * 7, [9, *box[1:]], [0, 0, 9, *box[3:]], [0, 0, 0, -1, 2, 2, 0], [math.nan] * 7]
    others = torch.tensor(rows, device=device)
    boxes = torch.tensor([[0.0] * 7, *[box] * 4], device=device, requires_grad=True)
    for ious in (
        sceneops.box_iou_3d(boxes, others, True),
        sceneops.diff_iou_rotated(boxes, others),
    ):
        assert_near(ious, [0, 0, 0, 0, math.nan])
    assert not torch.autograd.grad(ious[:4].sum(), boxes)[0].any()


def test_nms(device):
    boxes, scores, labels = cuboids(200), torch.rand(200), torch.randint(3, (200,))
    ious = sceneops.box_iou_bev(boxes, boxes)
    given = boxes.to(device), scores.to(device), 0.3
    assert_identical([mmcv.nms3d(*given)], [oracle.nms_of_matrix(ious, scores, 0.3)])
    kept = sceneops.nms_3d(*given, labels.to(device))
    assert_identical([kept], [oracle.nms_of_matrix(ious, scores, 0.3, labels)])
    upright = given[0] * given[0].new_tensor([1] * 6 + [0])
    assert_identical([mmcv.nms3d_normal(*given)], [mmcv.nms3d(upright, *given[1:])])


@pytest.mark.kernels
@pytest.mark.parametrize("count", [0, 9, 300])
def test_points_in_boxes(device, count):
    points, boxes = 2 * torch.randn(2, 500, 4), cuboids(2, count)
    offsets = points[:, :, None, :3] - boxes[:, None, :, :3]
    turned = torch.complex(offsets[..., 0], offsets[..., 1]) * (-1j * boxes[:, None, :, 6]).exp()
    local = torch.stack([turned.real, turned.imag, offsets[..., 2]], 3)
    mask = (local.abs() < boxes[:, None, :, 3:6] / 2).all(3)
    first = torch.cat([torch.zeros(2, 500, 1), mask], 2).argmax(2) - 1
    points, boxes = points.to(device), boxes.to(device)
    assert_identical([sceneops.points_in_boxes_mask(points, boxes)], [mask])
    assert_identical([sceneops.points_in_boxes(points, boxes)], [first])
    assert_identical([sceneops.points_in_boxes(points[1], boxes[1])], [first[1]])


def test_mmcv_boxes_stand_on_their_z_and_include_no_side(device):
    boxes = torch.tensor([[[0, 0, 1, 2, 4, 2, 0], [0, 0, 0, 9, 9, 1.5, 0]]], device=device)
    points = [[0, 0, 1], [0, 0, 3], [0, 0, 0.5], [1, 0, 2], [0, 1.9, 2], [math.nan, 0, 1]]
    points = torch.tensor([points], device=device)
    assert_identical(
        [mmcv.points_in_boxes_part(points, boxes), mmcv.points_in_boxes_cpu(points[:, :2], boxes)],
        [torch.tensor([[0, 0, 1, -1, 0, -1]]).int(), torch.tensor([[[1, 1], [1, 0]]]).int()],
    )
