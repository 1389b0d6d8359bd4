"""Ways to run an operator: with its gradients, from a saved file, in another process."""

import io
import os
import subprocess
import sys
from contextlib import contextmanager

import torch


def output_and_gradients(function, inputs, grad):
    """The output of `function`, then each input's gradient. The inputs keep their strides."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*leaves)
    return output.detach(), *torch.autograd.grad(output, leaves, grad)


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    file.seek(0)
    return torch.jit.load(file)


@contextmanager
def deterministic_algorithms(enabled=True):
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(enabled)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


def with_threads(count, function, *arguments):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return function(*arguments)
    finally:
        torch.set_num_threads(before)


def run_python(code, *arguments, **environment):
    """What `code` prints in a fresh interpreter that can import what this one can."""
    process = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, f"status {process.returncode}\n{process.stderr}"
    return process.stdout.strip()
