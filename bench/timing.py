"""Kernel time and wall time of a call. Both are medians, in milliseconds."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from bench.row import Run, WithSetUp

MIN_TURNS = 3


@dataclass(frozen=True)
class Budget:
    """What one contender may spend in one row."""

    kernel_warmup_ms: int
    kernel_repeat_ms: int
    # A turn repeats its call until this time is spent, so that short calls give many samples.
    turn_ms: float
    max_turns: int
    # A contender stops once it has had MIN_TURNS and spent enough, or else at the limit.
    enough_ms: float
    limit_ms: float
    # One stall of the host can spoil a whole short round of kernel timing.
    kernel_rounds: int = 1


FULL = Budget(5, 25, turn_ms=4, max_turns=30, enough_ms=600, limit_ms=3000)
SHORT = Budget(1, 6, turn_ms=2, max_turns=8, enough_ms=25, limit_ms=200, kernel_rounds=3)


def kernel_ms(run: Run, budget: Budget) -> float:
    """Time between CUDA events, with a cold L2."""
    from triton.testing import do_bench  # CPU builds of torch come without Triton.

    warmup, repeat = budget.kernel_warmup_ms, budget.kernel_repeat_ms
    return statistics.median(
        float(do_bench(run, warmup, repeat, return_mode="median"))
        for _ in range(budget.kernel_rounds)
    )


def call_ms(runs: Mapping[str, Run], device: str, budget: Budget) -> dict[str, float]:
    """Wall time from each call to its synchronised result.

    The contenders take turns, in an order that rotates, so that drifting clocks and other load
    fall on all alike. Each has a budget of its own, so a slow one costs the others no samples.
    """
    timers = {name: _CallTimer(run, device, budget) for name, run in runs.items()}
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
    budget: Budget
    samples: list[float] = field(default_factory=list)
    turns: int = 0
    spent_ms: float = 0

    @property
    def is_done(self) -> bool:
        allowed_ms = self.budget.limit_ms if self.turns < MIN_TURNS else self.budget.enough_ms
        return self.turns >= self.budget.max_turns or self.spent_ms >= allowed_ms

    def take_turn(self) -> None:
        synchronize = torch.get_device_module(self.device).synchronize
        times: list[float] = []
        synchronize()
        work = self.run.work if isinstance(self.run, WithSetUp) else self.run
        while sum(times) < self.budget.turn_ms:
            if isinstance(self.run, WithSetUp):
                self.run.set_up()
                synchronize()
            start = time.perf_counter()
            work()
            synchronize()
            times.append(1000 * (time.perf_counter() - start))
        # Drop the first call, which finds cold caches and sleeping threads after another contender.
        self.samples += times[1:] or times
        self.turns += 1
        self.spent_ms += sum(times)
