"""A signal that comes while sceneops-run writes leaves no partial output, or none for long."""

import os
import signal
import subprocess
import time

import numpy as np
import pytest
import torch
from torch import nn

import sceneops

RESULT_COUNT = 200


class ManyResults(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = RESULT_COUNT

    def forward(self):
        # Large enough to start torch's worker threads, which can receive signals too.
        return [torch.ones(100_000) for _ in range(self.count)]


@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT", "SIGTERM"])
def test_a_signal_waits_until_the_results_are_in_place(runner, name):
    number = signal.Signals[name]
    torch.jit.script(ManyResults()).save(runner.folder / "model.pt")

    with subprocess.Popen(
        [sceneops.runner_path(), runner.folder / "model.pt", "--output", runner.output],
        env={**os.environ, "OMP_NUM_THREADS": "2"},
        stdout=subprocess.DEVNULL,
        # A background job inherits some of these signals as ignored.
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(runner.output.glob(".sceneops-run-*")):
            time.sleep(0.001)
        process.send_signal(number)

    assert set(os.listdir(runner.output)) == {f"{index}.npy" for index in range(RESULT_COUNT)}
    if process.returncode == 0:
        pytest.skip("the program finished before the signal came")
    assert process.returncode == -number


def test_a_stopped_runs_folder_stays_and_a_killed_ones_is_cleared(runner):
    torch.jit.script(ManyResults()).save(runner.folder / "many.pt")
    torch.jit.script(nn.Identity()).save(runner.folder / "one.pt")
    np.save(runner.folder / "x.npy", 1.0)
    one = [sceneops.runner_path(), "one.pt", "x.npy", "--output", "out"]
    many = [sceneops.runner_path(), "many.pt", "--output", "out"]

    with subprocess.Popen(many, cwd=runner.folder, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not any(runner.output.glob(".sceneops-run-*/0.npy")):
                time.sleep(0.001)
            process.send_signal(signal.SIGSTOP)
            if process.returncode is None:
                os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            staged = set(runner.output.glob(".sceneops-run-*/*.npy"))
            if not staged:
                pytest.skip("the program finished before the signal came")
            subprocess.run(one, cwd=runner.folder, check=True)
            assert set(runner.output.glob(".sceneops-run-*/*.npy")) == staged
        finally:
            process.kill()

    subprocess.run(one, cwd=runner.folder, check=True)
    assert os.listdir(runner.output) == ["0.npy"]
