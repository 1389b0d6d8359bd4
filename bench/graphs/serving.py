"""Measures an exported file with sceneops-run."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import sceneops
from bench.graphs.cases import Workload
from bench.graphs.checks import check_results
from bench.graphs.jobs import Job

THREADS = 8
_LATENCY = re.compile(r"^latency.*?: ([\d.]+) ms", re.MULTILINE)
_THROUGHPUT = re.compile(r"^throughput: ([\d.]+) calls/s", re.MULTILINE)


@dataclass(frozen=True)
class Measure:
    """The runner's options for a figure, and the pattern that finds it in the runner's report."""

    options: tuple[str, ...]
    figure: re.Pattern[str] = _LATENCY


MEASURES = {
    "call": Measure(()),
    "from-host": Measure(("--from-host",)),
    "threads": Measure(("--threads", str(THREADS)), _THROUGHPUT),
    "no-graphs": Measure(("--no-graphs",)),
}


def measure(
    name: str, file: Path, workload: Workload, device: str, repeat: int, limit_s: float
) -> float:
    """Returns milliseconds, or for "threads" calls a second. Raises if the results are wrong."""
    inputs = workload.host_inputs if name == "from-host" else workload.inputs
    output = file.with_name(f"{file.name}-{name}")
    command = [sceneops.runner_path(), str(file), *inputs, "--output", str(output)]
    command += ["--device", device, "--repeat", str(repeat), *MEASURES[name].options]
    with Job(command, output.with_name(f"{output.name}.log")) as job:
        report = job.wait(time.monotonic() + limit_s)
    results = [torch.from_numpy(np.load(path)) for path in sorted(output.glob("*.npy"))]
    check_results(results, workload.expected)
    match = MEASURES[name].figure.search(report)
    if match is None:
        raise AssertionError(f"the runner reported no figure: {report!r}")
    return float(match[1])
