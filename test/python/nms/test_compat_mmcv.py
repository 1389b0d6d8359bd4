"""mmcv's spellings: its arguments and results, without its defects."""

from math import nan, pi

import numpy as np
import pytest
import torch

import sceneops
from nms import calls, oracle, polygons, samples
from sceneops.compat import mmcv
from support.compare import assert_all, assert_exact
from support.running import saved_and_loaded

DISJOINT = [[0.0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]


def assert_detections(outputs, boxes, scores, kept):
    assert outputs[1].dtype == torch.int64
    assert_all(assert_exact, outputs, [torch.column_stack([boxes, scores])[kept], kept])


def mirrored(boxes):
    return boxes * boxes.new_tensor([1, 1, 1, 1, -1])


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [1, 0, 2]),
        ({"score_threshold": 0.5}, [1]),
        ({"score_threshold": 0.25, "max_num": 1}, [1]),
        ({"score_threshold": 0.9}, []),
        ({"max_num": 2}, [1, 0]),
        ({"max_num": 0}, [1, 0, 2]),
    ],
    ids=str,
)
def test_nms_options(options, kept, device):
    boxes = torch.tensor(DISJOINT, device=device)
    scores = torch.tensor([0.5, 0.75, 0.25], device=device)
    assert_detections(mmcv.nms(boxes, scores, 0.5, **options), boxes, scores, kept)


def test_only_a_positive_score_threshold_filters_and_before_suppression():
    boxes, scores = torch.tensor([DISJOINT[0], *DISJOINT]), torch.tensor([nan, 0.5, 0, -1])
    assert mmcv.nms(boxes, scores, 0.5, score_threshold=0)[1].tolist() == [0, 2, 3]
    assert mmcv.nms(boxes, scores, 0.5, score_threshold=0.1)[1].tolist() == [1]


@pytest.mark.parametrize(("dtype", "left"), [(torch.float32, 0), (torch.bfloat16, 254)], ids=str)
def test_offset_counts_both_end_pixels(dtype, left, device):
    boxes = torch.tensor([[left, 0, left + 1, 1], [left + 1, 0, left + 2, 1]]).to(device, dtype)
    scores = samples.falling_scores(2).to(device)
    assert_detections(mmcv.nms(boxes, scores, 0.3), boxes, scores, [0, 1])
    assert_detections(mmcv.nms(boxes, scores, 0.3, offset=1), boxes, scores, [0])
    assert_detections(mmcv.nms(boxes, scores, 0.34, offset=1), boxes, scores, [0, 1])


def test_numpy_boxes_give_numpy_results():
    boxes, scores = calls.NMS.make(40)
    outputs = mmcv.nms(boxes.numpy()[::-1], scores.numpy()[::-1], 0.5)
    assert [type(x) for x in outputs] == [np.ndarray] * 2
    assert_all(assert_exact, mmcv.nms(boxes.flip(0), scores.flip(0), 0.5), outputs)
    assert_all(assert_exact, mmcv.nms(boxes, scores.numpy(), 0.5), mmcv.nms(boxes, scores, 0.5))


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("fullgraph", [False, True])
def test_numpy_boxes_under_the_compiler(fullgraph):
    boxes, scores = calls.NMS.make(40)
    compiled = torch.compile(mmcv.nms, fullgraph=fullgraph, backend="eager")
    outputs = compiled(boxes.numpy(), scores.numpy(), 0.5)
    assert [type(x) for x in outputs] == [np.ndarray] * 2
    assert_all(assert_exact, mmcv.nms(boxes, scores, 0.5), outputs)


def test_empty_inputs(device):
    upright, rotated, none = (torch.empty(s, device=device) for s in [(0, 4), (0, 5), (0,)])
    assert [x.shape for x in mmcv.nms(upright, none, 0.5)] == [(0, 5), (0,)]
    assert [x.shape for x in mmcv.nms_rotated(rotated, none, 0.5)] == [(0, 6), (0,)]
    outputs = mmcv.batched_nms(upright, none, none.long(), {"iou_threshold": 0.5})
    assert [x.shape for x in outputs] == [(0, 5), (0,)]
    assert mmcv.box_iou_rotated(rotated, rotated.new_ones(2, 5), "iof").shape == (0, 2)


def test_detections_pass_gradients():
    boxes, scores = torch.tensor(DISJOINT, requires_grad=True), samples.falling_scores(3)
    mmcv.nms(boxes, scores, 0.5, max_num=2)[0].sum().backward()
    assert boxes.grad[:, 0].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("config", "class_agnostic", "uses_labels"),
    [
        ({"type": "nms", "iou_threshold": 0.4}, False, True),
        ({"type": mmcv.nms, "iou_thr": 0.4, "split_thr": 10}, False, True),
        ({"iou_threshold": 0.4}, True, False),
        ({"iou_threshold": 0.4, "class_agnostic": True}, False, False),
        ({"iou_threshold": 0.4, "class_agnostic": False}, True, True),
    ],
)
def test_batched_nms(config, class_agnostic, uses_labels, device):
    boxes, scores, idxs = calls.BATCHED.tensors(device)
    boxes -= 100  # Negative coordinates defeat a shift by label.
    before = dict(config)
    outputs = mmcv.batched_nms(boxes, scores, idxs, config, class_agnostic)
    kept = oracle.nms(boxes, scores, 0.4, idxs if uses_labels else None)
    assert_detections(outputs, boxes, scores, kept)
    assert config == before


def test_batched_nms_takes_the_options_of_nms(device):
    boxes, scores, idxs = calls.BATCHED.tensors(device)
    kept = oracle.nms(boxes + boxes.new_tensor([0, 0, 1, 1]), scores, 0.5, idxs)
    kept = kept[scores.cpu()[kept] > 0.3]
    for max_num in (5, 100):
        config = {"iou_threshold": 0.5, "offset": 1, "score_threshold": 0.3, "max_num": max_num}
        outputs = mmcv.batched_nms(boxes, scores, idxs, config)
        assert_detections(outputs, boxes, scores, kept[:max_num])


def test_batched_nms_of_rotated_boxes(device):
    boxes, scores, idxs = calls.ROTATED.tensors(device)
    config = {"type": "nms_rotated", "iou_threshold": 0.4, "clockwise": False, "max_num": 40}
    kept = sceneops.nms_rotated(mirrored(boxes), scores, 0.4, idxs)[:40]
    assert_detections(mmcv.batched_nms(boxes, scores, idxs, config), boxes, scores, kept)


def test_batched_nms_without_a_configuration_only_sorts(device):
    boxes, scores, idxs = calls.BATCHED.tensors(device)
    order = oracle.visiting_order(scores)
    assert_detections(mmcv.batched_nms(boxes, scores, idxs, None), boxes, scores, order)


def test_nms_rotated_heeds_labels_and_direction(device):
    boxes = torch.tensor([[0, 0, 8, 2, pi / 4], [2, 2, 1, 1, pi / 4]], device=device)
    scores, labels = samples.falling_scores(2).to(device), torch.arange(2, device=device)
    assert_detections(mmcv.nms_rotated(boxes, scores, 0.05), boxes, scores, [0])
    assert_detections(mmcv.nms_rotated(boxes, scores, 0.05, labels), boxes, scores, [0, 1])
    assert_detections(mmcv.nms_rotated(boxes, scores, 0.05, None, False), boxes, scores, [0, 1])


@pytest.mark.parametrize("clockwise", [True, False])
@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_box_iou_rotated(mode, clockwise, device):
    boxes1, boxes2 = samples.rotated_clusters(30, 30).to(device).chunk(2)
    first, second = (x if clockwise else mirrored(x) for x in (boxes1, boxes2))
    expected = polygons.iou(first, second).float()
    if mode == "iof":
        pairs = [[(a, b) for b in second.tolist()] for a in first.tolist()]
        shares = [[polygons.shared_area(a, b) / (a[2] * a[3]) for a, b in row] for row in pairs]
        expected = torch.tensor(shares)
    actual = mmcv.box_iou_rotated(boxes1, boxes2, mode, clockwise=clockwise)
    torch.testing.assert_close(actual.cpu(), expected)
    assert_exact(mmcv.box_iou_rotated(boxes1, boxes2, mode, True, clockwise), actual.diagonal())


def test_iof_of_tiny_flat_and_nan_boxes(device):
    rows = [[1, 1, 0.01, 0.01, 1], [0, 0, 0, 1, 0], [0, 0, -1, -1, 0], [0, 0, 1, 1, nan]]
    boxes = torch.tensor([*rows, [0, 0, 1000, 1000, 0.3]], device=device)
    assert_exact(mmcv.box_iou_rotated(boxes, boxes[-1:], "iof")[:, 0], [1, 0, 0, nan, 1])


def test_bad_options():
    boxes, scores, idxs = calls.BATCHED.make(3)
    with pytest.raises(ValueError, match="offset must be 0 or 1, but got 2"):
        mmcv.nms(boxes, scores, 0.5, offset=2)
    with pytest.raises(IndexError, match="shape"):
        mmcv.nms(boxes, scores[:2], 0.5, score_threshold=0.1)
    with pytest.raises(ValueError, match="but got 'nms_match'"):
        mmcv.batched_nms(boxes, scores, idxs, {"type": "nms_match", "iou_threshold": 0.5})
    with pytest.raises(TypeError, match="nms_cfg must hold 'iou_threshold'"):
        mmcv.batched_nms(boxes, scores, idxs, {"type": "nms"})
    with pytest.raises(TypeError, match=r"nms_cfg.*sigma"):
        mmcv.batched_nms(boxes, scores, idxs, {"iou_threshold": 0.5, "sigma": 1})
    with pytest.raises(ValueError, match="but got 'giou'"):
        mmcv.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5), "giou")


class Head(torch.nn.Module):
    def forward(self, boxes, rotated, scores, labels):
        a, b = mmcv.nms(boxes, scores, 0.5, 1, 0.2, 9)
        c, d = mmcv.nms_rotated(rotated, scores, 0.3, labels, clockwise=False)
        return a, b, c, d, mmcv.box_iou_rotated(rotated, rotated, "iof")


def head_inputs(n):
    return samples.clusters(n), *calls.ROTATED.make(n)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_script_and_trace(device):
    inputs = [x.to(device) for x in head_inputs(60)]
    for captured in (torch.jit.script(Head()), torch.jit.trace(Head(), head_inputs(20))):
        assert_all(assert_exact, saved_and_loaded(captured)(*inputs), Head()(*inputs))


@pytest.mark.parametrize("clockwise", [True, False])
def test_a_score_column_is_ignored(clockwise, device):
    scored = torch.tensor([[5, 5, 4, 2, 0, 0.9]], device=device)
    truth = torch.tensor([[6.0, 5, 4, 2, 0]], device=device)
    for mode, expected in [("iou", 0.6), ("iof", 0.75)]:
        for pair in [(scored, truth), (truth, scored), (scored, truth.double())]:
            iou = mmcv.box_iou_rotated(*pair, mode, clockwise=clockwise)
            assert iou.item() == pytest.approx(expected)
    boxes, scores, _ = calls.ROTATED.tensors(device)
    kept = mmcv.nms_rotated(torch.column_stack([boxes, scores]), scores, 0.3, None, clockwise)[1]
    assert_exact(kept, mmcv.nms_rotated(boxes, scores, 0.3, None, clockwise)[1])


def test_nms_takes_the_older_name_of_its_threshold():
    boxes, scores = calls.NMS.make(40)
    assert_all(assert_exact, mmcv.nms(boxes, scores, iou_thr=0.3), mmcv.nms(boxes, scores, 0.3))
    with pytest.raises(TypeError, match="got both"):
        mmcv.nms(boxes, scores, 0.3, iou_thr=0.3)
    with pytest.raises(TypeError, match="needs iou_threshold"):
        mmcv.nms(boxes, scores)


@pytest.mark.cuda
def test_batched_nms_takes_labels_made_on_the_cpu():
    boxes, scores, idxs = calls.BATCHED.make(300)
    outputs = mmcv.batched_nms(boxes.cuda(), scores.cuda(), idxs, {"iou_threshold": 0.4})
    assert_detections(outputs, boxes, scores, oracle.nms(boxes, scores, 0.4, idxs))
