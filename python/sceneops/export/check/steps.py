"""Takes one file through its export and the load test, each in a process of its own."""

import os
import shlex
import subprocess
import sys
import textwrap
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import sceneops

from .specimens import Specimen
from .verdicts import CheckFailed, compare_results, judge_memory

_START = time.monotonic()


@dataclass(frozen=True)
class Settings:
    """The device to check on, and the load test's number of threads and of calls per thread."""

    device: str
    threads: int
    repeat: int


def say(text: str) -> None:
    """Prints with a timestamp and in one write, so that parallel jobs do not mix their lines."""
    head, _, rest = text.rstrip().partition("\n")
    details = textwrap.indent(rest, " " * 8) + "\n" if rest else ""
    sys.stdout.write(f"{time.monotonic() - _START:5.0f} s {head}\n{details}")
    sys.stdout.flush()


def check_file(specimen: Specimen, path: Path, settings: Settings) -> bool:
    """Prints each step's outcome as it comes, and returns whether all passed."""
    for step in (_export, _call_from_threads):
        try:
            say(f"{path.name}: {step(specimen, path, settings)}")
        except Exception as error:
            cause = str(error) if isinstance(error, CheckFailed) else traceback.format_exc()
            say(f"{path.name}: FAILED: {cause}")
            return False
    return True


def _export(specimen: Specimen, path: Path, settings: Settings) -> str:
    options = ["--device", settings.device, *specimen.export_options]
    _execute([sys.executable, "-m", "sceneops", "export", specimen.name, str(path), *options])
    return f"exported and checked, {path.stat().st_size / 2**20:.1f} MiB"


def _call_from_threads(specimen: Specimen, path: Path, settings: Settings) -> str:
    folder = path.with_name(f"{path.name}-results")
    command = [sceneops.runner_path(), str(path), *map(str, specimen.inputs)]
    command += ["--output", str(folder), "--device", settings.device]
    command += ["--threads", str(settings.threads), "--repeat", str(settings.repeat)]
    cores_each = max(len(os.sched_getaffinity(0)) // settings.threads, 1)
    report = _execute(
        command,
        OMP_NUM_THREADS=str(cores_each if settings.device == "cpu" else 1),
        NVIDIA_TF32_OVERRIDE="0",  # TF32 would blow a last-bit difference up to 1e-3.
    )
    figures = report[report.index("latency") :]
    results = [torch.from_numpy(np.load(file)) for file in sorted(folder.glob("*.npy"))]
    try:
        agreement = compare_results(results, specimen.expected)
        return f"{agreement}; {judge_memory(report, settings.device, settings.threads)}\n{figures}"
    except CheckFailed as error:
        raise CheckFailed(f"{error}\n{figures}") from None


def _execute(command: list[str], **variables: str) -> str:
    process = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, errors="replace"
    )
    if process.returncode != 0:
        output = process.stdout + process.stderr
        raise CheckFailed(f"status {process.returncode} from {shlex.join(command)}\n{output}")
    return process.stdout
