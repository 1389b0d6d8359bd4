"""The modulated `deform_conv2d`, beside torchvision's."""

import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench import plain
from bench.features import Features
from bench.row import OURS, Contender, Contest, RatioTarget, Row, Run, TimeTarget

PEER = "torchvision"
CONTENDERS = (OURS, PEER)
WORKS = ("forward", "forward and backward")
SIDE = 3
# The level at 1/8 of a feature pyramid on two 1333x800 images.
LEVEL = 2, 256, 100, 168


@dataclass(frozen=True)
class Setting:
    features: Features
    groups: int = 1

    def __str__(self) -> str:
        groups = f" in {self.groups} groups" if self.groups > 1 else ""
        return f"{self.features}, {self.features.shape[1]} filters of {SIDE}x{SIDE}{groups}"

    def tensors(self, device: str) -> list[Tensor]:
        """Input, weight, offset, mask and bias."""
        batch, channels, *size = self.features.shape
        fan_in = channels // self.groups
        others = (
            torch.randn(channels, fan_in, SIDE, SIDE) / (SIDE * fan_in**0.5),
            2 * torch.randn(batch, 2 * SIDE**2, *size),
            torch.rand(batch, SIDE**2, *size),
            torch.randn(channels),
        )
        return [self.features.random(device), *(x.to(device, self.features.dtype) for x in others)]


def plain_deform_conv(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor
) -> Tensor:
    """For one offset group and an output of the input's size: a 1x1 convolution for each tap."""
    channels, height, width = input.shape[1:]
    rows = torch.arange(height, device=input.device)[:, None]
    columns = torch.arange(width, device=input.device)
    # Corners that are off the map read this border of zeros.
    padded = F.pad(input, (1, 1, 1, 1)).flatten(2)
    output = bias[:, None, None]
    for tap in range(SIDE**2):
        i, j = divmod(tap, SIDE)
        y = offset[:, None, 2 * tap] + (rows + i - SIDE // 2)
        x = offset[:, None, 2 * tap + 1] + (columns + j - SIDE // 2)
        top, left = y.detach().floor(), x.detach().floor()
        samples = torch.zeros_like(input)
        for row, share_y in (top, top + 1 - y), (top + 1, y - top):
            for column, share_x in (left, left + 1 - x), (left + 1, x - left):
                index = (row.clamp(-1, height) + 1) * (width + 2) + column.clamp(-1, width) + 1
                corner = padded.gather(2, index.long().flatten(2).expand(-1, channels, -1))
                samples = samples + corner.view(input.shape) * (share_y * share_x)
        # Unlike a convolution, a matrix product does not use TF32 by default.
        filters = weight[..., i, j].unflatten(0, (channels // weight.size(1), -1))
        grouped = (samples * mask[:, None, tap]).flatten(2).unflatten(1, (len(filters), -1))
        output = output + (filters @ grouped).view(input.shape)
    return output


def _run(layer: plain.Layer, tensors: Sequence[Tensor], grad: Tensor | None) -> Run:
    if grad is None:
        return partial(layer, *tensors)
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    return lambda: torch.autograd.grad(layer(*leaves), leaves, grad)


def _contender(library: str, groups: int, tensors: Sequence[Tensor], grad: Tensor | None) -> Run:
    importlib.import_module(library)
    operator: Any = getattr(torch.ops, library).deform_conv2d.default
    options = 1, 1, SIDE // 2, SIDE // 2, 1, 1, groups, 1, True
    return _run(lambda *inputs: operator(*inputs, *options), tensors, grad)


def deform_contest(setting: Setting, work: str, device: str) -> Contest:
    tensors = setting.tensors(device)
    grad = None if work == "forward" else setting.features.random(device)
    contenders: dict[str, Contender] = {
        OURS: partial(_contender, "sceneops", setting.groups, tensors, grad),
        PEER: partial(_contender, PEER, setting.groups, tensors, grad),
    }
    # torchvision finds the positions for half features in that type, so its samples lie elsewhere.
    unchecked = () if tensors[0].element_size() > 2 else (PEER,)
    return Contest(contenders, plain.check_against(plain_deform_conv, tensors, grad), unchecked)


TARGETS: dict[str, dict[Setting, list[TimeTarget | RatioTarget]]] = {
    "cuda": {
        Setting(Features(LEVEL)): [TimeTarget(1.0), TimeTarget(3.5)],
        Setting(Features(LEVEL, torch.float16)): [TimeTarget(0.22), TimeTarget(1.5)],
    },
    "cpu": {Setting(Features(LEVEL)): [RatioTarget(1 / 2, PEER)] * 2},
}
EXTRAS = {
    "cuda": [Setting(Features((2, 512, 25, 42), torch.float16)), Setting(Features(LEVEL), 256)],
    "cpu": [],
}


def _row(setting: Setting, work: str, device: str, target: TimeTarget | RatioTarget | None) -> Row:
    return Row(
        f"deform_conv2d {setting} {work}",
        "targets" if target else "extra",
        device,
        "kernel" if device == "cuda" else "call",
        partial(deform_contest, setting, work, device),
        target,
    )


def rows(device: str) -> Iterator[Row]:
    for setting, targets in TARGETS[device].items():
        for work, target in zip(WORKS, targets, strict=True):
            yield _row(setting, work, device, target)
    for setting in EXTRAS[device]:
        for work in WORKS:
            yield _row(setting, work, device, None)
