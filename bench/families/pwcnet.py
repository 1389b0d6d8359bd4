"""The full-width PWC-Net with each contender's cost volume and warp, and with neither."""

import copy
from collections.abc import Iterator
from functools import partial

import torch
from sceneops.models import PWCNet
from torch import Tensor, nn

from bench import plain
from bench.families import correlation
from bench.families.warp import on_mask_edge, plain_warp
from bench.result import LEFT_OUT
from bench.row import OURS, Contender, Contest, RatioTarget, Row, Run

CONTENDERS = (*correlation.CONTENDERS, LEFT_OUT)
# Twenty float16 roundings, since the peers round at every term.
LAYER_TOLERANCE = 0.02
# Rounding passes through five decoders.
FLOW_TOLERANCE = 0.05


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


def _check_cost_volume(_: nn.Module, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    expected = correlation.plain_cost_volume(inputs[0].float(), inputs[1].float())
    plain.assert_close(output, expected, LAYER_TOLERANCE)


def _check_warp(_: nn.Module, inputs: tuple[Tensor, Tensor, float], output: Tensor) -> None:
    features, flow, scale = inputs
    expected = plain_warp(features.float(), flow, scale)
    skip = on_mask_edge(flow, scale)
    plain.assert_close(output.masked_fill(skip, 0), expected.masked_fill(skip, 0), LAYER_TOLERANCE)


def checked_run(network: PWCNet, frames: tuple[Tensor, Tensor]) -> Run:
    """Compares each cost volume and warp of one pass with the plain version on the same inputs.

    The flow alone would not do: with random weights it hardly depends on either layer.
    """
    with (
        network.cost_volume.register_forward_hook(_check_cost_volume),
        network.warp.register_forward_hook(_check_warp),
    ):
        network(*frames)
    return partial(network, *frames)


def _contest(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> Contest:
    network = PWCNet().to(device, dtype).eval().requires_grad_(False)
    frame1 = torch.rand(shape, dtype=dtype, device=device)
    frames = frame1, frame1.roll((2, 5), (2, 3))

    def variant(cost_volume: plain.Layer, warp: plain.Layer) -> PWCNet:
        changed = copy.deepcopy(network)
        changed.set_submodule("cost_volume", _Module(cost_volume))
        changed.set_submodule("warp", _Module(warp))
        return changed

    def with_layers(cost_volume: plain.Layer, warp: plain.Layer = plain_warp) -> Run:
        return checked_run(variant(cost_volume, warp), frames)

    def with_neither() -> Run:
        return partial(variant(_remembered_cost_volume(), lambda features, *_: features), *frames)

    contenders: dict[str, Contender] = {
        OURS: lambda: checked_run(network, frames),
        LEFT_OUT: with_neither,
        "sampler": lambda: with_layers(_peer_cost_volume(correlation.sampler)),
        "mmcv": lambda: with_layers(_peer_cost_volume(correlation.mmcv)),
        "eager": lambda: with_layers(correlation.plain_cost_volume),
        "compiled": lambda: with_layers(
            plain.compiled(correlation.plain_cost_volume), plain.compiled(plain_warp)
        ),
    }
    expected = variant(correlation.plain_cost_volume, plain_warp)(*frames)
    check = partial(plain.assert_close, expected=expected, tolerance=FLOW_TOLERANCE)
    return Contest(contenders, check, unchecked=(LEFT_OUT,))


def rows(device: str) -> Iterator[Row]:
    if device == "cuda":
        contest = partial(_contest, (8, 3, 448, 1024), torch.float16, device)
        target = RatioTarget(1.04, LEFT_OUT)
        yield Row("PWC-Net 8x448x1024 float16", "targets", device, "call", contest, target)
