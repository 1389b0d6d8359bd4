"""`deformable_attention`, beside `grid_sample` and deformops."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import sceneops
from bench import plain, workloads
from bench.machine import H100_ALLOWANCE
from bench.row import OURS, Contender, Contest, RatioTarget, Row, Run, TimeTarget

CONTENDERS = (OURS, "deformops", "eager")
Levels = list[tuple[int, int]]
Case = tuple[int, Levels, int | None]

CASES: dict[str, Case] = {
    "DETR encoder": workloads.DETR_ENCODER,
    "RT-DETR decoder": workloads.RTDETR_DECODER,
}
# On an H200: forward, and with backward.
TARGETS = {
    ("DETR encoder", torch.float32): (0.16, 0.9),
    ("DETR encoder", torch.float16): (0.10, 0.7),
    ("RT-DETR decoder", torch.float32): (0.035, 0.11),
    ("RT-DETR decoder", torch.float16): (0.022, 0.08),
}


def plain_attention(levels: Levels, value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """Samples in the locations' type, as autocast does."""
    batch, _, heads, channels = value.shape
    maps = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in levels], dim=2)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    samples = [
        F.grid_sample(x.unflatten(2, level).to(grid.dtype), grid, align_corners=False)
        for x, level, grid in zip(maps, levels, grids, strict=True)
    ]
    sums = (torch.stack(samples, dim=3) * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(
        (3, 4)
    )
    return sums.view(batch, heads * channels, -1).transpose(1, 2).to(value.dtype)


def _run(layer: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor | None) -> Run:
    if grad is None:
        return partial(layer, *inputs)
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]

    def step() -> tuple[Tensor, ...]:
        # Waking autograd's thread can take longer than the decoder's kernels.
        with torch.autograd.set_multithreading_enabled(False):
            return torch.autograd.grad(layer(*leaves), leaves, grad)

    return step


def contest(case: Case, dtype: torch.dtype, with_backward: bool, device: str) -> Contest:
    """Results are compared with plain PyTorch's in float32."""
    levels = case[1]
    value, locations, weights = (x.to(device) for x in workloads.attention_inputs(*case))
    shapes = torch.tensor(levels, device=device)
    starts = shapes.prod(dim=1).cumsum(dim=0) - shapes.prod(dim=1)
    # On a pixel's centre, rounding would decide the location's gradient.
    sizes = shapes.flip(1)[:, None]
    is_on_centre = ((locations * sizes).remainder(1) - 0.5).abs() < 1e-3
    inputs = value.to(dtype), locations + is_on_centre * 3e-3 / sizes, weights.to(dtype)
    grad = torch.randn(*weights.shape[:2], value[0, 0].numel()).to(device, dtype)
    run = partial(_run, inputs=inputs, grad=grad if with_backward else None)

    def deformops() -> Run:
        attend = importlib.import_module("deformops.registry").msda
        return run(lambda v, x, w: attend(v, shapes, starts, x, w))

    contenders: dict[str, Contender] = {
        OURS: lambda: run(lambda v, x, w: sceneops.deformable_attention(v, shapes, x, w)),
        "eager": lambda: run(partial(plain_attention, levels)),
    }
    if device == "cuda":
        contenders["deformops"] = deformops
    layer = partial(plain_attention, levels)
    return Contest(contenders, plain.check_against(layer, inputs, grad if with_backward else None))


def rows(device: str) -> Iterator[Row]:
    """float16 is timed only on the GPU."""
    for (name, dtype), times in TARGETS.items():
        if dtype == torch.float16 and device == "cpu":
            continue
        for work, ms in zip(("forward", "with backward"), times, strict=True):
            is_gpu = device == "cuda"
            yield Row(
                f"deformable_attention {name}{' float16' * (dtype == torch.float16)} {work}",
                "targets",
                device,
                "kernel" if is_gpu else "call",
                partial(contest, CASES[name], dtype, work != "forward", device),
                TimeTarget(H100_ALLOWANCE * ms, ms) if is_gpu else RatioTarget(1 / 3, "eager"),
            )
