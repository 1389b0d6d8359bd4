"""The most memory that a call takes beyond its inputs, its result included."""

import gc
import re
from pathlib import Path

import torch

from bench import allocator
from bench.row import Run

PROCESS = Path("/proc/self")
RESET_PEAK = "5"  # From proc(5).


def peak_mib(run: Run, device: str) -> float | None:
    """None where the system cannot tell."""
    return _peak_on_gpu(run) if device == "cuda" else _peak_resident(run)


def _peak_on_gpu(run: Run) -> float:
    gc.collect()  # An earlier row's tensors, if freed during the call, would hide its own.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def _peak_resident(run: Run) -> float | None:
    # A call that reuses freed but resident memory does not raise RSS. That can still happen in a
    # worker thread's arena. A single arena would prevent it, but slows scipy's threads.
    if not allocator.release_freed_memory():
        return None
    try:
        (PROCESS / "clear_refs").write_text(RESET_PEAK)
    except OSError:
        return None
    before = _status_kib("VmRSS")
    run()
    return max(_status_kib("VmHWM") - before, 0) / 2**10


def _status_kib(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", (PROCESS / "status").read_text())[0])
