"""Starts the `sceneops` command. It lies outside that package, to work when the import fails."""

import importlib.util
import sys
from pathlib import Path


def main() -> int:
    try:
        from sceneops.cli import main as run_command
    except (ImportError, OSError) as error:
        if sys.argv[1:] == ["doctor"]:
            return _run_doctor_alone()
        print(f"sceneops: {error}", file=sys.stderr)
        return 1
    return run_command()


def _run_doctor_alone() -> int:
    path = Path(__file__).parents[1] / "sceneops" / "doctor.py"
    spec = importlib.util.spec_from_file_location("sceneops_doctor", path)
    assert spec is not None
    assert spec.loader is not None
    doctor = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(doctor)
    return int(doctor.run_doctor())
