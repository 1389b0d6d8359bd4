"""Turns the maps of CenterPoint's head into detections, in steps of fixed shape.

T counts the tasks, K a task's candidates, and P the rows that NMS keeps of them.
"""

import math

import torch
from torch import Tensor

from sceneops import nms_rotated_padded


def decode(
    maps: dict[str, Tensor],
    classes: int,
    candidates: int,
    columns: int,
    cell_size: list[float],
    point_range: list[float],
    center_range: list[float],
) -> tuple[Tensor, Tensor, Tensor]:
    """Decodes a task's best pairs of a cell and a class, from maps that are `columns` wide.

    Returns:
        (B, K, 7 or 9) boxes, (B, K) scores and (B, K) labels within the task. The score is -inf for
        a spare row, and for a box whose centre is outside `center_range`.
    """
    picks = torch.ops.sceneops._topk_map(maps["heatmap"], candidates)
    cells, labels = picks.clamp(min=0) // classes, picks % classes
    dtype = torch.promote_types(maps["heatmap"].dtype, torch.float32)
    values = {
        name: x.flatten(2).take_along_dim(cells[:, None], dim=2).to(dtype)
        for name, x in maps.items()
    }
    x = (cells % columns + values["reg"][:, 0]) * cell_size[0] + point_range[0]
    y = (cells // columns + values["reg"][:, 1]) * cell_size[1] + point_range[1]
    z = values["height"][:, 0]
    dx, dy, dz = values["dim"].exp().unbind(1)
    yaw = torch.atan2(*values["rot"].unbind(1))
    velocity = values["vel"].unbind(1) if "vel" in values else ()
    boxes = torch.stack([x, y, z - dz / 2, dx, dy, dz, yaw, *velocity], dim=2)

    is_valid = picks >= 0
    for axis, place in enumerate((x, y, z)):
        is_valid = is_valid & (place >= center_range[axis]) & (place <= center_range[3 + axis])
    scores = values["heatmap"].gather(1, labels[:, None])[:, 0].sigmoid()
    return boxes, scores.masked_fill(~is_valid, -math.inf), labels


def rotated_nms(
    boxes: Tensor, scores: Tensor, score_threshold: float, nms_threshold: float, rows: int
) -> Tensor:
    """Returns the (B, T, P) indices that NMS keeps of (B, T, K, D) boxes, best first, then -1."""
    footprints = torch.cat([boxes[..., :2], boxes[..., 3:5], boxes[..., 6:7]], dim=3)
    kept = nms_rotated_padded(
        footprints.flatten(0, 1),
        scores.flatten(0, 1)[..., None],
        nms_threshold,
        rows,
        score_threshold,
    )[3]
    return kept.view(scores.size(0), scores.size(1), rows)


def circle_nms(
    boxes: Tensor, scores: Tensor, score_threshold: float, min_radius: list[float], rows: int
) -> Tensor:
    """As `rotated_nms`, but a box suppresses those within its task's squared distance."""
    limits = torch.stack([torch.full_like(scores[:, 0, :1], x) for x in min_radius], dim=1)
    centres, kept = boxes[..., :2], []
    for _ in range(rows):
        score, best = scores.max(dim=2, keepdim=True)
        kept.append(best.masked_fill(score <= score_threshold, -1))
        offsets = centres - centres.take_along_dim(best[..., None], dim=2)
        scores = scores.masked_fill(offsets.square().sum(dim=3) <= limits, -math.inf)
    return torch.cat(kept, dim=2)


def list_by_task(
    boxes: Tensor, scores: Tensor, labels: Tensor, kept: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Joins the tasks' `kept` rows, as the results of `CenterPoint.forward`."""
    is_spare, order = (kept < 0).flatten(1).sort(dim=1, stable=True)

    def listed(values: Tensor, padding: int) -> Tensor:
        rows = values.take_along_dim(kept.clamp(min=0)[..., None], dim=2).flatten(1, 2)
        return rows.take_along_dim(order[..., None], dim=1).masked_fill(
            is_spare[..., None], padding
        )

    scores, labels = listed(scores[..., None], 0), listed(labels[..., None], -1)
    return listed(boxes, 0), scores.squeeze(2), labels.squeeze(2), (~is_spare).sum(dim=1)
