"""The page's Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence

from bench.page import peers
from bench.record import Record
from bench.result import Result
from bench.row import OURS

DEVICES = {"cuda": "GPU", "cpu": "CPU"}
LEFT, RIGHT = "---", "--:"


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
    return markdown(columns, rows) if rows else "Not measured."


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
    if peer is None:
        return [_ms(ours), "-", "-"]
    return [_ms(ours), _peer(peer), peers.speedup_label(peer.ms / ours)]


def _peer(peer: peers.Peer) -> str:
    return f"{peer.name} {_ms(peer.ms)}{peer.mark}"


def _ms(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}"


def markdown(columns: Sequence[tuple[str, str]], rows: Iterable[Sequence[str]]) -> str:
    """A table. Each column is a title and an alignment."""
    titles, alignments = zip(*columns, strict=True)
    head, *body = (f"| {' | '.join(cells)} |" for cells in (titles, *rows))
    return "\n".join([head, f"|{'|'.join(alignments)}|", *body])
