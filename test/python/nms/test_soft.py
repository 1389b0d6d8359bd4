"""Soft-NMS: its rule, its paths, its fixed-shape form and mmcv's spellings."""

from math import inf, nan

import numpy as np
import pytest
import torch

import sceneops
from nms import samples, soft_oracle, switches
from sceneops.compat import mmcv
from support.compare import assert_all, assert_exact

METHODS = ["linear", "gaussian", "naive"]
WHOLE, HALF, FAR = [0.0, 0, 10, 10], [0.0, 0, 10, 5], [20.0, 20, 30, 30]


def check(device, boxes, scores, idxs=None, **options):
    labels = None if idxs is None else idxs.to(device)
    actual = sceneops.soft_nms(boxes.to(device), scores.to(device), idxs=labels, **options)
    expected = soft_oracle.soft_nms(boxes, scores, idxs=idxs, **options)
    assert actual[0].dtype == scores.dtype
    assert_exact(actual[1], expected[1])
    # NumPy's exponential may differ from ours in the last bit, but our two devices' may not.
    tolerance = 8 * torch.finfo(scores.dtype).eps if options.get("method") == "gaussian" else 0
    torch.testing.assert_close(actual[0].cpu(), expected[0], rtol=tolerance, atol=0, equal_nan=True)
    if device != "cpu":
        assert_exact(actual[0], sceneops.soft_nms(boxes, scores, idxs=idxs, **options)[0])


@pytest.mark.parametrize(
    ("method", "kept", "final"),
    [
        ("naive", [0, 2], [0.9, 0.5]),
        ("linear", [0, 2, 1], [0.9, 0.5, 0.4]),
        ("gaussian", [0, 2, 1], [0.9, 0.5, 0.48522455]),
    ],
)
def test_results_recorded_from_mmcv(method, kept, final, device):
    """The first two boxes' IoU is the threshold itself."""
    boxes = torch.tensor([WHOLE, HALF, FAR], device=device)
    scores = torch.tensor([0.9, 0.8, 0.5], device=device)
    dets, indices = mmcv.soft_nms(boxes, scores, 0.5, method=method)
    assert_exact(indices, kept)
    assert_exact(dets, torch.column_stack([boxes[kept].cpu(), torch.tensor(final)]))


@pytest.mark.kernels
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_clusters(method, dtype, device):
    boxes = (samples.clusters(300) + torch.rand(300, 4)).to(dtype)
    check(device, boxes, torch.rand(300, dtype=dtype), method=method)
    labels = torch.randint(-1, 4, (300,))
    check(device, boxes, samples.tied_scores(300), labels, method=method, min_score=0.25, offset=1)


@pytest.mark.parametrize("n", [0, 1, 2, 16, 17, 32, 33, 127, 128, 256, 257, 513, 1025])
def test_size(n, device):
    boxes, scores = samples.clusters(n), samples.tied_scores(n)
    check(device, boxes, scores, method="gaussian")
    check(device, boxes, scores, torch.randint(3, (n,)), min_score=0)


@pytest.mark.kernels
@pytest.mark.parametrize("n", [switches.CUDA_SOFT_CROWD - 100, switches.CUDA_SOFT_GROUP + 1])
def test_crowd(n, device):
    check(device, samples.crowd(n, 20), 0.5 + torch.rand(n) / 2, min_score=0.3)


def test_crowd_of_labels_with_equal_hashes(device):
    n = 2 * switches.CUDA_SOFT_CROWD
    labels = torch.tensor([*switches.labels_with_equal_hashes(), 1])[torch.randint(5, (n,))]
    check(device, samples.crowd(n, 20), torch.rand(n), labels, min_score=0.3, method="gaussian")


def test_chain(device):
    left = torch.arange(1000.0)
    boxes = torch.stack([left, 0 * left, left + 4, 0 * left + 1], 1)
    check(device, boxes, 1 - left / 2000)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("threshold", [-1, 0, 1e-30, 0.5, 1, 2, nan])
def test_odd_boxes_scores_and_thresholds(method, threshold, device):
    odd = [[5, 5, 5, 5], [10, 10, 0, 0], [10, 0, 0, 10], [0, 0, nan, 9], [0, 0, inf, inf]]
    odd += [[0, 0, 1e20, 1e20], [0, 0, 1e-22, 1e-22], [5, 5, 4.5, 4.5], [10, 0, 20, 10]]
    boxes = torch.tensor([WHOLE, HALF, FAR, *odd]).repeat(4, 1)
    values = torch.tensor([nan, inf, -inf, -1, 0, -0.0, 0.25, 0.5, 0.5, 0.75, 1, 3])
    for offset, min_score in [(0, 0), (1, 0), (0, 0.25), (1, 0.25)]:
        scores = values.repeat(4)[torch.randperm(48)]
        options = {"method": method, "offset": offset, "min_score": min_score}
        check(device, boxes, scores, iou_threshold=threshold, **options)


@pytest.mark.parametrize("shift", [0, 2**23])
def test_the_offset_is_added_to_sizes(shift, device):
    corner = shift + torch.randint(20, (200, 2)) + torch.rand(200, 2)
    boxes = torch.cat([corner, corner + 4 * torch.rand(200, 2) - 1], 1)
    check(device, boxes, torch.rand(200), offset=1)
    check(device, boxes, torch.rand(200), offset=1, method="gaussian")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sigma", [1e-60, 0.002, 0.02, 1, inf])
def test_gaussian_weights(sigma, dtype, device):
    boxes = torch.tensor([0, 0, 1, 1], dtype=dtype).repeat(100, 2, 1)
    boxes[:, 1, 3] = torch.linspace(0.01, 1, 100)
    scores, labels = torch.ones(200, dtype=dtype), torch.arange(200) // 2
    check(
        device, boxes.view(-1, 4), scores, labels, method="gaussian", sigma=sigma, min_score=1e-37
    )


def test_the_best_box_is_kept_below_min_score(device):
    boxes = torch.tensor([WHOLE, HALF, FAR], device=device)
    scores = torch.tensor([0.125, 0.25, 0.25], device=device, requires_grad=True)
    final, kept = sceneops.soft_nms(boxes, scores, min_score=0.5)
    assert (final.tolist(), kept.tolist(), final.requires_grad) == ([0.25], [1], False)
    padded = sceneops.soft_nms_padded(boxes[None], scores[None, :, None], 0.3, 2, min_score=0.5)
    assert padded[4].tolist() == [0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_scores_are_lowered_in_float32(dtype, device):
    check(device, samples.clusters(100).to(dtype), torch.rand(100).to(dtype))


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("box_per_class", "class_agnostic", "max_output"),
    [(False, False, 7), (True, False, 400), (True, True, 40)],
)
def test_padded(box_per_class, class_agnostic, max_output, device):
    boxes, scores = samples.detections(3, 120, 3, box_per_class)
    scores[1] = 0.125
    options = {"sigma": 0.25, "min_score": 0.0625, "method": "gaussian", "offset": 1}
    actual = sceneops.soft_nms_padded(
        boxes.to(device), scores.to(device), 0.3, max_output, 0.125, class_agnostic, **options
    )
    for image in range(3):
        rows, labels = (scores[image] > 0.125).nonzero().T
        chosen = boxes[image, rows, labels] if box_per_class else boxes[image, rows]
        idxs = None if class_agnostic else labels
        picks = sceneops.soft_nms(chosen, scores[image, rows, labels], idxs=idxs, **options)
        final, kept = (part[:max_output] for part in picks)
        assert actual[4][image] == len(kept)
        expected = (chosen[kept], 0), (final, 0), (labels[kept], -1), (rows[kept], -1)
        for result, (values, padding) in zip(actual, expected, strict=False):
            assert_exact(result[image, : len(kept)], values)
            assert (result[image, len(kept) :] == padding).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "soft"}, "method must be 'linear', 'gaussian' or 'naive', but got soft"),
        ({"method": "gaussian", "sigma": 0}, "sigma must be positive"),
        ({"min_score": -1}, "min_score must be at least 0"),
        ({"min_score": nan}, "min_score must be at least 0"),
        ({"offset": 2}, "offset must be 0 or 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=f"soft_nms: {message}"):
        sceneops.soft_nms(torch.ones(0, 4), torch.ones(0), **options)
    with pytest.raises(ValueError, match=f"soft_nms_padded: {message}"):
        sceneops.soft_nms_padded(torch.ones(1, 2, 4), torch.ones(1, 2, 1), 0.3, 5, **options)


def test_mmcv_takes_arrays_older_names_and_scripting():
    boxes, scores = samples.clusters(50), torch.rand(50)
    final, kept = soft_oracle.soft_nms(boxes, scores, 0.5)
    expected = torch.column_stack([boxes[kept], final]), kept
    arrays = mmcv.soft_nms(boxes.numpy(), scores.numpy(), iou_thr=0.5)
    assert all(isinstance(array, np.ndarray) for array in arrays)
    assert_all(assert_exact, [torch.from_numpy(array) for array in arrays], expected)
    scripted = torch.jit.script(mmcv.soft_nms)
    assert_all(assert_exact, scripted(boxes, scores, 0.5), expected)
    assert mmcv.soft_nms(boxes[:0], scores[:0])[0].shape == (0, 5)


@pytest.mark.parametrize("class_agnostic", [False, True])
def test_mmcv_batched_nms(class_agnostic, device):
    boxes, scores, idxs = samples.clusters(200), torch.rand(200), torch.randint(3, (200,))
    options = {"iou_threshold": 0.5, "min_score": 0.05}
    config = {"type": "soft_nms", "max_num": 90, "split_thr": 10, **options}
    actual = mmcv.batched_nms(boxes.to(device), scores.to(device), idxs, config, class_agnostic)
    final, kept = soft_oracle.soft_nms(
        boxes, scores, idxs=None if class_agnostic else idxs, **options
    )
    assert_all(assert_exact, actual, [torch.column_stack([boxes[kept], final])[:90], kept[:90]])
    with pytest.raises(TypeError, match=r"nms_cfg.*clockwise"):
        mmcv.batched_nms(boxes, scores, idxs, {"type": "soft_nms", "clockwise": True})
