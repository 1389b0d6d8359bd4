"""The entry points of the `sceneops` and `sceneops-run` commands.

They lie outside the sceneops package, so that they can report why importing it fails.
"""

import importlib.util
import json
import os
import signal
import sys
from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).parents[1] / "sceneops"


def main() -> int:
    """Runs the `sceneops` command. If the package does not import, `doctor` still runs."""
    try:
        from sceneops.cli import main as run_command
    except (ImportError, OSError) as error:
        if sys.argv[1:] == ["doctor"]:
            return _run_doctor_alone()
        print(f"sceneops: {error}", file=sys.stderr)
        return 1
    return run_command()


def run_model() -> int:
    """Replaces this process with `sceneops-run`, or returns 1 after printing why it cannot.

    It first checks the torch version, because under another torch the program would report only a
    missing symbol.
    """
    program = _PACKAGE / "bin" / "sceneops-run"
    try:
        if not _is_built_for_this_torch():
            importlib.import_module("sceneops")  # It takes a second, but explains any mismatch.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(number, signal.SIG_DFL)
        os.execv(program, [str(program), *sys.argv[1:]])
    except (ImportError, OSError) as error:
        print(f"sceneops-run: {error}", file=sys.stderr)
        return 1


def _is_built_for_this_torch() -> bool:
    try:
        built: str = json.loads((_PACKAGE / "lib" / "sceneops-build.json").read_text())["torch"]
        return metadata.version("torch") in (built, built.partition("+")[0])
    except (OSError, metadata.PackageNotFoundError):
        return False


def _run_doctor_alone() -> int:
    path = _PACKAGE / "doctor.py"
    spec = importlib.util.spec_from_file_location("sceneops_doctor", path)
    assert spec is not None
    assert spec.loader is not None
    doctor = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(doctor)
    return int(doctor.run_doctor())
