"""Picks each pyramid level's best (anchor, class) pairs, in shapes that the data do not change."""

import math

import torch
from torch import Tensor

from .boxes import widen


@torch.jit.script_if_tracing
def best_candidates(logits: Tensor, anchors: list[Tensor], limit: int) -> tuple[Tensor, Tensor]:
    """The (B,K) anchors that hold each level's `limit` best pairs, and their (B,K,C) scores.

    `logits` is (B,N,C), level after level. A pair that is not among the best scores -inf.
    """
    # The best pairs lie within as many best anchors, so only this pass reads every logit.
    peaks = logits.amax(dim=2).nan_to_num(nan=-math.inf)
    rows, scores = [], []
    start = 0
    for level in anchors:
        count = level.size(0)
        best = peaks.narrow(1, start, count).topk(min(limit, count), sorted=False)[1]
        best = best.sort()[0] + start  # So that NMS settles ties by anchor, on every device.
        rows.append(best)
        scores.append(_best_scores(take_rows(logits, best), limit))
        start = start + count
    return torch.cat(rows, dim=1), torch.cat(scores, dim=1)


@torch.jit.script_if_tracing
def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """The (B,K) `rows` of (B,N,C) `values`."""
    return values.gather(1, rows[:, :, None].expand(-1, -1, values.size(2)))


def _best_scores(logits: Tensor, limit: int) -> Tensor:
    pairs = widen(logits).flatten(1).sigmoid().nan_to_num(nan=-math.inf)  # topk ranks NaN first.
    best, places = pairs.topk(min(limit, pairs.size(1)), sorted=False)
    return torch.full_like(pairs, -math.inf).scatter_(1, places, best).view_as(logits)
