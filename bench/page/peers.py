"""The peers' times in a row, with where each was measured."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.result import NOT_PEERS, Result

BORROWED, SEPARATE = "†", "‡"
# It gives no stable indices, so it is a practical floor rather than an alternative.
NO_ALTERNATIVE = "cuCollections"


@dataclass(frozen=True)
class Peer:
    name: str
    ms: float
    # Empty if it was timed in the same run as ours.
    mark: str = ""


@cache
def separate_times() -> dict[str, dict[str, float]]:
    """By row and peer."""
    return json.loads((Path(__file__).parents[1] / "results/separate.json").read_text())["rows"]


def in_run(result: Result, name: str) -> Peer:
    return Peer(name, result.times[name], BORROWED if name in result.borrowed else "")


def separate(result: Result) -> list[Peer]:
    """The peers that this row lacks, and that a separate run on an H100 has."""
    times = separate_times().get(result.name, {}) if result.device == "cuda" else {}
    return [Peer(name, ms, SEPARATE) for name, ms in times.items() if name not in result.times]


def best(result: Result) -> Peer | None:
    peers = [in_run(result, name) for name in result.times] + separate(result)
    alternatives = (peer for peer in peers if peer.name not in (*NOT_PEERS, NO_ALTERNATIVE))
    return min(alternatives, key=lambda peer: peer.ms, default=None)
