"""A signal that comes while sceneops-run writes leaves no partial output."""

import os
import signal
import subprocess
import time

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
