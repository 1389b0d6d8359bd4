"""Finds performance cliffs within a series, and rows in which a peer is faster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from bench.result import Result
from bench.row import OURS, Step

# A figure is out of line if it is this many times what its neighbour suggests,
CLIFF = 1.3
# and further above that than the clock's noise or the allocator's rounding.
NOISE = {"ms": 0.005, "MiB": 2.0}
CLEAR_LOSS = 1.25


@dataclass(frozen=True)
class Cliff:
    device: str
    small: Step
    large: Step
    before: float
    after: float
    unit: str

    @property
    def series(self) -> str:
        return self.small.series

    @property
    def growth(self) -> float:
        return self.large.work / self.small.work

    @property
    def is_clear(self) -> bool:
        """The larger size costs more than its work explains, or clearly less than the smaller."""
        comparisons = (self.after, self.before * self.growth), (self.before, self.after)
        return any(cost > max(CLIFF * fair, fair + NOISE[self.unit]) for cost, fair in comparisons)


@dataclass(frozen=True)
class Loss:
    result: Result
    peer: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def series(results: Iterable[Result]) -> list[list[tuple[Step, Result]]]:
    """The rows of each series, by rising work."""
    found = defaultdict(list)
    for result in results:
        if result.step:
            found[result.device, result.group, result.step.series].append((result.step, result))
    return [sorted(members, key=lambda member: member[0].work) for members in found.values()]


def cliffs(results: Iterable[Result]) -> Iterator[Cliff]:
    for members in series(result for result in results if OURS in result.times):
        for (small, a), (large, b) in pairwise(members):
            pairs = [Cliff(a.device, small, large, a.times[OURS], b.times[OURS], "ms")]
            if a.peak_mib is not None and b.peak_mib is not None:
                pairs.append(Cliff(a.device, small, large, a.peak_mib, b.peak_mib, "MiB"))
            yield from (pair for pair in pairs if pair.is_clear)


def losses(results: Iterable[Result], above: float = 1) -> list[Loss]:
    """The rows where we take more than `above` times the best peer's time, worst first."""
    found = [
        Loss(result, peer, result.times[OURS], result.times[peer])
        for result in results
        if OURS in result.times and (peer := result.best_peer)
    ]
    return sorted((loss for loss in found if loss.ratio > above), key=lambda loss: -loss.ratio)
