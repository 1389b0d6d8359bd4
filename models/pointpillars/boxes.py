"""Turns the head's maps into detections.

Tracing scripts `detect`, so that a traced network reads sizes and devices at run time.
"""

import math

import torch
from torch import Tensor

from sceneops import nms_rotated


def anchors_at(indices: Tensor, rows: int, columns: int, point_range: list[float]) -> Tensor:
    """Returns the (..., 7) anchors at flat indices into a (rows, columns, 6) grid of anchors.

    An anchor is x, y, z of its bottom face's centre, dx, dy, dz and yaw.
    """
    cell, kind = indices // 6, indices % 6
    x = point_range[0] + (cell % columns + 0.5) * ((point_range[3] - point_range[0]) / columns)
    y = point_range[1] + (cell // columns + 0.5) * ((point_range[4] - point_range[1]) / rows)
    # z, dx, dy and dz of a pedestrian, a cyclist and a car.
    shapes = [[-0.6, 0.8, 0.6, 1.73], [-0.6, 1.76, 0.6, 1.73], [-1.78, 3.9, 1.6, 1.56]]
    # torch.where on scalars avoids the host-to-device copy that a lookup table would need.
    size = kind // 2
    values = [
        torch.where(size == 0, shapes[0][i], torch.where(size == 1, shapes[1][i], shapes[2][i]))
        for i in range(4)
    ]
    return torch.stack([x, y] + values + [kind % 2 * 1.57], dim=-1)  # noqa: RUF005 - TorchScript


def decode(deltas: Tensor, anchors: Tensor) -> Tensor:
    """Applies the head's (..., 7) regression deltas to anchors, giving boxes of the same form."""
    anchors = anchors.to(deltas.dtype)
    diagonal = anchors[..., 3:5].square().sum(dim=-1, keepdim=True).sqrt()
    sizes = anchors[..., 3:6] * deltas[..., 3:6].exp()
    height = anchors[..., 5:6]
    z = anchors[..., 2:3] + height / 2 + deltas[..., 2:3] * height - sizes[..., 2:] / 2
    xy = anchors[..., :2] + deltas[..., :2] * diagonal
    return torch.cat([xy, z, sizes, anchors[..., 6:] + deltas[..., 6:]], dim=-1)


def face(boxes: Tensor, direction_logits: Tensor) -> Tensor:
    """Wraps each yaw into [-pi/2, pi/2), and adds pi where the second direction logit wins."""
    turned = boxes[..., 6:] + math.pi / 2
    is_reversed = direction_logits[..., 1:] > direction_logits[..., :1]
    half_turns = is_reversed.to(boxes.dtype) - (turned / math.pi).floor()
    return torch.cat([boxes[..., :6], turned + math.pi * half_turns - math.pi / 2], dim=-1)


def _by_anchor(maps: Tensor, values: int) -> Tensor:
    anchors = maps.size(1) // values * maps.size(2) * maps.size(3)
    return maps.permute(0, 2, 3, 1).reshape(maps.size(0), anchors, values)


def _gather_rows(values: Tensor, rows: Tensor) -> Tensor:
    """Gathers (B, K) rows of (B, N, C) values, in float32 at least: half types are too coarse."""
    taken = values.gather(1, rows[:, :, None].expand(-1, -1, values.size(2)))
    return taken.to(torch.promote_types(values.dtype, torch.float32))


def _argsort_descending(values: Tensor) -> Tensor:
    # Unlike topk, a stable sort settles ties in the same way on every device.
    return values.sort(dim=1, descending=True, stable=True)[1]


def _nms_mask(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Runs rotated NMS per class on (B, K, 7) boxes, giving a mask like the (B, C, K) scores."""
    footprints = torch.cat([boxes[..., :2], boxes[..., 3:5], boxes[..., 6:]], dim=-1)
    footprints = footprints[:, None].expand(-1, scores.size(1), -1, -1).flatten(0, 2)
    groups = torch.arange(scores.numel(), device=scores.device) // scores.size(2)
    kept = nms_rotated(footprints, scores.flatten(), threshold, groups)
    return torch.zeros_like(groups).index_fill(0, kept, 1).view_as(scores) > 0


@torch.jit.script_if_tracing
def detect(
    maps: tuple[Tensor, Tensor, Tensor],
    point_range: list[float],
    candidates: int,
    score_threshold: float,
    nms_threshold: float,
    max_detections: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Decodes the class, box and direction maps, and runs NMS on the best candidates.

    The options are those of `PointPillars`, and the results those of its `forward`.
    """
    classes = 3
    logits = _by_anchor(maps[0], classes)
    best = _argsort_descending(logits.amax(dim=2).nan_to_num(nan=-math.inf))[:, :candidates]
    anchors = anchors_at(best, maps[0].size(2), maps[0].size(3), point_range)
    boxes = decode(_gather_rows(_by_anchor(maps[1], 7), best), anchors)

    scores = _gather_rows(logits, best).sigmoid().nan_to_num(nan=0.0).transpose(1, 2).contiguous()
    # A score below the threshold may stay in, since it suppresses only lower ones.
    is_kept = _nms_mask(boxes, scores, nms_threshold) & (scores > score_threshold)
    scores = scores.masked_fill(~is_kept, -1).flatten(1)
    total = is_kept.flatten(1).sum(dim=1)

    pairs = _argsort_descending(scores)[:, :max_detections]
    is_padding = scores.gather(1, pairs) < 0
    # As in mmdetection3d, results are in class order unless some had to be cut.
    class_rank = (pairs // best.size(1) * (total <= max_detections)[:, None]).masked_fill(
        is_padding, classes
    )
    pairs = pairs.gather(1, _argsort_descending(-class_rank))

    boxes = face(boxes, _gather_rows(_by_anchor(maps[2], 2), best))
    return (
        _gather_rows(boxes, pairs % best.size(1)).masked_fill(is_padding[:, :, None], 0),
        scores.gather(1, pairs).masked_fill(is_padding, 0),
        (pairs // best.size(1)).masked_fill(is_padding, -1),
        total.clamp(max=max_detections),
    )
