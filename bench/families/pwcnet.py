"""The full-width PWC-Net with each contender's cost volume and warp, and with neither."""

import copy
from collections.abc import Iterator
from functools import partial

import torch
from sceneops.models import PWCNet
from torch import Tensor, nn

from bench import plain
from bench.families import correlation
from bench.families.warp import plain_warp
from bench.row import OURS, Contender, Contest, RatioTarget, Row, Run

LEFT_OUT = "neither"
# Float16 rounding passes through five decoders, so this catches only gross faults. The layers'
# own rows check them closely.
TOLERANCE = 0.05


class _Module(nn.Module):
    def __init__(self, layer: plain.Layer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, *arguments: Tensor | float) -> Tensor:
        return self.layer(*arguments)


def _remembered_cost_volume() -> plain.Layer:
    """Costs nothing after its first call at each level, yet gives the decoder real values."""
    volumes: dict[torch.Size, Tensor] = {}

    def layer(input1: Tensor, input2: Tensor) -> Tensor:
        if input1.shape not in volumes:
            volumes[input1.shape] = correlation.plain_cost_volume(input1, input2)
        return volumes[input1.shape]

    return layer


def _peer_cost_volume(kernel: correlation.Kernel) -> plain.Layer:
    def layer(input1: Tensor, input2: Tensor) -> Tensor:
        sums = kernel((input1, input2), None, correlation.Options())()
        return correlation.as_cost_volume(sums, input1.size(1))

    return layer


def _contest(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> Contest:
    network = PWCNet().to(device, dtype).eval().requires_grad_(False)
    frame1 = torch.rand(shape, dtype=dtype, device=device)
    frames = frame1, frame1.roll((2, 5), (2, 3))

    def with_layers(cost_volume: plain.Layer, warp: plain.Layer = plain_warp) -> Run:
        variant = copy.deepcopy(network)
        variant.set_submodule("cost_volume", _Module(cost_volume))
        variant.set_submodule("warp", _Module(warp))
        return partial(variant, *frames)

    contenders: dict[str, Contender] = {
        OURS: lambda: partial(network, *frames),
        LEFT_OUT: lambda: with_layers(_remembered_cost_volume(), lambda features, *_: features),
        "sampler": lambda: with_layers(_peer_cost_volume(correlation.sampler)),
        "mmcv": lambda: with_layers(_peer_cost_volume(correlation.mmcv)),
        "eager": lambda: with_layers(correlation.plain_cost_volume),
        "compiled": lambda: with_layers(
            plain.compiled(correlation.plain_cost_volume), plain.compiled(plain_warp)
        ),
    }
    check = partial(plain.assert_close, expected=contenders["eager"]()(), tolerance=TOLERANCE)
    return Contest(contenders, check, unchecked=(LEFT_OUT,))


def rows(device: str) -> Iterator[Row]:
    if device == "cuda":
        contest = partial(_contest, (8, 3, 448, 1024), torch.float16, device)
        target = RatioTarget(1.04, LEFT_OUT)
        yield Row("PWC-Net 8x448x1024 float16", "targets", device, "call", contest, target)
