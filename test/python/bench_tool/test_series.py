"""The rows of the size series, and what the benchmark concludes from one."""

from dataclasses import replace

import pytest
import torch

from bench import families, findings, report, scale, series, sized, timing
from bench.machine import Machine
from bench.measure import measure
from bench.result import Result
from bench.row import OURS, Step


def result(work, ms, name="job", peak_mib=None, **peers):
    step = Step(name, str(work), work)
    times = {OURS: ms, **peers}
    return Result(f"{name}: {work}", "sweep", "cuda", "call", times, peak_mib=peak_mib, step=step)


@pytest.mark.parametrize(
    ("small", "large", "units"),
    [
        pytest.param(result(100, 1), result(1000, 12), [], id="linear"),
        pytest.param(result(100, 1), result(1000, 1), [], id="flat"),
        pytest.param(result(100, 1), result(101, 2), ["ms"], id="jump"),
        pytest.param(result(100, 2), result(1000, 1), ["ms"], id="smaller is slower"),
        pytest.param(result(100, 0.002), result(101, 0.004), [], id="noise"),
        pytest.param(result(100, 1), result(101, 2, "other"), [], id="two series"),
        pytest.param(result(1, 1, peak_mib=9), result(2, 2, peak_mib=36), ["MiB"], id="memory"),
    ],
)
def test_cliffs(small, large, units):
    assert [cliff.unit for cliff in findings.cliffs([large, small])] == units


def test_only_clear_losses_to_real_peers_are_reported():
    results = [result(1, 2, eager=1.9), result(2, 2, neither=1), result(3, 2, eager=3, mmcv=1)]
    lines = [line for line in report.summary(results).splitlines() if line.startswith("loss")]
    assert lines == ["loss on cuda: job: 3: 2.00 ms, 2.00 times mmcv's 1.00"]


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_rows_have_names_of_their_own_and_series_never_compile(kind):
    rows = [*series.rows(kind), *scale.rows(kind)]
    names = [(row.group, row.name) for row in (*families.rows(kind), *rows)]
    assert len(set(names)) == len(names)
    assert all(row.admits(OURS) and not row.admits("compiled") for row in rows)


@pytest.fixture
def measured(monkeypatch):
    monkeypatch.setattr(timing, "call_ms", lambda runs, *_: dict.fromkeys(runs, 1.0))
    return lambda row: measure(row, Machine(None, "", {}), lambda name: name == OURS)


def test_the_smallest_row_of_each_operators_series_passes_its_check(measured):
    smallest = {}
    for row in series.rows("cpu"):
        smallest.setdefault(row.name.split()[0], row)
    for row in smallest.values():
        found = measured(row)
        assert (found.errors, list(found.times)) == ({}, [OURS]), row.name


def test_a_row_that_breaks_is_recorded_as_failed(measured):
    row = replace(next(series.rows("cpu")), contest=lambda: torch.empty(-1))
    assert measured(row).verdict == "FAILED"


def test_a_floor_counts_the_inputs_and_the_result():
    contest = sized.NMS.contest(100, sized.Format(), "cpu")
    kept = contest.contenders[OURS]()()
    assert contest.cost(kept).traffic_bytes == 100 * 5 * 4 + len(kept) * 8
