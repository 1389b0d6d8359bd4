"""`correlation` and `cost_volume`, beside spatial-correlation-sampler and mmcv.

The extensions' kernels and our backward operators are called directly: the host time of a Python
autograd function, or of the autograd engine, would hide a kernel of a few microseconds.
"""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from bench import plain
from bench.features import Features
from bench.row import OURS, Contender, Contest, Cost, RatioTarget, Row, Run, TimeTarget, Unsupported
from bench.workloads import PWC_LEVELS

Pair = tuple[int, int]
Inputs = tuple[Tensor, Tensor]

CONTENDERS = (OURS, "sampler", "mmcv", *plain.CONTENDERS)
DIRECTIONS = ("forward", "backward")
NEGATIVE_SLOPE = 0.1
SAMPLER_BACKEND = "spatial_correlation_sampler_backend"


def _pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else value


@dataclass(frozen=True)
class Options:
    patch: Pair = (9, 9)
    patch_dilation: int = 1
    kernel: int | Pair = 1
    stride: int = 1
    padding: int | Pair = 0
    dilation: int | Pair = 1

    def __str__(self) -> str:
        words = ["patch {}x{}".format(*self.patch)]
        for name in ("patch_dilation", "kernel", "stride", "padding", "dilation"):
            if (value := getattr(self, name)) != getattr(Options, name):
                text = value if isinstance(value, int) else "{}x{}".format(*value)
                words.append(f"{name.replace('_', ' ')} {text}")
        return " ".join(words)

    def span(self, axis: int) -> int:
        return _pair(self.dilation)[axis] * (_pair(self.kernel)[axis] - 1) + 1

    def output_side(self, axis: int, side: int) -> int:
        return (side + 2 * _pair(self.padding)[axis] - self.span(axis)) // self.stride + 1

    def for_sceneops(self) -> list[Pair]:
        others = self.stride, self.padding, self.dilation, self.patch_dilation
        return [_pair(self.kernel), self.patch, *map(_pair, others)]

    def for_extensions(self) -> list[int]:
        kernel, patch, stride, padding, dilation, patch_dilation = self.for_sceneops()
        return [*kernel, *patch, *padding, *dilation, *patch_dilation, *stride]


# Binds an implementation to its inputs: forward, or backward where there is a gradient.
Kernel = Callable[[Inputs, Tensor | None, Options], Run]


def plain_correlation(input1: Tensor, input2: Tensor, options: Options) -> Tensor:
    """Shift and multiply, then sum over the window."""
    height, width = input1.shape[2:]
    step = options.patch_dilation
    rows, columns = options.patch
    margins = [(columns - 1) // 2, columns // 2, (rows - 1) // 2, rows // 2]
    padded = F.pad(input2, [margin * step for margin in margins])
    products = [
        (input1 * padded[..., u * step : u * step + height, v * step : v * step + width]).sum(1)
        for u in range(rows)
        for v in range(columns)
    ]
    sums = torch.stack(products, 1)
    if options.padding:
        above, beside = _pair(options.padding)
        sums = F.pad(sums, [beside, beside, above, above])
    if options.kernel != 1 or options.stride > 1:
        stride, (down, across) = options.stride, _pair(options.dilation)
        windows = sums.unfold(2, options.span(0), stride).unfold(3, options.span(1), stride)
        sums = windows[..., ::down, ::across].sum((-2, -1))
    return sums.unflatten(1, options.patch)


def as_cost_volume(sums: Tensor, channels: int) -> Tensor:
    return F.leaky_relu(sums.flatten(1, 2) / channels, NEGATIVE_SLOPE)


def plain_cost_volume(input1: Tensor, input2: Tensor) -> Tensor:
    return as_cost_volume(plain_correlation(input1, input2, Options()), input1.size(1))


def _ours(inputs: Inputs, grad: Tensor | None, options: Options) -> Run:
    ops, arguments = torch.ops.sceneops, (*inputs, *options.for_sceneops())
    if grad is None:
        return partial(ops.correlation.default, *arguments)
    return partial(ops._correlation_backward.default, grad, *arguments, [True, True])


def _our_cost_volume(inputs: Inputs, grad: Tensor | None) -> Run:
    ops, options = torch.ops.sceneops, (4, 1, True, NEGATIVE_SLOPE)
    forward = partial(ops.cost_volume.default, *inputs, *options)
    if grad is None:
        return forward
    backward = ops._cost_volume_backward.default
    return partial(backward, grad, *inputs, forward(), *options, [True, True])


@cache
def _sampler_has_cuda() -> bool:
    # Only a CUDA build rejects mixed devices. The empty batch keeps a CPU build from reading them.
    empty = torch.empty(0, 1, 1, 1)
    backend = importlib.import_module(SAMPLER_BACKEND)
    try:
        backend.forward(empty.cuda(), empty, *Options().for_extensions())
    except RuntimeError:
        return True
    return False


def sampler(inputs: Inputs, grad: Tensor | None, options: Options) -> Run:
    backend = importlib.import_module(SAMPLER_BACKEND)
    input1, input2 = inputs
    arguments = options.for_extensions()
    # Either would crash the process rather than raise.
    if input1.is_cpu and input1.element_size() == 2:
        raise Unsupported("no half types on the CPU")
    if input1.is_cuda and not _sampler_has_cuda():
        raise Unsupported("built without CUDA")
    # It refuses other layouts, so converting them is part of its time.
    if grad is None:
        return lambda: backend.forward(input1.contiguous(), input2.contiguous(), *arguments)
    return lambda: backend.backward(input1.contiguous(), input2.contiguous(), grad, *arguments)


def mmcv(inputs: Inputs, grad: Tensor | None, options: Options) -> Run:
    extension = importlib.import_module("mmcv._ext")
    input1, input2 = inputs
    arguments = options.for_extensions()
    if input1.is_cpu or input1.dtype == torch.bfloat16:
        raise Unsupported("no CPU kernel and no bfloat16")
    output_shape = _output_shape(input1, options)

    def forward() -> Tensor:
        output = input1.new_empty(output_shape)
        extension.correlation_forward(input1, input2, output, *arguments)
        return output

    def backward() -> Inputs:
        grads = torch.empty_like(input1), torch.empty_like(input2)
        extension.correlation_backward(grad, input1, input2, *grads, *arguments)
        return grads

    return forward if grad is None else backward


def _output_shape(input1: Tensor, options: Options) -> tuple[int, ...]:
    return len(input1), *options.patch, *map(options.output_side, (0, 1), input1.shape[2:])


def _tensors(
    features: Features, options: Options, direction: str, device: str
) -> tuple[Inputs, Tensor | None]:
    inputs = features.random(device), features.random(device)
    if direction == "forward":
        return inputs, None
    return inputs, inputs[0].new_empty(_output_shape(inputs[0], options)).normal_()


def _cost(features: Features, options: Options, direction: str) -> Cost | None:
    if (options.kernel, options.stride, options.padding) != (1, 1, 0):
        return None
    passes = 1 if direction == "forward" else 2
    outputs = features.pixels * options.patch[0] * options.patch[1]
    traffic = 2 * passes * features.size_bytes + outputs * features.dtype.itemsize
    return Cost(traffic, flops=2 * passes * features.shape[1] * outputs)


def correlation_contest(
    features: Features, options: Options, direction: str, device: str
) -> Contest:
    inputs, grad = _tensors(features, options, direction, device)
    layer = partial(plain_correlation, options=options)
    kernels = {OURS: _ours, "sampler": sampler, "mmcv": mmcv}
    contenders: dict[str, Contender] = {
        **{name: partial(kernel, inputs, grad, options) for name, kernel in kernels.items()},
        **plain.contenders(layer, inputs, grad),
    }
    return Contest(contenders, plain.check_against(layer, inputs, grad))


def _correlation_row(
    features: Features,
    options: Options,
    direction: str,
    device: str,
    target: TimeTarget | RatioTarget | None = None,
) -> Row:
    return Row(
        f"correlation {features} {options} {direction}",
        "targets" if target else "extra",
        device,
        "kernel" if device == "cuda" else "call",
        partial(correlation_contest, features, options, direction, device),
        # No setting may be slower than the package that this one replaces.
        target or RatioTarget(1, "sampler"),
        _cost(features, options, direction),
        # Compiling takes up to minutes a row, which only the rows with targets are worth.
        admits=lambda name: name != "compiled" or target is not None,
    )


def _cost_volume_row(features: Features, direction: str, device: str) -> Row:
    def contest() -> Contest:
        inputs, grad = _tensors(features, Options(), direction, device)
        grad = None if grad is None else grad.flatten(1, 2)
        contenders: dict[str, Contender] = {
            OURS: partial(_our_cost_volume, inputs, grad),
            **plain.contenders(plain_cost_volume, inputs, grad, with_compiled=False),
        }
        return Contest(contenders, plain.check_against(plain_cost_volume, inputs, grad))

    has_target = (device, direction, features.dtype) == ("cuda", "backward", torch.float32)
    return Row(
        f"cost_volume {features} leaky ReLU {direction}",
        "targets" if has_target else "extra",
        device,
        "kernel" if device == "cuda" else "call",
        contest,
        TimeTarget(0.16) if has_target else None,
        cost=_cost(features, Options(), direction),
    )


def _bandwidth_bound(h100: float) -> TimeTarget:
    return TimeTarget(h100, h200=0.75 * h100)


FINEST = Features((8, *PWC_LEVELS[0]))
FINEST_HALF = replace(FINEST, dtype=torch.float16)
ONE_IMAGE = Features((1, *PWC_LEVELS[0]))
FLOWNET_C = Options(patch=(21, 21), patch_dilation=2)

# Forward and backward.
TARGETS: dict[str, list[tuple[Features, Options, list[TimeTarget | RatioTarget]]]] = {
    "cuda": [
        (FINEST, Options(), [_bandwidth_bound(0.075), _bandwidth_bound(0.20)]),
        (FINEST_HALF, Options(), [_bandwidth_bound(0.06), _bandwidth_bound(0.14)]),
        (Features((8, *PWC_LEVELS[1])), Options(), [_bandwidth_bound(0.04), _bandwidth_bound(0.1)]),
        (Features((8, *PWC_LEVELS[2])), Options(), [TimeTarget(0.02), TimeTarget(0.045)]),
        (Features((8, *PWC_LEVELS[4])), Options(), [TimeTarget(0.015), TimeTarget(0.025)]),
        (ONE_IMAGE, Options(), [_bandwidth_bound(0.016), _bandwidth_bound(0.04)]),
        (Features((4, 256, 48, 64)), FLOWNET_C, [TimeTarget(0.18), TimeTarget(0.40)]),
    ],
    "cpu": [(ONE_IMAGE, Options(), [RatioTarget(1 / 6, "eager")] * 2)],
}

OTHER_OPTIONS = [
    *(Options(patch) for patch in [(3, 3), (5, 5), (7, 7), (13, 13), (1, 49)]),
    *(Options(patch_dilation=step) for step in (2, 3, 4, 40)),
    Options(kernel=3, padding=1),
    Options(kernel=3, stride=2, padding=2, dilation=2),
    Options((3, 3), kernel=7, padding=3),
    Options((1, 1), kernel=8, stride=8),
    Options(stride=2),
    Options(stride=8),
    Options(padding=4),
    Options(padding=-4),
]


def _other_settings(base: Features) -> Iterator[tuple[Features, Options]]:
    batch, channels, height, width = base.shape
    for dtype in (torch.float32, torch.float16):
        yield replace(base, dtype=dtype, channels_last=True), Options()
        yield Features((batch, channels, height - 1, width - 1), dtype), Options()
    for dtype in (torch.bfloat16, torch.float64):
        yield replace(base, dtype=dtype), Options()
    for options in OTHER_OPTIONS:
        yield base, options
    # So little work for the size of the maps that any fixed cost shows.
    yield base, Options((1, 1), stride=2)
    yield base, Options((1, 3), stride=4)
    yield base, Options(padding=((8 - height) // 2, (8 - width) // 2))
    yield Features((batch, 1, height, width)), Options(stride=2)
    yield base, Options(kernel=(2, 1), dilation=(height // 2, 1))
    yield Features((batch, channels, height * width, 1)), Options((9, 1))


def rows(device: str) -> Iterator[Row]:
    for features, options, targets in TARGETS[device]:
        for direction, target in zip(DIRECTIONS, targets, strict=True):
            yield _correlation_row(features, options, direction, device, target)

    on_gpu = device == "cuda"
    base = Features((8, *PWC_LEVELS[1]) if on_gpu else (2, 32, 28, 64))
    for (features, options), direction in product(_other_settings(base), DIRECTIONS):
        yield _correlation_row(features, options, direction, device)
    for features, direction in product([FINEST, FINEST_HALF] if on_gpu else [base], DIRECTIONS):
        yield _cost_volume_row(features, direction, device)
