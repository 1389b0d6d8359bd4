"""Turns the maps of CenterPoint's head into detections, in steps of fixed shape.

T counts the tasks, K a task's candidates, and P the rows that NMS keeps of them.
"""

import math

import torch
from torch import Tensor

from sceneops import nms_rotated_padded

_BOX_MAPS = ("reg", "height", "dim", "rot", "vel")


def _take(values: Tensor, indices: Tensor, dim: int) -> Tensor:
    """As `take_along_dim`, which would fix the batch size of an exported program."""
    sizes = [-1 if axis == dim else size for axis, size in enumerate(values.shape)]
    return values.gather(dim, indices.expand(sizes))


def pick(
    maps: dict[str, Tensor], classes: int, first_label: int, candidates: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Finds a task's best pairs of a cell and a class.

    Returns:
        Their (B, 8 or 10, K) box values, and their (B, K) cells, scores and labels. A spare row has
        the score -inf.
    """
    picks = torch.ops.sceneops._topk_map(maps["heatmap"], candidates)
    pairs = picks.clamp(min=0)
    cells = pairs // classes
    # Map by map: a package that joined the maps first gave wrong values for a batch of two.
    values = [_take(maps[x].flatten(2), cells[:, None], 2) for x in _BOX_MAPS if x in maps]
    logits = maps["heatmap"].permute(0, 2, 3, 1).flatten(1).gather(1, pairs)
    dtype = torch.promote_types(logits.dtype, torch.float32)
    scores = logits.to(dtype).sigmoid().masked_fill(picks < 0, -math.inf)
    return torch.cat(values, dim=1).to(dtype), cells, scores, pairs % classes + first_label


def decode(
    values: Tensor,
    cells: Tensor,
    columns: int,
    cell_size: list[float],
    point_range: list[float],
    center_range: list[float],
) -> tuple[Tensor, Tensor]:
    """Decodes (B, T, 8 or 10, K) values at (B, T, K) cells of maps that are `columns` wide.

    Returns:
        (B, T, K, 7 or 9) boxes, and (B, T, K) bools that say which centres are in `center_range`.
    """
    x, y, z, log_dx, log_dy, log_dz, sine, cosine, *velocity = values.unbind(2)
    x = (cells % columns + x) * cell_size[0] + point_range[0]
    y = (cells // columns + y) * cell_size[1] + point_range[1]
    dx, dy, dz = log_dx.exp(), log_dy.exp(), log_dz.exp()
    boxes = torch.stack([x, y, z - dz / 2, dx, dy, dz, sine.atan2(cosine), *velocity], dim=3)
    in_x, in_y, in_z = (
        (place >= center_range[axis]) & (place <= center_range[3 + axis])
        for axis, place in enumerate((x, y, z))
    )
    return boxes, in_x & in_y & in_z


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
        offsets = centres - _take(centres, best[..., None], 2)
        scores = scores.masked_fill(offsets.square().sum(dim=3) <= limits, -math.inf)
    return torch.cat(kept, dim=2)


def list_by_task(
    boxes: Tensor, scores: Tensor, labels: Tensor, kept: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Joins the tasks' `kept` rows, as the results of `CenterPoint.forward`."""
    is_spare, order = (kept < 0).flatten(1).sort(dim=1, stable=True)

    def listed(values: Tensor, padding: int) -> Tensor:
        rows = _take(values, kept.clamp(min=0)[..., None], 2).flatten(1, 2)
        return _take(rows, order[..., None], 1).masked_fill(is_spare[..., None], padding)

    scores, labels = listed(scores[..., None], 0), listed(labels[..., None], -1)
    return listed(boxes, 0), scores.squeeze(2), labels.squeeze(2), (~is_spare).sum(dim=1)
