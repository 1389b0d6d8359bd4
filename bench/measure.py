"""Runs one row: checks each contender, times those that pass, and judges ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from bench import timing
from bench.machine import Machine
from bench.row import OURS, RatioTarget, Row, Run, TimeTarget, Unsupported


@dataclass
class Result:
    """Times are in milliseconds."""

    name: str
    group: str
    device: str
    timing: str
    times: dict[str, float] = field(default_factory=dict)
    # Why a contender has no time.
    absent: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    floor: float | None = None
    target: float | None = None
    # Our GPU memory, in the rows that set a target for it.
    peak_mib: float | None = None
    target_mib: float | None = None

    @property
    def verdict(self) -> str:
        if OURS in self.errors:
            return "FAILED"
        if self.target is None or OURS not in self.times:
            return ""
        if self.peak_mib and self.target_mib and self.peak_mib > self.target_mib:
            return "MISSED"
        return "met" if self.times[OURS] <= self.target else "MISSED"


def measure(row: Row, machine: Machine, is_chosen: Callable[[str], bool]) -> Result:
    result = Result(row.name, row.group, row.device, row.timing, target_mib=row.target_mib)
    # A row that breaks as a whole leaves ours unmeasured, which counts as our failure.
    with _recording_failure(result, OURS):
        runs = _checked_runs(row, is_chosen, result)
        if row.target_mib and OURS in runs:
            result.peak_mib = _peak_gpu_mib(runs[OURS])
        if row.timing == "call":
            result.times = timing.call_ms(runs, row.device)
        else:
            for name, run in runs.items():
                with _recording_failure(result, name):
                    result.times[name] = timing.kernel_ms(run)

    if row.cost and row.device == "cuda":
        result.floor = machine.floor_ms(row.cost)
    match row.target:
        case TimeTarget(h100, h200):
            result.target = h200 if h200 and machine.is_h200 else h100
        case RatioTarget(factor, contender) if contender in result.times:
            result.target = factor * result.times[contender]
    return result


def _checked_runs(row: Row, is_chosen: Callable[[str], bool], result: Result) -> dict[str, Run]:
    torch.manual_seed(0)
    contest = row.contest()
    check_peer = contest.check_peer or contest.check
    runs = {}
    for name in filter(is_chosen, contest.contenders):
        with _recording_failure(result, name):
            run = contest.contenders[name]()
            output = run()
            if name not in contest.unchecked:
                (contest.check if name == OURS else check_peer)(output)
            runs[name] = run
    return runs


def _peak_gpu_mib(run: Run) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


@contextmanager
def _recording_failure(result: Result, contender: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        if contender != OURS and isinstance(error, ModuleNotFoundError | Unsupported):
            result.absent[contender] = reason
        else:
            result.errors[contender] = f"{type(error).__name__}: {reason}"
