"""Every way to capture a model that uses the operators, run again at sizes it has not seen."""

import pytest
import torch
from torch import nn

import sceneops
from support.compare import assert_all, assert_near
from support.running import output_and_gradients, saved_and_loaded

SHAPES = [(2, 5, 7, 12), (3, 4, 10, 9)]


class Matcher(nn.Module):
    """All three operators in a chain, so that a compiler has nothing of its own to build."""

    def forward(self, first, second, flow, other):
        warped = sceneops.warp(second, flow, 1.25)
        costs = sceneops.cost_volume(first, warped, radius=1, negative_slope=0.1)
        return sceneops.correlation(costs, other, (3, 2), [2, 3], stride=2, padding=1)


def matcher_inputs(shape, device):
    batch, channels, height, width = shape
    counts = channels, channels, 2, 9
    return tuple(torch.randn(batch, count, height, width).to(device) for count in counts)


def assert_same_as_eager(captured, inputs):
    grad = torch.randn_like(Matcher()(*inputs))
    expected = output_and_gradients(Matcher(), inputs, grad)
    assert_all(assert_near, output_and_gradients(captured, inputs, grad), expected)


def test_script(device):
    loaded = saved_and_loaded(torch.jit.script(Matcher()))
    for shape in SHAPES:
        assert_same_as_eager(loaded, matcher_inputs(shape, device))


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_trace_on_the_cpu_keeps_sizes_and_device_live(device):
    loaded = saved_and_loaded(torch.jit.trace(Matcher(), matcher_inputs(SHAPES[0], "cpu")))
    for shape in SHAPES:
        assert_same_as_eager(loaded, matcher_inputs(shape, device))


@pytest.mark.usefixtures("fresh_compiler")
def test_one_compiled_graph_serves_all_sizes(device):
    compiled = torch.compile(Matcher(), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_as_eager(compiled, matcher_inputs((3, 5, 7, 12), device))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_as_eager(compiled, matcher_inputs((4, 6, 11, 15), device))


@pytest.mark.usefixtures("fresh_compiler")
def test_inductor(device):
    # Inductor asserts that each result has the strides that the Meta kernel promised.
    inputs = matcher_inputs(SHAPES[0], device)
    inputs = [tensor.contiguous(memory_format=torch.channels_last) for tensor in inputs]
    assert_same_as_eager(torch.compile(Matcher(), fullgraph=True), inputs)


def test_export_with_dynamic_sizes(device, tmp_path):
    dynamic, static = torch.export.Dim.DYNAMIC, torch.export.Dim.STATIC
    features, fixed_channels = [dynamic] * 4, [dynamic, static, dynamic, dynamic]
    program = torch.export.export(
        Matcher(),
        matcher_inputs(SHAPES[0], device),
        dynamic_shapes=(features, features, fixed_channels, fixed_channels),
    )
    torch.export.save(program, tmp_path / "matcher.pt2")
    loaded = torch.export.load(tmp_path / "matcher.pt2").module()
    for shape in SHAPES:
        assert_same_as_eager(loaded, matcher_inputs(shape, device))


def test_a_channels_last_warp_leaves_the_batch_free():
    class Warp(nn.Module):
        def forward(self, features, flow):
            return sceneops.warp(features.permute(0, 3, 1, 2), flow)

    features, flow = torch.rand(2, 5, 6, 4), torch.rand(2, 2, 5, 6)
    batch = {0: torch.export.Dim.DYNAMIC}
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        program = torch.export.export(Warp(), (features, flow), dynamic_shapes=(batch, batch))
    assert_near(program.module()(features[:1], flow[:1]), Warp()(features, flow)[:1])
