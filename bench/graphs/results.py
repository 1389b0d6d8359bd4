"""The figures of a run, and the JSON file that keeps them."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from bench.machine import Machine
from bench.record import BadRecord

SUFFIXES = (".pt", ".pt2")
PEER = "tuned PyTorch"
KEPT = "bench/results/graphs.json"


@dataclass
class ModelResult:
    """One model's figures. A key is `PEER`, or a suffix and a measure, such as ".pt2 call"."""

    title: str
    # Milliseconds, but calls a second for the measure "threads".
    figures: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    # For a call on this run's GPU, by suffix.
    targets: dict[str, float] = field(default_factory=dict)
    # The hardware and versions, if they are not those of the run that holds this model.
    machine: str | None = None


@dataclass
class GraphRun:
    """The results of one run, by the case's name."""

    machine: Machine
    models: dict[str, ModelResult]

    @staticmethod
    def load(path: Path) -> "GraphRun":
        """Reads what `save` wrote."""
        try:
            saved = json.loads(path.read_text())
            models = {name: ModelResult(**fields) for name, fields in saved["models"].items()}
            return GraphRun(Machine(**saved["machine"]), models)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise BadRecord(f"cannot read a run from {path}: {error}") from None

    def updated(self, run: "GraphRun") -> "GraphRun":
        """These results, with the other run's models added or replaced."""
        joined = self.machine.joined(run.machine)
        label = None if joined else run.machine.label
        models = {name: replace(result, machine=label) for name, result in run.models.items()}
        return GraphRun(joined or self.machine, self.models | models)

    def save(self, path: Path) -> None:
        """Writes the run as JSON."""
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")
