"""The page's Markdown tables. Each is empty if it has no rows."""

from collections.abc import Iterable, Mapping, Sequence

from bench import findings
from bench.page import peers
from bench.record import Record
from bench.report import number
from bench.result import Result
from bench.row import OURS

DEVICES = {"cuda": "GPU", "cpu": "CPU"}
SEPARATE = f"Measured in a separate run on an H100 {peers.SEPARATE}"
WORDS = {"Work", "Series", "Device", "Hardware", "Versions", "Peer", "Verdict", "Why", SEPARATE}
WORDS |= {"Size: time", "Sizes"}


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    """Rows share their keys. A column that is blank throughout is left out."""
    if not rows:
        return ""
    columns = [name for name in rows[0] if any(row[name] not in ("", "-") for row in rows)]
    rule = "|".join("---" if name in WORDS else "--:" for name in columns)
    cells = [columns, *([row[name].replace("|", "\\|") or "-" for name in columns] for row in rows)]
    head, *body = (f"| {' | '.join(line)} |" for line in cells)
    return "\n".join([head, f"|{rule}|", *body])


def _time(result: Result, contender: str) -> str:
    if contender not in result.times:
        return "failed" if contender in result.errors else ""
    peer = peers.in_run(result, contender)
    return number(peer.ms) + peer.mark


def _floor(ms: float | None) -> str:
    return "< 0.001" if ms and ms < 0.001 else number(ms)


def _mib(mib: float | None) -> str:
    return "-" if mib is None else f"{mib:,.0f}" if mib >= 10 else f"{mib:.1f}"


def _memory(result: Result) -> str:
    return f"{_mib(result.peak_mib)} of {_mib(result.target_mib)}" if result.target_mib else ""


def machines(records: Mapping[str, Record]) -> str:
    def row(device: str, record: Record) -> dict[str, str]:
        gpu, cpu = record.machine.gpu, record.machine.cpu
        return {
            "Device": DEVICES[device],
            "Hardware": f"{gpu}; host {cpu}" if gpu else cpu,
            "Versions": ", ".join(map(" ".join, record.machine.versions.items())),
        }

    return _table([row(*item) for item in records.items()])


def times(results: Sequence[Result]) -> str:
    names = dict.fromkeys([OURS, *(name for r in results for name in (*r.times, *r.errors))])

    def row(result: Result) -> dict[str, str]:
        has_target = result.group == "targets"
        return {
            "Work": result.name,
            **{name: _time(result, name) for name in names},
            "Floor": _floor(result.floor),
            "Target": number(result.target) if has_target else "",
            "MiB": _memory(result),
            "Verdict": (result.verdict or "not judged") if has_target else "",
            SEPARATE: ", ".join(f"{peer.name} {peer.ms:,g}" for peer in peers.separate(result)),
        }

    return _table([row(result) for result in results])


def shortfalls(results: Iterable[Result]) -> str:
    def row(result: Result) -> dict[str, str]:
        return {
            "Work": result.name,
            "Device": DEVICES[result.device],
            OURS: _time(result, OURS),
            "Target": number(result.target),
            "MiB": _memory(result),
            "Why": result.errors.get(OURS, ""),
        }

    return _table([row(result) for result in results if result.verdict in ("MISSED", "FAILED")])


def losses(results: Iterable[Result], above: float) -> str:
    found = [
        (result.times[OURS] / peer.ms, result, peer)
        for result in results
        if OURS in result.times and (peer := peers.best(result))
    ]
    return _table(
        [
            {
                "Work": result.name,
                "Device": DEVICES[result.device],
                OURS: _time(result, OURS),
                "Peer": f"{peer.name} {number(peer.ms)}{peer.mark}",
                "Ratio": f"{ratio:.2f}",
            }
            for ratio, result, peer in sorted(found, key=lambda loss: -loss[0])
            if ratio > above
        ]
    )


def cliffs(results: Iterable[Result]) -> str:
    def row(cliff: findings.Cliff) -> dict[str, str]:
        show = number if cliff.unit == "ms" else _mib
        return {
            "Series": cliff.series,
            "Device": DEVICES[cliff.device],
            "Sizes": f"{cliff.small.size} → {cliff.large.size}",
            "Growth of the work": f"{cliff.growth:,.2f}",
            "Cost": f"{show(cliff.before)} → {show(cliff.after)} {cliff.unit}",
        }

    return _table([row(cliff) for cliff in findings.cliffs(results)])


def sweeps(results: Iterable[Result]) -> str:
    rows = []
    for members in findings.series(results):
        ratios = [1 / loss.ratio for loss in findings.losses((r for _, r in members), above=0)]
        rows.append(
            {
                "Series": members[0][0].series,
                "Device": DEVICES[members[0][1].device],
                "Size: time": " · ".join(f"{s.size}: {_time(r, OURS)}" for s, r in members),
                "Least lead": f"{min(ratios):.2f}" if ratios else "",
            }
        )
    return _table(rows)


def scaling(results: Iterable[Result]) -> str:
    def growth(before: float | None, after: float | None) -> str:
        return f"{after / before:.1f}" if before and after else ""

    rows = []
    for members in findings.series(results):
        (small, a), (large, b) = members[0], members[-1]
        rows.append(
            {
                "Series": small.series,
                "Device": DEVICES[a.device],
                "Sizes": f"{small.size} → {large.size}",
                "Time": f"{_time(a, OURS)} → {_time(b, OURS)}",
                "Growth of time": growth(a.times.get(OURS), b.times.get(OURS)),
                "MiB": f"{_mib(a.peak_mib)} → {_mib(b.peak_mib)}" if a.peak_mib is not None else "",
                "Growth of memory": growth(a.peak_mib, b.peak_mib),
            }
        )
    return _table(rows)
