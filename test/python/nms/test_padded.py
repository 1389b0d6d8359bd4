"""`nms_padded` and `nms_rotated_padded`: candidates, order, padding and gradients."""

from math import inf, nan

import pytest
import torch

import sceneops
from nms import oracle, samples, switches
from support.compare import assert_all, assert_exact
from support.tensors import DTYPES, dtype_name

either_box_form = pytest.mark.parametrize("box_per_class", [False, True], ids=["shared", "own"])


def assert_same_as_oracle(boxes, scores, device, *options):
    outputs = sceneops.nms_padded(boxes.to(device), scores.to(device), *options)
    assert [x.dtype for x in outputs] == [boxes.dtype, scores.dtype, *[torch.int64] * 3]
    assert {x.device.type for x in outputs} == {device}
    assert_all(assert_exact, outputs, oracle.nms_padded(boxes, scores, *options))
    return outputs


def test_worked_example(device):
    boxes = torch.tensor([[[0.0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]], device=device)
    scores = torch.tensor([[[0.5], [0.75], [0.25]]], device=device)
    assert sceneops.nms_padded(boxes, scores, 0.5, 2)[3].tolist() == [[1, 0]]
    assert [x.tolist() for x in sceneops.nms_padded(boxes, scores, 0.5, 2, 0.5)] == [
        [[[2, 2, 3, 3], [0, 0, 0, 0]]],
        [[0.75, 0]],
        [[0, -1]],
        [[1, -1]],
        [1],
    ]


def test_ties_go_by_box_and_then_by_class(device):
    boxes = torch.tensor([[[0.0, 0, 1, 1], [2, 2, 3, 3]]], device=device)
    scores = torch.ones(1, 2, 2, device=device)
    _, _, labels, indices, _ = sceneops.nms_padded(boxes, scores, 0.5, 4)
    assert (indices.tolist(), labels.tolist()) == ([[0, 0, 1, 1]], [[0, 1, 0, 1]])
    _, _, labels, indices, _ = sceneops.nms_padded(boxes, scores, 0.5, 4, class_agnostic=True)
    assert (indices.tolist(), labels.tolist()) == ([[0, 1, -1, -1]], [[0, 0, -1, -1]])


@either_box_form
@pytest.mark.parametrize("class_agnostic", [False, True], ids=["by_class", "agnostic"])
@pytest.mark.parametrize("score_threshold", [None, 0.75])
def test_options(score_threshold, class_agnostic, box_per_class, device):
    boxes, scores = samples.detections(2, 90, 3, box_per_class)
    for threshold, max_output in [(0.5, 10), (0.3, 400), (-0.5, 10), (nan, 100)]:
        options = threshold, max_output, score_threshold, class_agnostic
        assert_same_as_oracle(boxes, scores, device, *options)


def test_max_output_only_cuts_the_result(device):
    boxes, scores = samples.detections(1, 1100, 3)
    *rows, count = assert_same_as_oracle(boxes, scores, device, 0.7, 3400)
    limits = switches.CUDA_TILE, switches.CUDA_CHUNK, count.item() - 1, count.item()
    for limit in switches.on_both_sides(0, *limits):
        outputs = sceneops.nms_padded(boxes.to(device), scores.to(device), 0.7, limit)
        assert_all(assert_exact, outputs, [*(x[:, :limit] for x in rows), count.clamp(max=limit)])


def test_each_image_equals_its_own_call(device):
    counts = [0, *switches.on_both_sides(switches.CUDA_SORT_RUN, switches.CUDA_CHUNK), 1, 3000]
    boxes, scores = samples.detections(len(counts), 1000, 3)
    for image, count in enumerate(counts):
        scores[image].view(-1)[torch.randperm(3000)[count:]] = 0
    boxes, scores = boxes.to(device), scores.to(device)
    outputs = sceneops.nms_padded(boxes, scores, 0.5, 3000, 0.0)
    for image in range(len(counts)):
        rows, labels = scores[image].nonzero(as_tuple=True)
        kept = sceneops.batched_nms(boxes[image, rows], scores[image, rows, labels], labels, 0.5)
        assert_exact(outputs[3][image, : outputs[4][image]], rows[kept])
        alone = sceneops.nms_padded(boxes[image, None], scores[image, None], 0.5, 3000, 0.0)
        assert_all(assert_exact, [x[image, None] for x in outputs], alone)


@pytest.mark.parametrize("keys", switches.CUDA_MERGE_CHANGES)
@pytest.mark.parametrize("extra", [0, 1])
def test_keys_of_all_images_on_both_sides_of_a_change_in_the_sort(keys, extra, device):
    boxes, scores = samples.detections(4, keys // 32 + extra, 8)
    scores = scores * torch.rand_like(scores).round(decimals=2)
    for score_threshold in (None, 0.5):
        assert_same_as_oracle(boxes, scores, device, 0.3, 100, score_threshold)


def test_more_images_than_a_grid_has_rows(device):
    boxes, scores = samples.detections(7, 3, 2)
    options = 0.3, 4, 0.3
    inputs = (x.to(device).repeat(10_000, 1, 1) for x in (boxes, scores))
    expected = oracle.nms_padded(boxes, scores, *options)
    repeated = [x.repeat(10_000, *[1] * (x.dim() - 1)) for x in expected]
    assert_all(assert_exact, sceneops.nms_padded(*inputs, *options), repeated)


def test_classes_256_apart_do_not_suppress_each_other(device):
    scores = torch.zeros(1, 2, 600)
    scores[:, :, [3, 259, 515]] = 1
    outputs = assert_same_as_oracle(samples.clusters(1).expand(1, 2, 4), scores, device, 0.5, 6, 0)
    assert outputs[2].tolist() == [[3, 259, 515, -1, -1, -1]]


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_score_threshold_is_strict_and_rounds_to_the_widened_dtype(dtype, device):
    values = [nan, -inf, -1, -0.0, 0, 1e-40, 0.1, 0.3, 0.3 + 1e-12, 0.7, 6e4, inf, -nan]
    scores = torch.tensor(values, dtype=torch.float64).to(dtype)[None, None]
    for threshold in (None, -inf, -1e300, -0.0, 0.0, 1e-300, 0.1, 0.3, 0.7, 1e300, inf):
        assert_same_as_oracle(samples.clusters(1)[None], scores, device, 0.5, 13, threshold)


def test_padding_is_zero_beside_boxes_that_are_not_finite(device):
    boxes, scores = torch.full((1, 3, 4), nan), torch.tensor([[[nan], [inf], [0.0]]])
    assert assert_same_as_oracle(boxes, scores, device, 0.5, 4, 0.5)[4].tolist() == [1]


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3), (2, 5, 0), (0, 0, 0)], ids=str)
def test_empty(shape, device):
    for boxes in (torch.ones(*shape[:2], 4), torch.ones(*shape, 4)):
        assert_same_as_oracle(boxes, torch.ones(shape), device, 0.5, 3)


@either_box_form
def test_gradients_go_to_the_kept_rows(box_per_class, device):
    inputs = [x.to(device).requires_grad_() for x in samples.detections(2, 30, 3, box_per_class)]
    outputs = sceneops.nms_padded(*inputs, 0.5, 70, 0.2)
    assert [x.requires_grad for x in outputs] == [True, True, False, False, False]
    assert outputs[4].max() < 70
    # What arrives at the padding must not leak, not even NaN.
    grads = [torch.randint(-9, 9, x.shape).float() for x in outputs[:2]]
    for grad in grads:
        grad[outputs[3].cpu() < 0] = nan
    expected = torch.autograd.grad(oracle.nms_padded(*inputs, 0.5, 70, 0.2)[:2], inputs, grads)
    actual = torch.autograd.grad(outputs[:2], inputs, [grad.to(device) for grad in grads])
    assert_all(assert_exact, actual, expected)


@pytest.mark.parametrize("which", [0, 1], ids=["boxes", "scores"])
def test_gradient_of_one_input_alone(which, device):
    inputs = [x.to(device) for x in samples.detections(2, 30, 3)]
    leaf = inputs[which].requires_grad_()
    actual, expected = (
        torch.autograd.grad(function(*inputs, 0.5, 20)[which].sum(), leaf)[0]
        for function in (sceneops.nms_padded, oracle.nms_padded)
    )
    assert_exact(actual, expected)


@pytest.mark.parametrize(("n", "max_output"), [(0, 3), (3, 0)])
def test_gradient_when_nothing_is_kept(n, max_output, device):
    inputs = [torch.ones(2, n, k, device=device, requires_grad=True) for k in (4, 3)]
    boxes, scores, *_ = sceneops.nms_padded(*inputs, 0.5, max_output)
    grads = torch.autograd.grad(boxes.sum() + scores.sum(), inputs)
    assert_all(assert_exact, grads, map(torch.zeros_like, inputs))


def test_second_derivative():
    boxes = samples.clusters(4)[None].double().requires_grad_()
    scores = torch.rand(1, 4, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(
        lambda *inputs: sceneops.nms_padded(*inputs, 0.45, 6)[:2], (boxes, scores)
    )


def rotated_detections(n, box_per_class):
    boxes = samples.rotated_clusters(2 * n).view(2, n, 5)
    if box_per_class:
        boxes = boxes[:, :, None] + torch.rand(2, n, 3, 5)
    return boxes, samples.tied_scores(2, n, 3)


@pytest.mark.kernels
@either_box_form
@pytest.mark.parametrize(
    ("n", "options"),
    [
        (1, (0.5, 4, None, False)),
        (100, (0.01, 51, 0.1, False)),
        (100, (0.3, 10, None, True)),
        (700, (0.3, 2100, 0.2, False)),
    ],
    ids=str,
)
def test_rotated_boxes_give_what_nms_rotated_keeps(n, options, box_per_class, device):
    threshold, max_output, score_threshold, class_agnostic = options
    boxes, scores = rotated_detections(n, box_per_class)
    outputs = sceneops.nms_rotated_padded(boxes.to(device), scores.to(device), *options)
    boxes = boxes.view(2, n, -1, 5).expand(2, n, 3, 5)
    for image, (*found, count) in enumerate(zip(*outputs, strict=True)):
        rows, labels = (scores[image] > (score_threshold or -1)).nonzero(as_tuple=True)
        candidates = boxes[image, rows, labels], scores[image, rows, labels], labels, rows
        kept = sceneops.nms_rotated(*candidates[:2], threshold, None if class_agnostic else labels)
        assert count == min(len(kept), max_output)
        for output, source, padding in zip(found, candidates, (0, 0, -1, -1), strict=True):
            assert_exact(output[:count], source[kept[:max_output]])
            assert (output[count:] == padding).all()


@either_box_form
def test_gradients_of_rotated_boxes(box_per_class):
    boxes = rotated_detections(4, box_per_class)[0].double().requires_grad_()
    scores = torch.rand(2, 4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda *inputs: sceneops.nms_rotated_padded(*inputs, 0.2, 9)[:2], (boxes, scores)
    )


def test_rotated_boxes_need_five_columns():
    with pytest.raises(ValueError, match=r"nms_rotated_padded: boxes must have shape \(B, N, 5\)"):
        sceneops.nms_rotated_padded(*samples.detections(1, 4, 3), 0.5, 3)
