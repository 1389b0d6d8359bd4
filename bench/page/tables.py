"""The page's Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from bench.page import peers
from bench.record import Record
from bench.result import REPLAYED, UNFUSED, Result
from bench.row import OURS

DEVICES = {"cuda": "GPU", "cpu": "CPU"}
LEFT, RIGHT = "---", "--:"
ELSEWHERE = "§"


def machines(records: Mapping[str, Record]) -> str:
    lines = []
    for device, record in records.items():
        machine = record.machine
        hardware = f"{machine.gpu} (host: {machine.cpu})" if machine.gpu else machine.cpu
        versions = ", ".join(map(" ".join, machine.versions.items()))
        lines += [f"- **{DEVICES[device]}:** {hardware}.", f"  {versions}."]
    return "\n".join(lines)


def times(names: Sequence[str], results: Iterable[Result]) -> str:
    """A line for each named row that was measured: our time and the best peer's on each device."""
    measured = {(result.name, result.device): result for result in results}
    columns = [("Workload", LEFT)]
    for label in DEVICES.values():
        columns += [(label, RIGHT), ("Best peer", LEFT), ("Speedup", RIGHT)]
    rows = [
        [name, *(cell for device in DEVICES for cell in _comparison(measured.get((name, device))))]
        for name in names
        if any((name, device) in measured for device in DEVICES)
    ]
    shown = (result for result in measured.values() if result.name in names)
    return markdown(columns, rows) + footnote(x.machine for x in shown) if rows else "Not measured."


def backbones(names: Sequence[str], results: Iterable[Result]) -> str:
    """As `times`, but with a line for each device, and with the other forms of ours."""
    measured = {(result.device, result.name): result for result in results}
    shown = [measured[key] for key in product(DEVICES, names) if key in measured]
    rows = []
    for result in shown:
        ours, *peer = _comparison(result)
        forms = (_ms(result.times[x]) if x in result.times else "-" for x in (REPLAYED, UNFUSED))
        rows.append([result.name, DEVICES[result.device], ours, *forms, *peer])
    columns = [("Workload", LEFT), ("Device", LEFT)]
    columns += [(title, RIGHT) for title in (OURS, "In a CUDA graph", "Unfused")]
    columns += [("Best peer", LEFT), ("Speedup", RIGHT)]
    return markdown(columns, rows) + footnote(x.machine for x in shown) if rows else "Not measured."


def footnote(labels: Iterable[str | None]) -> str:
    """The paragraph under a table that names the other machines of its rows, if there are any."""
    others = ". Or ".join(dict.fromkeys(filter(None, labels)))
    return f"\n\n{ELSEWHERE} {others}." if others else ""


def losses(results: Sequence[Result]) -> str:
    """Every row in which sceneops failed, then every one in which a peer is faster, worst first."""
    failed = [
        [result.name, DEVICES[result.device], "failed", "-", "-"]
        for result in results
        if OURS in result.errors
    ]
    slower = [
        (result.times[OURS] / peer.ms, result, peer)
        for result in results
        if OURS in result.times and (peer := peers.fastest(result)) and peer.ms < result.times[OURS]
    ]
    rows = failed + [
        [result.name, DEVICES[result.device], _ms(result.times[OURS]), _peer(peer), f"{ratio:.2f}x"]
        for ratio, result, peer in sorted(slower, key=lambda loss: -loss[0])
    ]
    columns = [
        ("Workload", LEFT),
        ("Device", LEFT),
        (OURS, RIGHT),
        ("Faster peer", LEFT),
        ("Slowdown", RIGHT),
    ]
    return markdown(columns, rows) if rows else "None."


def _comparison(result: Result | None) -> list[str]:
    """Our time, the best peer and the speedup over it."""
    if result is None or OURS not in result.times:
        return ["failed" if result and OURS in result.errors else "-", "-", "-"]
    ours, peer = result.times[OURS], peers.best(result)
    time = _ms(ours) + (ELSEWHERE if result.machine else "")
    if peer is None:
        return [time, "-", "-"]
    return [time, _peer(peer), peers.speedup_label(peer.ms / ours)]


def _peer(peer: peers.Peer) -> str:
    return f"{peer.name} {_ms(peer.ms)}{peer.mark}"


def _ms(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}"


def markdown(columns: Sequence[tuple[str, str]], rows: Iterable[Sequence[str]]) -> str:
    """A table. Each column is a title and an alignment."""
    titles, alignments = zip(*columns, strict=True)
    head, *body = (f"| {' | '.join(cells)} |" for cells in (titles, *rows))
    return "\n".join([head, f"|{'|'.join(alignments)}|", *body])
