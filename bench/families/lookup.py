"""RAFT's pyramid and its lookups, beside torchvision's block."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import sceneops
from bench import plain, workloads
from bench.machine import H100_ALLOWANCE
from bench.row import OURS, Contender, Contest, RatioTarget, Row, Run, TimeTarget

CONTENDERS = (OURS, "torchvision", "compiled")
Size = tuple[int, int]

SINTEL, FULL_HD, ULTRA_HD = (440, 1024), (1080, 1920), (2160, 3840)
# On an H200.
LOOKUP_TARGETS = {SINTEL: 0.02, FULL_HD: 0.07}
PYRAMID_TARGETS = {
    (SINTEL, torch.float32): 0.65,
    (FULL_HD, torch.float32): 14,
    (SINTEL, torch.float16): 0.12,
    (FULL_HD, torch.float16): 1.6,
}
ON_DEMAND_TARGETS = {FULL_HD: 0.6, ULTRA_HD: 2.4}
CHECKED_ROWS = 3


def _block(first: Tensor, second: Tensor) -> Any:
    from torchvision.models.optical_flow.raft import CorrBlock

    block = CorrBlock()
    block.build_pyramid(first, second)
    return block


def _samples(first: Tensor, second: Tensor, coords: Tensor) -> Tensor:
    """torchvision's lookup in float32, for a `first` of any size."""
    from torchvision.models.optical_flow.raft import CorrBlock

    scores = first.float().flatten(2).mT @ second.float().flatten(2) / first.size(1) ** 0.5
    block = CorrBlock()
    block.corr_pyramid = [scores.view(-1, 1, *second.shape[2:])]
    for _ in range(block.num_levels - 1):
        block.corr_pyramid.append(torch.nn.functional.avg_pool2d(block.corr_pyramid[-1], 2))
    samples: Tensor = block.index_pyramid(coords)
    return samples


class Pair:
    """A workload. Results are checked at a few rows, since the 4K pyramid fits no GPU."""

    def __init__(self, size: Size, dtype: torch.dtype, device: str) -> None:
        first, second, coords = workloads.lookup_inputs(*size)
        self.first, self.second = first.to(device, dtype), second.to(device, dtype)
        self.coords, self.size = coords.to(device), list(second.shape[2:])
        self.rows = torch.linspace(0, self.size[0] - 1, CHECKED_ROWS).long().to(device)

    def check(self, samples: Tensor) -> None:
        expected = _samples(self.first[:, :, self.rows], self.second, self.coords[:, :, self.rows])
        tolerance = max(2e-4, 2 * torch.finfo(self.first.dtype).eps)
        plain.assert_close(samples[:, :, self.rows], expected, tolerance)


def stored(size: Size, device: str) -> Contest:
    pair = Pair(size, torch.float32, device)

    def ours() -> Run:
        pyramid = sceneops.correlation_pyramid(pair.first, pair.second)
        return partial(sceneops.pyramid_lookup, pyramid, pair.coords, pair.size)

    def theirs() -> Any:
        return _block(pair.first, pair.second).index_pyramid

    contenders: dict[str, Contender] = {
        OURS: ours,
        "torchvision": lambda: partial(theirs(), pair.coords),
        "compiled": lambda: partial(plain.compiled(theirs()), pair.coords),
    }
    return Contest(contenders, pair.check)


def pyramid(size: Size, dtype: torch.dtype, device: str) -> Contest:
    pair = Pair(size, dtype, device)

    def check_block(block: Any) -> None:
        block.corr_pyramid = [level.float() for level in block.corr_pyramid]
        pair.check(block.index_pyramid(pair.coords))

    contenders: dict[str, Contender] = {
        OURS: lambda: partial(sceneops.correlation_pyramid, pair.first, pair.second),
        "torchvision": lambda: partial(_block, pair.first, pair.second),
    }
    return Contest(
        contenders,
        lambda scores: pair.check(sceneops.pyramid_lookup(scores, pair.coords, pair.size)),
        check_peer=check_block,
    )


def on_demand(size: Size, dtype: torch.dtype, device: str) -> Contest:
    """As in a block, the features are pooled and made channels-last once for all lookups."""
    pair = Pair(size, dtype, device)
    first = pair.first.contiguous(memory_format=torch.channels_last)
    features = sceneops.feature_pyramid(pair.second)
    run = partial(sceneops.feature_lookup, first, features, pair.coords, pair.size)
    return Contest({OURS: lambda: run}, pair.check)


def rows(device: str) -> Iterator[Row]:
    """The CPU has only the smallest size, in float32."""
    is_gpu = device == "cuda"

    def row(work: str, size: Size, dtype: torch.dtype, contest: Any, **others: Any) -> Row:
        name = f"{work} {size[0]}x{size[1]}{' float16' * (dtype == torch.float16)}"
        return Row(name, "targets", device, "kernel" if is_gpu else "call", contest, **others)

    def within(ms: float) -> TimeTarget | None:
        return TimeTarget(H100_ALLOWANCE * ms, ms) if is_gpu else None

    for size, ms in LOOKUP_TARGETS.items():
        if is_gpu or size == SINTEL:
            target = within(ms) or RatioTarget(1 / 3, "torchvision")
            contest = partial(stored, size, device)
            yield row("pyramid_lookup", size, torch.float32, contest, target=target)
    for (size, dtype), ms in PYRAMID_TARGETS.items():
        if is_gpu or (size, dtype) == (SINTEL, torch.float32):
            contest = partial(pyramid, size, dtype, device)
            yield row("correlation_pyramid", size, dtype, contest, target=within(ms))
    contest = partial(on_demand, SINTEL, torch.float32, device)
    yield row("feature_lookup", SINTEL, torch.float32, contest)
    for size, ms in ON_DEMAND_TARGETS.items() if is_gpu else ():
        contest = partial(on_demand, size, torch.float16, device)
        yield row(
            "feature_lookup", size, torch.float16, contest, target=within(ms), target_mib=1024
        )
