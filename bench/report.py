"""Results as text, Markdown and JSON."""

import json
from collections import Counter
from dataclasses import asdict
from itertools import groupby

from bench import findings
from bench.machine import Machine
from bench.result import Result
from bench.row import OURS

NAME_WIDTH = 80


def number(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "-"
    return f"{milliseconds:#.3g}" if milliseconds < 10 else f"{milliseconds:.2f}"


def _memory(result: Result) -> str:
    if result.peak_mib is None:
        return ""
    target = f" (target {result.target_mib:.0f})" if result.target_mib else ""
    return f"{result.peak_mib:.0f} MiB{target}"


def _section(result: Result) -> str:
    return f"{result.device}, {result.group} (ms)"


def latest(results: list[Result]) -> str:
    """The line for the last result, under a heading if it opens a section."""
    result = results[-1]
    opens_section = len(results) == 1 or _section(results[-2]) != _section(result)
    lines = [f"\n{_section(result)}"] if opens_section else []
    figures = {**result.times, "floor": result.floor, "target": result.target}
    cells = [f"{name} {number(value):7}" for name, value in figures.items() if value is not None]
    cells.append(_memory(result))
    lines.append(f"{result.name:{NAME_WIDTH}} {result.verdict:6} {' '.join(cells)}".rstrip())
    lines += [f"    {name} failed: {error}" for name, error in result.errors.items()]
    return "\n".join(lines)


def summary(results: list[Result]) -> str:
    absent = {f"{name}: {reason}" for result in results for name, reason in result.absent.items()}
    verdicts = Counter(result.verdict.lower() or "not judged" for result in results)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    lines = [f"left out {line}" for line in sorted(absent)]
    for cliff in findings.cliffs(results):
        lines.append(
            f"cliff on {cliff.device}: {cliff.series}, {cliff.small.size} to {cliff.large.size}: "
            f"{number(cliff.before)} to {number(cliff.after)} {cliff.unit} "
            f"for {cliff.growth:.2f} times the work"
        )
    for loss in findings.losses(results, findings.CLEAR_LOSS):
        lines.append(
            f"loss on {loss.result.device}: {loss.result.name}: {number(loss.ours)} ms, "
            f"{loss.ratio:.2f} times {loss.peer}'s {number(loss.theirs)}"
        )
    lines += [f"failed: {r.name}: {r.errors[OURS]}" for r in results if OURS in r.errors]
    return "\n".join([*lines, f"rows: {counts}"])


def as_markdown(machine: Machine, results: list[Result]) -> str:
    lines = [f"{machine}."]
    for section, members in groupby(results, _section):
        rows = list(members)
        contenders = list(dict.fromkeys(name for row in rows for name in (*row.times, *row.errors)))
        table = [
            ["Work", "Timing", *contenders, "Floor", "Target", "Verdict"],
            ["---", "---", *["--:"] * (len(contenders) + 2), "---"],
        ]
        for row in rows:
            times = ["failed" if c in row.errors else number(row.times.get(c)) for c in contenders]
            limits = number(row.floor), number(row.target)
            table.append([row.name, row.timing, *times, *limits, row.verdict])
        if any(map(_memory, rows)):
            for cells, memory in zip(table, ["Memory", "--:", *map(_memory, rows)], strict=True):
                cells.insert(-1, memory)
        lines += ["", f"### {section}", "", *(f"| {' | '.join(cells)} |" for cells in table)]
    return "\n".join(lines) + "\n"


def as_json(machine: Machine, results: list[Result]) -> str:
    rows = [{**asdict(result), "verdict": result.verdict} for result in results]
    return json.dumps({"machine": asdict(machine), "unit": "ms", "rows": rows}, indent=2) + "\n"
