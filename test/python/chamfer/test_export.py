"""Every way to capture a loss, run again at sizes it has not seen, and the example."""

import re
import runpy
import sys

import pytest
import torch
from torch import Tensor, nn

import sceneops
from chamfer import scenes
from support.checkout import CHECKOUT
from support.compare import assert_identical
from support.running import (
    saved_and_loaded,
)

EXAMPLE = CHECKOUT / "examples" / "fit_sphere.py"


class Loss(nn.Module):
    def forward(self, x: Tensor, y: Tensor, lengths: Tensor):
        dist1, dist2, idx1, _ = sceneops.chamfer(x, y, None, lengths)
        near, _ = sceneops.knn(x, y, 3, norm=1)
        return dist1.sum() + dist2.sum() + near.sum(), idx1, sceneops.fscore(dist1, dist2, 9.0)[0]


def inputs(device, batch=2, n=7, m=9):
    tensors = scenes.grid(batch, n, 3), scenes.grid(batch, m, 3), torch.randint(1, m, (batch,))
    return tuple(tensor.to(device) for tensor in tensors)


def assert_same_as_eager(captured, device, sizes=(4, 11, 6)):
    x, y, lengths = inputs(device, *sizes)
    clouds, results = (x.requires_grad_(), y.requires_grad_()), []
    for module in (captured, Loss()):
        loss, idx, _ = module(*clouds, lengths)
        results.append((loss, idx, *torch.autograd.grad(loss, clouds)))
    assert_identical(*results)


def test_script(device):
    assert_same_as_eager(saved_and_loaded(torch.jit.script(Loss())), device)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_trace_on_the_cpu_keeps_sizes_and_device_live(device):
    assert_same_as_eager(saved_and_loaded(torch.jit.trace(Loss(), inputs("cpu"))), device)


@pytest.mark.usefixtures("fresh_compiler")
def test_one_compiled_graph_serves_all_sizes(device):
    compiled = torch.compile(Loss(), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_as_eager(compiled, device, (2, 7, 9))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_as_eager(compiled, device)


def test_export_with_dynamic_sizes(device):
    batch, n, m = torch.export.dims("batch", "n", "m")
    shapes = {0: batch, 1: n}, {0: batch, 1: m}, {0: batch}
    program = torch.export.export(Loss(), inputs(device), dynamic_shapes=shapes)
    assert_same_as_eager(program.module(), device)


def test_a_scripted_loss_runs_from_cpp(runner, device):
    tensors = inputs("cpu")
    results = runner(torch.jit.script(Loss()), *tensors, "--device", device)
    torch.testing.assert_close(tuple(map(torch.as_tensor, results)), Loss()(*tensors))


def test_the_example_fits_its_target(monkeypatch, tmp_path, capsys):
    image = pytest.importorskip("PIL.Image")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, "--steps", "100"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    before, after = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert before < 0.3 < 0.8 < after
    assert len(image.open("fit.png").getcolors(2**24)) > 50
