"""`warp`, beside the two `grid_sample` calls that PWC-Net builds it from."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from bench import plain
from bench.features import Features, widened
from bench.row import OURS, Contender, Contest, Cost, Row, Run, TimeTarget
from bench.workloads import PWC_LEVELS

CONTENDERS = (OURS, *plain.CONTENDERS)
MASK_THRESHOLD = 0.9999


def plain_warp(features: Tensor, flow: Tensor, scale: float = 1.0) -> Tensor:
    """Widens half types, as autocast does: a half grid would be a tenth of a pixel off."""
    height, width = features.shape[2:]
    x, y = _positions(flow, scale)
    grid = torch.stack([2 * x / (width - 1) - 1, 2 * y / (height - 1) - 1], -1)
    sampled = F.grid_sample(widened(features), grid, align_corners=True)
    coverage = F.grid_sample(torch.ones_like(x[:, None]), grid.detach(), align_corners=True)
    return (sampled * (coverage >= MASK_THRESHOLD)).to(features.dtype)


def on_mask_edge(flow: Tensor, scale: float) -> Tensor:
    """The (N,1,H,W) samples so close to the map's edge that rounding may decide their mask."""
    height, width = flow.shape[2:]
    x, y = _positions(flow, scale)
    outside = torch.stack([-x, x - (width - 1), -y, y - (height - 1)], 1).amax(1, keepdim=True)
    return outside.abs() < 1e-3


def _positions(flow: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    height, width = flow.shape[2:]
    flow = widened(flow) * scale
    x = torch.arange(width, device=flow.device) + flow[:, 0]
    y = torch.arange(height, device=flow.device)[:, None] + flow[:, 1]
    return x, y


def _smooth_flow(features: Tensor) -> Tensor:
    coarse = 4 * torch.randn(len(features), 2, 7, 16, device=features.device)
    flow = F.interpolate(coarse, features.shape[2:], mode="bilinear")
    # Away from whole pixels, where rounding would decide the mask and the flow's gradient.
    return ((4 * flow).floor() / 4 + 0.125).to(features.dtype)


def _ours(features: Tensor, flow: Tensor, grad: Tensor | None) -> Run:
    ops, arguments = torch.ops.sceneops, (features, flow, 1.0, MASK_THRESHOLD)
    if grad is None:
        return partial(ops.warp.default, *arguments)
    return partial(ops._warp_backward.default, grad, *arguments, [True, True])


def warp_contest(features: Features, direction: str, device: str) -> Contest:
    values = features.random(device)
    inputs = values, _smooth_flow(values)
    grad = features.random(device) if direction == "backward" else None
    contenders: dict[str, Contender] = {
        OURS: partial(_ours, *inputs, grad),
        **plain.contenders(plain_warp, inputs, grad),
    }
    return Contest(contenders, plain.check_against(plain_warp, inputs, grad))


def _cost(features: Features, direction: str) -> Cost:
    flow_bytes = 2 * features.pixels * features.dtype.itemsize
    maps, flows = (2, 1) if direction == "forward" else (3, 2)
    return Cost(maps * features.size_bytes + flows * flow_bytes)


SETTINGS = {
    "cuda": [
        Features((8, *PWC_LEVELS[0])),
        Features((8, *PWC_LEVELS[0]), torch.float16),
        Features((8, *PWC_LEVELS[0]), torch.float16, channels_last=True),
        Features((8, *PWC_LEVELS[3])),
    ],
    "cpu": [Features((1, *PWC_LEVELS[0])), Features((1, *PWC_LEVELS[0]), channels_last=True)],
}
BACKWARD_MS = {SETTINGS["cuda"][0]: 0.09, SETTINGS["cuda"][1]: 0.07}


def rows(device: str) -> Iterator[Row]:
    for features, direction in product(SETTINGS[device], ("forward", "backward")):
        ms = BACKWARD_MS.get(features) if direction == "backward" else None
        yield Row(
            f"warp {features} {direction}",
            "targets" if ms else "extra",
            device,
            "kernel" if device == "cuda" else "call",
            partial(warp_contest, features, direction, device),
            TimeTarget(ms) if ms else None,
            cost=_cost(features, direction),
        )
