"""Every operator and its derivative are in the shared library, and need no Python package."""

import torch

import sceneops
from library.training_step import TrainingStep
from library.variants import LABELS, make_call
from support.running import run_python

REPLAY = """
import sys
import torch

_, library, path = sys.argv
torch.ops.load_library(library)
# Torch aborts if its backward thread still frees tensors while the interpreter exits.
torch.autograd.set_multithreading_enabled(False)

from library.table import Call
from library.training_step import TrainingStep

results = []
for name, arguments in torch.load(path):
    call = Call(name)
    call.arguments = arguments
    results.append(TrainingStep(call).run())
torch.save(results, path)
assert "sceneops" not in sys.modules
"""


def test_results_and_gradients_without_the_package(device, tmp_path):
    calls, path = [make_call(label, device) for label in LABELS], tmp_path / "calls.pt"
    torch.save([(call.name, call.arguments) for call in calls], path)

    run_python(REPLAY, sceneops.library_path(), path)

    for label, call, results in zip(LABELS, calls, torch.load(path), strict=True):
        step = TrainingStep(call)
        try:
            step.assert_repeats(results, step.run())
        except AssertionError as error:
            raise AssertionError(label) from error
