"""Box overlaps and NMS in plain PyTorch, as contenders and as references."""

from collections.abc import Callable

import torch
from torch import Tensor

# Gives the (N, M) overlaps of N boxes with M boxes.
Overlap = Callable[[Tensor, Tensor], Tensor]
# Takes boxes, scores, labels and the IoU threshold, and gives the kept indices.
LabelledNms = Callable[[Tensor, Tensor, Tensor, float], Tensor]


def iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Rounds at the same steps as `sceneops.nms`."""
    left1, top1, right1, bottom1 = boxes1.T.contiguous()[:, :, None]
    left2, top2, right2, bottom2 = boxes2.T.contiguous()
    width = (right1.minimum(right2) - left1.maximum(left2)).clamp_(min=0)
    height = (bottom1.minimum(bottom2) - top1.maximum(top2)).clamp_(min=0)
    shared = width * height
    areas = (right1 - left1) * (bottom1 - top1) + (right2 - left2) * (bottom2 - top2)
    return shared / (areas - shared)


def rotated_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """In the first box's frame, integrates y dx along the second's outline, clamped to the box."""
    x1, y1, w1, h1, angle1 = boxes1.T[:, :, None, None]
    x2, y2, w2, h2, angle2 = boxes2.T[:, None, :, None]
    along, across = boxes1.new_tensor([[1, 1, -1, -1], [1, -1, -1, 1]]) / 2
    centre_x, centre_y = _turned(x2 - x1, y2 - y1, -angle1)
    x, y = _turned(along * w2, across * h2, angle2 - angle1)
    x, y = x + centre_x, y + centre_y
    dx, dy = x.roll(-1, -1) - x, y.roll(-1, -1) - y

    start, end = x.clamp(-w1 / 2, w1 / 2), (x + dx).clamp(-w1 / 2, w1 / 2)
    y_start, y_end = y + dy * (start - x) / dx, y + dy * (end - x) / dx
    mean_y = _mean_excess(y_start + h1 / 2, y_end + h1 / 2)
    mean_y -= _mean_excess(y_start - h1 / 2, y_end - h1 / 2)
    shared = torch.where(start == end, 0, (end - start) * mean_y).sum(-1, keepdim=True)
    return (shared / (w1 * h1 + w2 * h2 - shared)).squeeze(-1)


def _turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = angle.cos(), angle.sin()
    return x * cos - y * sin, x * sin + y * cos


def _mean_excess(first: Tensor, last: Tensor) -> Tensor:
    """The mean of max(y, 0) while y goes evenly from `first` to `last`."""
    low, high = first.minimum(last), first.maximum(last)
    crossing = high * high / (2 * (high - low))
    return torch.where(low >= 0, (low + high) / 2, torch.where(high > 0, crossing, 0))


def nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, overlap: Overlap = iou
) -> Tensor:
    """Holds all pairs in a matrix, and repeats the greedy rule on all boxes until none changes."""
    order = scores.argsort(descending=True, stable=True)
    suppresses = (overlap(boxes[order], boxes[order]).double() > threshold).triu_(1)
    if labels is not None:
        suppresses &= labels[order, None] == labels[order]
    kept = torch.ones_like(order, dtype=torch.bool)
    while not torch.equal(kept, survivors := ~(suppresses & kept[:, None]).any(0)):
        kept = survivors
    return order[kept]


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    method: str,
    threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
) -> tuple[Tensor, Tensor]:
    """Makes one pick at a time, and returns the final scores and the indices."""
    live = torch.where(scores < min_score, -1, scores)
    final, picks = [], []
    while (score := live[pick := int(live.argmax())].clone()) >= 0:
        final.append(score)
        picks.append(pick)
        overlap = iou(boxes[pick, None], boxes)[0]
        if labels is not None:
            overlap *= labels == labels[pick]
        if method == "gaussian":
            live *= (-overlap * overlap / sigma).double().exp().to(live.dtype)
        else:
            live *= torch.where(overlap >= threshold, 1 - overlap, 1)
        live.masked_fill_(live < min_score, -1)[pick] = -1
    return torch.stack(final), torch.tensor(picks, device=boxes.device)


def nms_padded(
    labelled_nms: LabelledNms,
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float,
) -> tuple[Tensor, ...]:
    """What `sceneops.nms_padded` returns, from one call of `labelled_nms` for each image."""
    shape = len(boxes), max_output
    kept_boxes, kept_scores = boxes.new_zeros(*shape, 4), scores.new_zeros(shape)
    kept_labels, kept_rows = torch.full((2, *shape), -1, device=boxes.device)
    for image in range(len(boxes)):
        rows, labels = (scores[image] > score_threshold).nonzero(as_tuple=True)
        candidates = boxes[image, rows], scores[image, rows, labels], labels
        kept = labelled_nms(*candidates, iou_threshold)[:max_output]
        outputs = kept_boxes, kept_scores, kept_labels, kept_rows
        for output, source in zip(outputs, (*candidates, rows), strict=True):
            output[image, : len(kept)] = source[kept]
    return kept_boxes, kept_scores, kept_labels, kept_rows, (kept_rows >= 0).sum(1)
