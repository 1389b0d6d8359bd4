"""The two clocks. Both give a median in milliseconds."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from bench.row import Run, WithSetUp

KERNEL_WARMUP_MS = 5
KERNEL_REPEAT_MS = 25
# A turn repeats its call until this time is spent, so that short calls give many samples.
TURN_MS = 4
MAX_TURNS = 30
# A contender stops once it has had this many turns and spent this time, or else at the limit.
MIN_TURNS = 3
BUDGET_MS = 600
LIMIT_MS = 3000


def kernel_ms(run: Run) -> float:
    """Time between CUDA events, with a cold L2."""
    from triton.testing import do_bench  # CPU builds of torch come without Triton.

    return float(do_bench(run, KERNEL_WARMUP_MS, KERNEL_REPEAT_MS, return_mode="median"))


def call_ms(runs: Mapping[str, Run], device: str) -> dict[str, float]:
    """Wall time from each call to its synchronised result.

    The contenders take turns, in an order that rotates, so that drifting clocks and other load
    fall on all alike. Each has a budget of its own, so a slow one costs the others no samples.
    """
    timers = {name: _CallTimer(run, device) for name, run in runs.items()}
    order = list(timers.values())
    while order:
        for timer in order:
            timer.take_turn()
        order = [timer for timer in order[1:] + order[:1] if not timer.is_done]
    return {name: statistics.median(timer.samples) for name, timer in timers.items()}


@dataclass
class _CallTimer:
    run: Run
    device: str
    samples: list[float] = field(default_factory=list)
    turns: int = 0
    spent_ms: float = 0

    @property
    def is_done(self) -> bool:
        allowed_ms = LIMIT_MS if self.turns < MIN_TURNS else BUDGET_MS
        return self.turns >= MAX_TURNS or self.spent_ms >= allowed_ms

    def take_turn(self) -> None:
        synchronize = torch.get_device_module(self.device).synchronize
        times: list[float] = []
        synchronize()
        work = self.run.work if isinstance(self.run, WithSetUp) else self.run
        while sum(times) < TURN_MS:
            if isinstance(self.run, WithSetUp):
                self.run.set_up()
                synchronize()
            start = time.perf_counter()
            work()
            synchronize()
            times.append(1000 * (time.perf_counter() - start))
        # The first call meets the caches and sleeping threads that another contender left behind.
        self.samples += times[1:] or times
        self.turns += 1
        self.spent_ms += sum(times)
