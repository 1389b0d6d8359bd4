"""Every way to capture a model that uses the operators, run again at a size it has not seen."""

import pytest
import torch

from support.compare import assert_identical
from support.running import saved_and_loaded
from voxel.calls import results_and_gradient


def assert_same_as_eager(captured, call, device, n=90):
    tensors = call.tensors(device, n)
    assert_identical(*(results_and_gradient(x, *tensors) for x in (captured, call.module)))


def test_script(call, device):
    assert_same_as_eager(saved_and_loaded(torch.jit.script(call.module)), call, device)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_trace_on_the_cpu_keeps_sizes_and_device_live(call, device):
    traced = torch.jit.trace(call.module, call.tensors("cpu"), check_trace=False)
    assert_same_as_eager(saved_and_loaded(traced), call, device)


@pytest.mark.usefixtures("fresh_compiler")
def test_one_compiled_graph_serves_all_sizes(call, device):
    compiled = torch.compile(call.module, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_as_eager(compiled, call, device, 60)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_as_eager(compiled, call, device)


def test_export_with_dynamic_sizes(call, device):
    tensors, points = call.tensors(device), torch.export.Dim("points")
    shapes = [{tensor.dim() - 2: points} for tensor in tensors]
    program = torch.export.export(call.module, tensors, dynamic_shapes=shapes)
    for n in (90, 0):
        assert_same_as_eager(program.module(), call, device, n)
