"""Saved runs: reading them, merging those of one machine, and keeping them in little space."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from bench.machine import Machine
from bench.result import NOT_PEERS, Result
from bench.row import OURS, Step


class BadRecord(Exception):
    """A file is no saved run, or runs do not belong together."""


@dataclass(frozen=True)
class Record:
    machine: Machine
    results: list[Result]

    @staticmethod
    def load(path: Path) -> "Record":
        """Reads what `--json` or `save` wrote."""
        try:
            saved = json.loads(path.read_text())
            return Record(Machine(**saved["machine"]), [_result(**row) for row in saved["rows"]])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BadRecord(f"cannot read a run from {path}: {error}") from None

    def save(self, path: Path) -> None:
        """Writes one row a line, so that a new run gives a readable diff."""
        rows = (_compact(asdict(replace(result, absent={}))) for result in self.results)
        lines = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
        machine = json.dumps(asdict(self.machine))
        path.write_text(f'{{"machine": {machine},\n"unit": "ms", "rows": [\n{lines}\n]}}\n')

    def on(self, device: str) -> "Record":
        machine = self.machine if device == "cuda" else replace(self.machine, gpu=None)
        return Record(machine, [result for result in self.results if result.device == device])


def merge(runs: Sequence[Record]) -> Record:
    """Joins runs on one device, which must share their hardware and versions.

    Each row comes from the run that timed the most contenders in it, or from the later of two such
    runs. Peers that only other runs timed are added to it, and listed as borrowed.
    """
    first = runs[0].machine
    for machine in (run.machine for run in runs):
        if (machine.gpu or machine.cpu, machine.versions) != (
            first.gpu or first.cpu,
            first.versions,
        ):
            raise BadRecord(f"cannot merge runs of different machines:\n  {first}\n  {machine}")
    # The longest run sets the order, since the others usually repeat some of its rows.
    by_length = sorted(runs, key=lambda run: -len(run.results))
    rows: dict[tuple[str, str], list[Result]] = {
        (result.group, result.name): [] for run in by_length for result in run.results
    }
    for run in runs:
        for result in run.results:
            rows[result.group, result.name].append(result)
    hosts = " or ".join(dict.fromkeys(run.machine.cpu for run in runs))
    return Record(replace(first, cpu=hosts), [_merge_row(results) for results in rows.values()])


def update(kept: Record, run: Record) -> Record:
    """Puts a run's rows among the kept ones, which stay as they are unless it repeats them.

    A repeated row keeps the peers that the run left out, as borrowed, if the hardware is the same.
    """
    joined = kept.machine.joined(run.machine)
    rows = {(result.group, result.name): result for result in kept.results}
    for result in run.results:
        if OURS not in {*result.times, *result.errors}:
            raise BadRecord(f"the run left {OURS} out of {result.name}")
        new = replace(result, machine=None if joined else run.machine.label)
        old = rows.get((new.group, new.name))
        if old and _hardware(old, kept) == _hardware(new, run):
            tried = {*NOT_PEERS, *new.times, *new.errors}
            peers = {name: ms for name, ms in old.times.items() if name not in tried}
            new.times, new.borrowed = new.times | peers, [*new.borrowed, *peers]
            new.target = new.target or old.target
        rows[new.group, new.name] = new
    return Record(joined or kept.machine, list(rows.values()))


def _hardware(result: Result, record: Record) -> str:
    return (result.machine or record.machine.label).partition(";")[0]


def _merge_row(results: list[Result]) -> Result:
    def breadth(result: Result) -> tuple[bool, int]:
        # `compiled` is usually timed in a run of its own, which must not become the main one.
        names = {*result.times, *result.errors} - {"compiled", *result.borrowed}
        return OURS in names, len(names)

    main = max(reversed(results), key=breadth)
    others = {name: ms for result in results for name, ms in result.times.items()}
    borrowed = {n: ms for n, ms in others.items() if n not in (OURS, *main.times, *main.errors)}
    return replace(main, times=main.times | borrowed, borrowed=[*main.borrowed, *borrowed])


def _result(step: dict[str, Any] | None = None, verdict: str = "", **fields: Any) -> Result:
    """Drops the saved verdict, which `Result` derives from the other fields."""
    return Result(step=Step(**step) if step else None, **fields)


def _compact(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _compact(item) for key, item in value.items() if item not in (None, {}, [])}
    return float(f"{value:.5g}") if isinstance(value, float) else value
