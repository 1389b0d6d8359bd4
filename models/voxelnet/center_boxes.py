"""Turns the maps of CenterPoint's head into detections, without waiting for the device.

T counts the tasks, A the classes of the largest, and K a task's candidates.

A package is compiled for an example of one cloud. Where Inductor reshapes a tensor that is not
already contiguous in memory, it then takes the batch to be 1 for good. So the steps here and in
`serving` join and split axes in other ways, or reshape only an operator's own results.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BOX_MAPS = ("reg", "height", "dim", "rot", "vel")  # In the order of a candidate's values.
MOST_TASKS = 128  # The operator's limit.


def stack_heatmaps(tasks: list[dict[str, Tensor]], task_sizes: list[int]) -> Tensor:
    """Returns (B, T, A, H, W) logits, with -inf for the classes that a task lacks."""
    heatmaps = [
        F.pad(maps["heatmap"], (0, 0, 0, 0, 0, max(task_sizes) - size), value=-math.inf)
        for maps, size in zip(tasks, task_sizes, strict=True)
    ]
    return torch.cat([x[:, None] for x in heatmaps], dim=1)


def pick(heatmaps: Tensor, candidates: int) -> Tensor:
    """Returns each task's best pairs as (B, T, K) numbers cell * A + class, and then -1."""
    picks = torch.ops.sceneops._topk_map(torch.cat(heatmaps.unbind(1)), candidates)
    return picks.view(heatmaps.size(1), heatmaps.size(0), candidates).transpose(0, 1)


@torch.jit.script_if_tracing
def _at_cells(maps: Tensor, cells: Tensor) -> Tensor:
    clouds = torch.arange(maps.size(0), device=maps.device)[:, None]
    return maps[clouds, :, cells // maps.size(3), cells % maps.size(3)]


def gather_values(tasks: list[dict[str, Tensor]], picks: Tensor, classes: int) -> Tensor:
    """Returns the (B, T, K, 8 or 10) values of the box maps at the picks. `classes` is A."""
    values = []
    for maps, cells in zip(tasks, (picks.clamp(min=0) // classes).unbind(1), strict=True):
        joined = torch.cat([maps[name] for name in BOX_MAPS if name in maps], dim=1)
        values.append(_at_cells(joined, cells)[:, None])
    return torch.cat(values, dim=1)


class CenterDetector(nn.Module):
    """The last step of `CenterPoint` and of its served form, and the options that it reads."""

    task_sizes: list[int]
    point_range: list[float]
    cell_size: list[float]
    center_range: list[float]
    score_threshold: float
    nms_threshold: float
    min_radius: list[float] | None
    max_per_task: int

    def _detect(
        self, heatmaps: Tensor, picks: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return torch.ops.sceneops._detect_centers(
            heatmaps,
            picks,
            values,
            self.task_sizes,
            self.point_range[:2] + self.cell_size,
            self.center_range,
            self.score_threshold,
            self.nms_threshold,
            self.min_radius,
            self.max_per_task,
        )
