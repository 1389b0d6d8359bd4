"""Runs the programs that a user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def cmake() -> str:
    program = shutil.which("cmake", path=Path(sys.executable).parent) or shutil.which("cmake")
    if program is None:
        pytest.skip("cmake is not installed")
    return program


def run(*command: str | Path, **environment: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def output_of(*command: str | Path, **environment: str) -> str:
    process = run(*command, **environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()


def error_of(*command: str | Path, **environment: str) -> str:
    """The message of a command that must fail, without CMake's line breaks."""
    process = run(*command, **environment)
    assert process.returncode == 1, process.stdout + process.stderr
    return " ".join(process.stderr.split())
