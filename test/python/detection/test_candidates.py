"""_anchor_candidates and _finish_detections, against torchvision's anchors and box coder."""

import math

import pytest
import torch

from support.compare import assert_agree, assert_all, assert_exact, assert_identical, assert_near
from support.tensors import DTYPES, LAYOUTS, dtype_name

pytestmark = pytest.mark.kernels
ops = torch.ops.sceneops
detection = pytest.importorskip("torchvision").models.detection

CELLS, CLASSES, GROWTH = 3, 5, 0.75
SIZES, PADDED, IMAGE = [(13, 20), (4, 5), (1, 2)], [106, 160], [99, 150]


def make_head(channels, dtype=torch.float32):
    """Maps and biases whose spare channels would win if they were read."""

    def make(used, *shape):
        values = torch.randn(shape, dtype=torch.float64).to(dtype)
        values.movedim(len(shape) // 4, 0)[used:] = 99
        return values

    def maps(used):
        return [LAYOUTS["channels_last"](make(used, 2, channels, *size)) for size in SIZES]

    used = CELLS * CLASSES, CELLS * 4
    return [*map(maps, used), *(make(count, channels) for count in used)]


def generator():
    return detection.anchor_utils.AnchorGenerator([(16,), (40,), (90,)], [(0.5, 1, 2)] * 3)


def candidates(head, k, threshold, device="cpu", regions=()):
    head = [
        [x.to(device) for x in part] if type(part) is list else part.to(device) for part in head
    ]
    cells = torch.stack(generator().cell_anchors).to(device)
    head.insert(2, regions)
    return ops._anchor_candidates(*head, cells, CLASSES, PADDED, IMAGE, k, threshold, GROWTH)


def every_pair(head, k, threshold):
    """The box of every anchor, and the score of every pair: -inf unless it is chosen."""

    def rows(maps, bias, columns):
        wide = torch.promote_types(bias.dtype, torch.float32)
        pixels = (x.permute(0, 2, 3, 1).to(wide) + bias.to(wide) for x in maps)
        return [x[..., : CELLS * columns].reshape(2, -1, columns) for x in pixels]

    scores = []
    for logits in rows(head[0], head[2], CLASSES):
        passes = logits.double().sigmoid() > threshold
        order = logits.where(passes, -math.inf).flatten(1).argsort(descending=True, stable=True)
        is_best = order.argsort().view_as(logits) < (k or math.inf)
        scores.append(logits.sigmoid().where(passes & is_best, -math.inf))
    images = detection.image_list.ImageList(torch.empty(1, 3, *PADDED), [IMAGE])
    (anchors,) = generator()(images, head[0])
    coder = detection._utils.BoxCoder((1, 1, 1, 1), GROWTH)
    boxes = [coder.decode_single(x, anchors) for x in torch.cat(rows(head[1], head[3], 4), 1)]
    return detection.retinanet.box_ops.clip_boxes_to_image(torch.stack(boxes), IMAGE), torch.cat(
        scores, 1
    )


def chosen(boxes, scores):
    image, row, label = (scores > -math.inf).nonzero().T
    return image, row, label, boxes[image, row], scores[image, row, label]


def check(head, k, threshold, device):
    boxes, scores, _, indices = results = candidates(head, k, threshold, device)
    assert boxes.size(1) == sum(min(CELLS * h * w, k or math.inf) for h, w in SIZES)
    image, row, label, *values = chosen(boxes, scores)
    expected = chosen(*every_pair(head, k, threshold))
    assert_identical([image, indices[image, row], label], expected[:3])
    for actual, value in zip(values, expected[3:], strict=True):
        assert_near(actual, value)
    assert not boxes[indices < 0].any()
    # The devices' exponentials differ in the last bit of a float64.
    compare = assert_agree if boxes.dtype == torch.float64 else assert_exact
    assert_all(compare, results, candidates(head, k, threshold))


# The levels have 780, 60 and 6 anchors, so k lies on each side of their anchors and pairs.
@pytest.mark.parametrize("k", [1, 20, 100, 1000, 2**40, None])
@pytest.mark.parametrize("threshold", [0, 0.9, 1])
def test_the_best_pairs_above_the_threshold(device, k, threshold):
    check(make_head(16), k, threshold, device)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("channels", [15, 16, 24])
def test_dtypes_spare_channels_and_nan(device, dtype, channels):
    head = make_head(channels, dtype)
    for part in head[:2]:
        part[0][:, 2:4, ::2] = math.nan
    check(head, 100, 0.3, device)


@pytest.mark.parametrize("k", [20, None])
def test_gradients(device, k):
    head = make_head(16, torch.float64)
    leaves = [x.requires_grad_() for x in (*head[0], *head[1], *head[2:])]
    gradients = []
    for results in (candidates(head, k, 0.9, device)[:2], every_pair(head, k, 0.9)):
        *_, boxes, scores = chosen(*results)
        gradients.append(torch.autograd.grad((boxes.sin().sum(1) * scores).sum(), leaves))
    torch.testing.assert_close(*gradients)


def test_levels_in_one_map(device):
    head, regions = make_head(16), [0, 0, 13, 20, 0, 21, 4, 5, 5, 21, 1, 2]
    packed = [[ops._pack_maps(maps, regions)[0]] * 3 for maps in head[:2]] + head[2:]
    assert_identical(candidates(packed, 20, 0, device, regions), candidates(head, 20, 0))
    with pytest.raises(ValueError, match="regions must lie inside their map"):
        candidates(head, 20, 0, device, regions)


def test_bad_heads():
    logits, deltas, *biases = make_head(16)
    for head, message in [
        ([logits, deltas[:2], *biases], "box_maps must hold 3 maps"),
        ([logits, deltas[::-1], *biases], "box_maps must agree in B, H and W"),
        ([logits[:2], deltas[:2], *biases], r"cell_anchors must have shape \(2, A, 4\)"),
        ([[x[:, :14] for x in logits], deltas, *biases], "5 channels for each of 3 anchors"),
        ([logits, [x[:, :11] for x in deltas], *biases], "4 channels for each of 3 anchors"),
        ([logits * 6, deltas * 6, *biases], "class_maps must hold from 1 to 16 maps, but got 18"),
    ]:
        with pytest.raises(ValueError, match=message):
            candidates(head, 5, 0.5)
    with pytest.raises(ValueError, match="k must be positive or None, but got 0"):
        candidates([logits, deltas, *biases], 0, 0.5)


def test_finishing_scales_boxes_and_marks_bad_images(device):
    boxes, scores = (torch.rand(x, device=device, requires_grad=True) for x in [(2, 3, 4), (2, 3)])
    count, in_range = (torch.tensor(x, device=device) for x in ([2, 3], [True, False]))
    results = ops._finish_detections(boxes, scores, count, in_range, [10, 20], [40, 10])
    scale = boxes.new_tensor([0.5, 4, 0.5, 4])
    assert_identical([x[0] for x in results[:2]], [boxes[0] * scale, scores[0]])
    assert all(x[1].isnan().all() for x in results[:2])
    assert results[2].tolist() == [2, -1]
    assert torch.autograd.grad(results[0][0].sum(), boxes)[0][0].equal(scale.expand(3, 4))
