"""What a family of operators tells the benchmark: rows of work, and who competes in each."""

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
    """A run that uses up its starting state. The call clock leaves `set_up` out."""

    set_up: Callable[[], object]
    work: Run

    def __call__(self) -> Any:
        self.set_up()
        return self.work()


class Unsupported(Exception):
    """A peer has no way to do this work."""


@dataclass(frozen=True)
class Cost:
    """The least that any implementation must move and compute."""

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
    # Takes our result. Stands in for the row's cost, where that depends on the data.
    cost: Callable[[Any], Cost] | None = None


@dataclass(frozen=True)
class TimeTarget:
    """Milliseconds on an H100, and on an H200 where its bandwidth should tell."""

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
    # Says which of the contest's contenders are worth their time in this row.
    admits: Callable[[str], bool] = lambda _: True
