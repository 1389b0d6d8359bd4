"""Selects the top-k (anchor, class) pairs of each pyramid level, with fixed-shape results."""

import math

import torch
from torch import Tensor

from .boxes import widen


@torch.jit.script_if_tracing
def best_candidates(logits: Tensor, anchors: list[Tensor], limit: int) -> tuple[Tensor, Tensor]:
    """Selects the `limit` highest-scoring (anchor, class) pairs of each pyramid level.

    Args:
        logits: (B, N, C) class logits, with the levels concatenated along N.
        anchors: Each level's anchors, which give the levels' sizes.
        limit: The most pairs to select from a level.

    Returns:
        `(rows, scores)`: the (B, K) indices of the anchors that hold those pairs, and their
        (B, K, C) scores. A pair that was not selected scores -inf.
    """
    # The top-k pairs all belong to the top-k anchors, so only this pass reads every logit.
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
    """Gathers (B, K) `rows` from (B, N, C) `values`, giving (B, K, C)."""
    return values.gather(1, rows[:, :, None].expand(-1, -1, values.size(2)))


def _best_scores(logits: Tensor, limit: int) -> Tensor:
    pairs = widen(logits).flatten(1).sigmoid().nan_to_num(nan=-math.inf)  # topk ranks NaN first.
    best, places = pairs.topk(min(limit, pairs.size(1)), sorted=False)
    return torch.full_like(pairs, -math.inf).scatter_(1, places, best).view_as(logits)
