"""Ways to send one small input down each of the operators' internal paths."""

import math

import torch

import sceneops
from nms import samples
from nms.switches import BVH_SIZE, CUDA_ALL_PAIRS_STEP


def run_nms(boxes, scores, threshold, idxs=None):
    """Calls the operator that suits the arguments."""
    if boxes.size(1) == 5:
        return sceneops.nms_rotated(boxes, scores, threshold, idxs)
    if idxs is None:
        return sceneops.nms(boxes, scores, threshold)
    return sceneops.batched_nms(boxes, scores, idxs, threshold)


def assert_kept(actual, expected, note=""):
    expected = torch.as_tensor(expected, dtype=torch.int64, device=actual.device)
    assert actual.dtype == torch.int64
    if not torch.equal(actual, expected):
        extra = actual[~torch.isin(actual, expected)][:10].tolist()
        missing = expected[~torch.isin(expected, actual)][:10].tolist()
        fault = f"wrongly kept {extra}, dropped {missing}" if extra or missing else "wrong order"
        raise AssertionError(f"{fault} {note}")


def _filler(like, threshold, is_uneven):
    """Disjoint boxes within [-256, -32] on both axes, where every dtype is exact."""
    size = BVH_SIZE[like.device.type]
    if threshold < 0:  # Then only NaN is harmless.
        return like.new_full((size, like.size(1)), math.nan)
    index, side = torch.arange(size, device=like.device), math.isqrt(size) + 1
    corner = torch.stack([index % side, index // side], 1) - 256.0
    boxes = torch.cat([corner, corner + 1], 1)
    if is_uneven:
        # The first boxes size the CPU's grid. After these strips, all others share a few cells.
        across = torch.tensor([[-144, y, -32, y + 1] for y in range(-256, -160)])
        boxes[: 2 * len(across)] = torch.cat([across, across[:, [1, 0, 3, 2]]])
    return (boxes if like.size(1) == 4 else samples.as_rotated(boxes)).to(like.dtype)


def in_a_crowd(boxes, scores, threshold, idxs=None, is_uneven=False, size=None):
    """Adds enough better boxes to call for the BVH, or on the CPU, if they are even, the grid.

    `boxes` must keep clear of `_filler`'s.
    """
    n, size = len(boxes), size or BVH_SIZE[boxes.device.type]
    boxes = torch.cat([boxes, _filler(boxes, threshold, is_uneven)[:size]])
    scores = torch.cat([scores, scores.new_full((size,), math.inf)])
    idxs = None if idxs is None else torch.cat([idxs, idxs[:1].expand(size)])
    kept = run_nms(boxes, scores, threshold, idxs)
    assert_kept(kept[kept >= n], torch.arange(n, len(boxes)), "among the filler")
    return kept[kept < n]


def as_one_image(boxes, scores, threshold):
    outputs = sceneops.nms_padded(boxes[None], scores[None, :, None], threshold, len(boxes))
    return outputs[3][0, : outputs[4].item()]


def assert_every_route_keeps(expected, device, boxes, scores, threshold, idxs=None):
    arguments = boxes.to(device), scores.to(device), threshold
    idxs = None if idxs is None else idxs.to(device)
    assert_kept(run_nms(*arguments, idxs), expected, f"alone, at {threshold}")
    assert_kept(in_a_crowd(*arguments, idxs), expected, f"in a crowd, at {threshold}")
    if device == "cpu":
        kept = in_a_crowd(*arguments, idxs, is_uneven=True)
        assert_kept(kept, expected, f"in an uneven crowd, at {threshold}")
    else:
        kept = in_a_crowd(*arguments, idxs, size=CUDA_ALL_PAIRS_STEP - 1)
        assert_kept(kept, expected, f"across a step of the all-pairs kernel, at {threshold}")
    if idxs is None and boxes.size(1) == 4:
        assert_kept(as_one_image(*arguments), expected, f"by nms_padded, at {threshold}")
