"""The two clocks. Both give a median in milliseconds."""

import statistics
import time
from collections.abc import Mapping

import torch

from bench.row import Run

KERNEL_WARMUP_MS = 5
KERNEL_REPEAT_MS = 25
CALL_ROUNDS = 30
CALL_MIN_ROUNDS = 3
CALL_BUDGET_S = 3.0


def kernel_ms(run: Run) -> float:
    """Time between CUDA events, with a cold L2."""
    from triton.testing import do_bench  # CPU builds of torch come without Triton.

    return float(do_bench(run, KERNEL_WARMUP_MS, KERNEL_REPEAT_MS, return_mode="median"))


def call_ms(runs: Mapping[str, Run], device: str) -> dict[str, float]:
    """Wall time from each call to its synchronised result.

    The contenders take turns, in an order that rotates, so that drifting clocks and other load
    fall on all alike.
    """
    synchronize = torch.get_device_module(device).synchronize
    samples: dict[str, list[float]] = {name: [] for name in runs}
    order = list(runs)
    deadline = time.perf_counter() + CALL_BUDGET_S
    for finished in range(CALL_ROUNDS):
        if finished >= CALL_MIN_ROUNDS and time.perf_counter() > deadline:
            break
        for name in order:
            synchronize()
            start = time.perf_counter()
            runs[name]()
            synchronize()
            samples[name].append(1000 * (time.perf_counter() - start))
        order = order[1:] + order[:1]
    return {name: statistics.median(times) for name, times in samples.items()}
