"""The benchmark's vocabulary.

A row is one workload on one device. Its contenders are the implementations that are timed on it:
sceneops and its peers. A contest is those contenders, bound to the row's inputs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

Group = Literal["targets", "extra", "sweep", "scale"]
GROUPS: tuple[Group, ...] = get_args(Group)
DEFAULT_GROUPS = GROUPS[:2]
OURS = "sceneops"

# Does the work once and returns its result.
Run = Callable[[], Any]
# Prepares a run, untimed. A peer that cannot take part raises ModuleNotFoundError or Unsupported.
Contender = Callable[[], Run]


@dataclass(frozen=True)
class WithSetUp:
    """A run that must restore its state before each call. `set_up` is not timed."""

    set_up: Callable[[], object]
    work: Run

    def __call__(self) -> Any:
        self.set_up()
        return self.work()


class Unsupported(Exception):
    """A peer has no way to do this work."""


@dataclass(frozen=True)
class Cost:
    """The least memory traffic and arithmetic of any implementation, for the roofline bound."""

    traffic_bytes: int
    flops: int = 0


@dataclass(frozen=True)
class Contest:
    """The contenders, bound to the same inputs."""

    contenders: Mapping[str, Contender]
    # Raises if a contender's result is wrong.
    check: Callable[[Any], None]
    # Contenders that leave work out on purpose.
    unchecked: tuple[str, ...] = ()
    # Replaces `check` for all contenders but ours, where they cannot be held to the exact result.
    check_peer: Callable[[Any], None] | None = None
    # Computes the row's cost from our result, where the cost depends on the data.
    cost: Callable[[Any], Cost] | None = None


@dataclass(frozen=True)
class TimeTarget:
    """Milliseconds on an H100, and on an H200 where its higher bandwidth should help."""

    h100: float
    h200: float | None = None


@dataclass(frozen=True)
class RatioTarget:
    """At most `factor` times what another contender takes in the same run."""

    factor: float
    contender: str


@dataclass(frozen=True)
class Step:
    """A row's place in a series, whose rows differ only in size."""

    series: str
    size: str
    # In any unit that the series shares. Time should grow no faster than this.
    work: float


@dataclass(frozen=True)
class Row:
    name: str
    group: Group
    device: str
    # kernel: between CUDA events, with a cold L2. call: from Python to the synchronised result.
    timing: Literal["kernel", "call"]
    # Makes the inputs, and so is called only for the rows that are chosen.
    contest: Callable[[], Contest]
    target: TimeTarget | RatioTarget | None = None
    cost: Cost | None = None
    # The most GPU memory that our call may take beyond its inputs, its result included.
    target_mib: float | None = None
    step: Step | None = None
    # Whether to time a contender in this row. Slow ones are skipped at large sizes.
    admits: Callable[[str], bool] = lambda _: True
