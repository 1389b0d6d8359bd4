"""Checks the result of NMS without running NMS, and so also at sizes that no peer can handle."""

import torch
from torch import Tensor

from bench.plain_boxes import Overlap

# How many pairs of boxes one check may compare, and how many at a time.
PAIRS = {"cuda": 2**31, "cpu": 2**27}
PAIRS_AT_ONCE = {"cuda": 2**26, "cpu": 2**20}


def assert_greedy(
    kept: Tensor,
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
    overlap: Overlap,
    wrong_share: float = 0,
) -> None:
    """A box is kept if and only if no higher-scored kept box suppresses it, which fixes the result.

    Every box is tested, or a random sample if that would compare more than `PAIRS` pairs.
    """
    rank = scores.argsort(descending=True, stable=True).argsort()
    kept_boxes, kept_rank = boxes[kept], rank[kept]
    if not len(kept) or kept.min() < 0 or (kept_rank.diff() <= 0).any():
        raise AssertionError("not a list of indices by falling score")
    is_kept = torch.zeros_like(rank, dtype=torch.bool).index_fill_(0, kept, True)

    device = boxes.device.type
    sample = torch.randperm(len(boxes), device=device)[: PAIRS[device] // len(kept)]
    wrong = 0
    for part in sample.split(max(1, PAIRS_AT_ONCE[device] // len(kept))):
        suppresses = overlap(kept_boxes, boxes[part]).double() > threshold
        suppresses &= kept_rank[:, None] < rank[part]
        if labels is not None:
            suppresses &= labels[kept, None] == labels[part]
        wrong += int((suppresses.any(0) == is_kept[part]).sum())
    if wrong > wrong_share * len(sample):
        raise AssertionError(f"{wrong} of {len(sample)} boxes are wrongly kept or dropped")
