"""CenterPoint's head, which predicts a heat map and a box for each cell and task."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

_CHANNELS = 64
_BOX_MAPS = {"reg": 2, "height": 1, "dim": 3, "rot": 2}
_PRIOR_LOGIT = -2.19  # Training starts from scores of 0.1.


def _activated(inputs: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, _CHANNELS, 3, padding=1, bias=False)
    return nn.Sequential(
        OrderedDict(conv=conv, bn=nn.BatchNorm2d(_CHANNELS), activate=nn.ReLU(inplace=True))
    )


class TaskHead(nn.Module):
    """Two 3x3 convolutions for each of a task's maps."""

    def __init__(self, classes: int, velocity: bool) -> None:
        super().__init__()
        maps = _BOX_MAPS | ({"vel": 2} if velocity else {}) | {"heatmap": classes}
        for name, channels in maps.items():
            last = nn.Conv2d(_CHANNELS, channels, 3, padding=1)
            self.add_module(name, nn.Sequential(_activated(_CHANNELS), last))
        nn.init.constant_(self.get_parameter("heatmap.1.bias"), _PRIOR_LOGIT)

    def forward(self, maps: Tensor) -> dict[str, Tensor]:
        """Returns the maps by name, as `CenterPoint.head_maps` describes them."""
        return {name: branch(maps) for name, branch in self.named_children()}


class CenterHead(nn.Module):
    """A shared convolution, and a head for each task. `task_sizes` counts their classes."""

    def __init__(self, inputs: int, task_sizes: Sequence[int], velocity: bool) -> None:
        super().__init__()
        self.shared_conv = _activated(inputs)
        self.task_heads = nn.ModuleList(TaskHead(classes, velocity) for classes in task_sizes)

    def forward(self, maps: Tensor) -> list[dict[str, Tensor]]:
        """Returns each task's maps."""
        maps = self.shared_conv(maps)
        return [head(maps) for head in self.task_heads]
