"""Starts sceneops-run on models and arrays that a test provides."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import sceneops
from sceneops.export import save_package
from support.parallel import made_once

slow = pytest.mark.skipif(
    not os.environ.get("SCENEOPS_SLOW_TESTS"), reason="set SCENEOPS_SLOW_TESTS=1 to compile this"
)

QUICK_COMPILATION = {
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "aot_inductor.precompile_headers": False,
    "cpp.vec_isa_ok": False,
}


def compiled_once(tmp_path_factory, name: str, export) -> Path:
    """The package of the program that `export` gives, however many processes run the tests."""

    def compile_into(folder):
        save_package(export(), folder / f"{name}.pt2", QUICK_COMPILATION)

    return made_once(tmp_path_factory, name, compile_into) / f"{name}.pt2"


class Runner:
    """Its arguments are command-line words; a model or an array among them is saved first."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.output = folder / "out"
        self.report = ""

    def __call__(self, *words, warning: str | None = None) -> list[np.ndarray]:
        """The results of a run that must succeed. What it printed is left in `report`.

        Standard error may hold only the model's own `warning`.
        """
        process = self._start(words)
        errors = [line for line in process.stderr.splitlines() if not (warning and warning in line)]
        assert (process.returncode, errors) == (0, []), process.stderr
        self.report = process.stdout
        count = len(list(self.output.iterdir()))
        return [np.load(self.output / f"{index}.npy") for index in range(count)]

    def error(self, *words, status: int = 1) -> str:
        """The message of a run that must fail in one line and write nothing."""
        process = self._start(words)
        assert (process.returncode, process.stdout) == (status, ""), process.stderr
        assert not self.output.exists()
        (line,) = process.stderr.splitlines()
        assert line.startswith("sceneops-run: ")
        return line.removeprefix("sceneops-run: ")

    def refusal(self, file) -> str:
        """The message with which a file is refused.

        It comes from the program's `Predictor`, here in this process: each start loads libtorch.
        """
        with pytest.raises((ValueError, RuntimeError)) as error:
            sceneops.Predictor(self.folder / file)
        return str(error.value).removeprefix(f"{self.folder}/")

    def _start(self, words) -> subprocess.CompletedProcess:
        command = [sceneops.runner_path(), *map(self._save, words, range(len(words)))]
        return subprocess.run(
            [*command, "--output", self.output], cwd=self.folder, capture_output=True, text=True
        )

    def _save(self, word, position: int):
        if isinstance(word, torch.jit.ScriptModule):
            word.save(self.folder / "model.pt")
            return "model.pt"
        if isinstance(word, np.ndarray | torch.Tensor):
            np.save(self.folder / f"input{position}.npy", word)
            return f"input{position}.npy"
        return word


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)
