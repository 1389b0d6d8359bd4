"""`roi_align`, beside torchvision's and one built from `grid_sample`."""

import importlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from bench import plain
from bench.features import Features, widened
from bench.row import OURS, Contender, Contest, Cost, RatioTarget, Row, Run, TimeTarget
from bench.workloads import clustered_boxes
from sceneops.compat.torchvision import MultiScaleRoIAlign

PEER = "torchvision"
CONTENDERS = (OURS, PEER, *plain.CONTENDERS)
DIRECTIONS = ("forward", "backward")
SAMPLES = 2
# More clustered boxes than this would spread beyond the map.
BOXES_IN_IMAGE = 5000
# The finest and the third level of a feature pyramid on a 1333x800 image.
FINE, COARSE = (1, 256, 200, 336), (1, 256, 50, 84)


@dataclass(frozen=True)
class Setting:
    features: Features
    rois: int = 1000
    side: int = 7
    scale: float = 0.25

    def __str__(self) -> str:
        return f"{self.features}, {self.rois} rois, {self.side}x{self.side}"

    @property
    def bins(self) -> Features:
        shape = self.rois, self.features.shape[1], self.side, self.side
        return Features(shape, self.features.dtype)


def plain_roi_align(features: Tensor, rois: Tensor, side: int, scale: float) -> Tensor:
    """For one image, not aligned. Half types are widened, since a half grid is too coarse."""
    channels, height, width = features.shape[1:]
    low = rois[:, 1:3, None] * scale
    length = (rois[:, 3:, None] * scale - low).clamp(min=1)
    steps = (torch.arange(side * SAMPLES, device=rois.device) + 0.5) / (side * SAMPLES)
    x, y = (low + steps * length).unbind(1)
    x, y = torch.broadcast_tensors(x[:, None], y[:, :, None])
    counted = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    grid = torch.stack([2 * x / (width - 1) - 1, 2 * y / (height - 1) - 1], -1).flatten(0, 1)
    samples = F.grid_sample(
        widened(features), grid[None], padding_mode="border", align_corners=True
    )
    bins = F.avg_pool2d(samples * counted.flatten(0, 1), SAMPLES)
    return bins.view(channels, -1, side, side).transpose(0, 1).contiguous().to(features.dtype)


def _run(ops: Any, setting: Setting, features: Tensor, rois: Tensor, grad: Tensor | None) -> Run:
    shared = rois, setting.scale, setting.side, setting.side
    if grad is None:
        return partial(ops.roi_align.default, features, *shared, SAMPLES, False)
    backward = ops._roi_align_backward.default
    return lambda: (backward(grad, *shared, *features.shape, SAMPLES, False),)


def _peer(setting: Setting, features: Tensor, rois: Tensor, grad: Tensor | None) -> Run:
    importlib.import_module(PEER)
    return _run(torch.ops.torchvision, setting, features, rois.to(features.dtype), grad)


def roi_contest(setting: Setting, direction: str, device: str) -> Contest:
    features = setting.features.random(device)
    seeds = range(math.ceil(setting.rois / BOXES_IN_IMAGE))
    boxes = torch.cat([clustered_boxes(min(setting.rois, BOXES_IN_IMAGE), s)[0] for s in seeds])
    rois = F.pad(boxes[: setting.rois], (1, 0)).to(device, widened(features).dtype)
    grad = setting.bins.random(device) if direction == "backward" else None
    layer = partial(plain_roi_align, rois=rois, side=setting.side, scale=setting.scale)
    contenders: dict[str, Contender] = {
        OURS: partial(_run, torch.ops.sceneops, setting, features, rois, grad),
        PEER: partial(_peer, setting, features, rois, grad),
        **plain.contenders(layer, [features], grad),
    }
    # torchvision finds the positions for half features in that type, so its samples lie elsewhere.
    unchecked = () if features.element_size() > 2 else (PEER,)
    return Contest(contenders, plain.check_against(layer, [features], grad), unchecked)


def pyramid_contest(finest: Features, device: str, count: int = 1000) -> Contest:
    """`MultiScaleRoIAlign` as Faster R-CNN calls it, on four levels."""
    images, channels, height, width = finest.shape
    shapes = [(images, channels, height >> i, width >> i) for i in range(4)]
    maps = {str(i): replace(finest, shape=x).random(device) for i, x in enumerate(shapes)}
    boxes = clustered_boxes(count)[0].to(device)

    def bind(module: Any) -> Run:
        return partial(module(list(maps), 7, SAMPLES), maps, [boxes], [(4 * height, 4 * width)])

    sides = (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt()
    levels = ((sides / 224).log2() + 2).floor().clamp(0, 3)
    expected = boxes.new_empty(len(boxes), channels, 7, 7)
    for level, x in enumerate(maps.values()):
        if len(rois := F.pad(boxes[levels == level], (1, 0))):
            expected[levels == level] = plain_roi_align(x, rois, 7, 0.25 / 2**level)
    contenders: dict[str, Contender] = {
        OURS: partial(bind, MultiScaleRoIAlign),
        PEER: lambda: bind(importlib.import_module(f"{PEER}.ops").MultiScaleRoIAlign),
    }
    return Contest(contenders, lambda x: plain.assert_close([x], [expected], 1e-3))


def _cost(setting: Setting, direction: str) -> Cost:
    # Forward need not read the pixels that no roi covers.
    maps = setting.features.size_bytes if direction == "backward" else 0
    return Cost(setting.bins.size_bytes + maps)


TARGET_SETTING = Setting(Features(FINE))
TARGETS: dict[str, list[TimeTarget | RatioTarget]] = {
    "cuda": [TimeTarget(0.20), TimeTarget(0.60)],
    "cpu": [RatioTarget(1 / 2, PEER)] * 2,
}
EXTRAS = {
    "cuda": [
        Setting(Features(FINE, channels_last=True)),
        Setting(Features(FINE, torch.float16)),
        Setting(Features(FINE), rois=10),
        Setting(Features(FINE), rois=100, side=14),
        Setting(Features(COARSE), scale=1 / 16),
    ],
    "cpu": [Setting(Features(FINE), rois=10)],
}


def _row(
    setting: Setting, direction: str, device: str, target: TimeTarget | RatioTarget | None = None
) -> Row:
    group: Literal["targets", "extra"] = "targets" if target else "extra"
    return Row(
        f"roi_align {setting} {direction}",
        group,
        device,
        "kernel" if device == "cuda" else "call",
        partial(roi_contest, setting, direction, device),
        target,
        _cost(setting, direction),
    )


def rows(device: str) -> Iterator[Row]:
    for direction, target in zip(DIRECTIONS, TARGETS[device], strict=True):
        yield _row(TARGET_SETTING, direction, device, target)
    for finest in (Features(FINE), Features(FINE, channels_last=True)):
        is_target = device == "cuda" and not finest.channels_last
        yield Row(
            f"multiscale_roi_align 4 levels from {finest}, 1000 rois, 7x7 forward",
            "targets" if is_target else "extra",
            device,
            "call",
            partial(pyramid_contest, finest, device),
            TimeTarget(0.15) if is_target else None,
            _cost(TARGET_SETTING, "forward"),
        )
    for setting in EXTRAS[device]:
        for direction in DIRECTIONS:
            yield _row(setting, direction, device)
