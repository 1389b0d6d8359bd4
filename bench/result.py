"""What was measured in one row."""

from dataclasses import dataclass, field

from bench.row import OURS, Step

# Contenders that are not peers: a model without our layers, and other forms of our own.
LEFT_OUT = "neither"
ALL_PAIRS = "sceneops-all-pairs"
REPLAYED = "sceneops-graph"
UNFUSED = "sceneops-modules"
NOT_PEERS = OURS, LEFT_OUT, ALL_PAIRS, REPLAYED, UNFUSED


@dataclass
class Result:
    """Times are in milliseconds."""

    name: str
    group: str
    device: str
    timing: str
    times: dict[str, float] = field(default_factory=dict)
    # Why a contender has no time.
    absent: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    # The roofline bound.
    floor: float | None = None
    target: float | None = None
    # Our GPU memory, in the rows that set a target for it and in the scale group.
    peak_mib: float | None = None
    target_mib: float | None = None
    step: Step | None = None
    # The contenders whose times were merged in from another run on the same kind of machine.
    borrowed: list[str] = field(default_factory=list)
    # The hardware and versions, if they are not those of the record that holds this row.
    machine: str | None = None

    @property
    def verdict(self) -> str:
        if OURS in self.errors:
            return "FAILED"
        if self.target is None or OURS not in self.times:
            return ""
        if self.peak_mib and self.target_mib and self.peak_mib > self.target_mib:
            return "MISSED"
        return "met" if self.times[OURS] <= self.target else "MISSED"

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.times if name not in NOT_PEERS]
        return min(peers, key=self.times.__getitem__, default=None)
