"""The peers' times in a row, each marked with the run that measured it."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.result import NOT_PEERS, Result

BORROWED, SEPARATE = "†", "‡"
# It assigns no stable indices, so it cannot replace our map. The page lists its wins all the same.
NO_ALTERNATIVE = "cuCollections"


@dataclass(frozen=True)
class Peer:
    name: str
    ms: float
    # Empty if it was timed in the same run as ours.
    mark: str = ""


@cache
def separate_times() -> dict[str, dict[str, float]]:
    """The times of peers that were measured on their own, by row name and then by peer."""
    return json.loads((Path(__file__).parents[1] / "results/separate.json").read_text())["rows"]


def fastest(result: Result) -> Peer | None:
    return min(_measured(result), key=lambda peer: peer.ms, default=None)


def best(result: Result) -> Peer | None:
    """The fastest peer that does the same job as sceneops."""
    alternatives = (peer for peer in _measured(result) if peer.name != NO_ALTERNATIVE)
    return min(alternatives, key=lambda peer: peer.ms, default=None)


def speedup_label(speedup: float) -> str:
    return f"{speedup:,.0f}x" if speedup >= 9.95 else f"{speedup:#.2g}x"


def _measured(result: Result) -> list[Peer]:
    """A time from the row's own run takes precedence over a separate one."""
    separate = separate_times().get(result.name, {}) if result.device == "cuda" else {}
    found = {name: Peer(name, ms, SEPARATE) for name, ms in separate.items()}
    for name, ms in result.times.items():
        found[name] = Peer(name, ms, BORROWED if name in result.borrowed else "")
    return [peer for peer in found.values() if peer.name not in NOT_PEERS]
