"""Runs one row: checks each contender, times those that pass, and judges ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from bench import memory, timing
from bench.machine import Machine
from bench.result import Result
from bench.row import OURS, RatioTarget, Row, Run, TimeTarget, Unsupported


def measure(row: Row, machine: Machine, is_chosen: Callable[[str], bool]) -> Result:
    result = Result(
        row.name, row.group, row.device, row.timing, target_mib=row.target_mib, step=row.step
    )
    budget = timing.SHORT if row.group == "sweep" else timing.FULL
    tests_scale = row.group == "scale"
    # A row that breaks as a whole leaves ours unmeasured, which counts as our failure.
    with _recording_failure(result, OURS):
        if tests_scale and row.device == "cuda":
            # Blocks cached for other sizes would crowd out the largest rows.
            torch.cuda.empty_cache()
        runs = _checked_runs(row, machine, is_chosen, result)
        if (row.target_mib or tests_scale) and OURS in runs:
            result.peak_mib = memory.peak_mib(runs[OURS], row.device)
        if row.timing == "call":
            result.times = timing.call_ms(runs, row.device, budget)
        else:
            for name, run in runs.items():
                with _recording_failure(result, name):
                    result.times[name] = timing.kernel_ms(run, budget)

    if row.cost and row.device == "cuda":
        result.floor = machine.floor_ms(row.cost)
    match row.target:
        case TimeTarget(h100, h200):
            result.target = h200 if h200 and machine.is_h200 else h100
        case RatioTarget(factor, contender) if contender in result.times:
            result.target = factor * result.times[contender]
    return result


def _checked_runs(
    row: Row, machine: Machine, is_chosen: Callable[[str], bool], result: Result
) -> dict[str, Run]:
    torch.manual_seed(0)
    contest = row.contest()
    check_peer = contest.check_peer or contest.check
    runs = {}
    for name in filter(row.admits, filter(is_chosen, contest.contenders)):
        with _recording_failure(result, name):
            run = contest.contenders[name]()
            output = run()
            if name not in contest.unchecked:
                (contest.check if name == OURS else check_peer)(output)
            if name == OURS and contest.cost and row.device == "cuda":
                result.floor = machine.floor_ms(contest.cost(output))
            runs[name] = run
    return runs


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
