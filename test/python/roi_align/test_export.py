"""Every way to capture a model that uses the operator, run again at sizes it has not seen."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import sceneops
from roi_align.cases import Case
from support.compare import assert_all, assert_exact
from support.running import output_and_gradients, saved_and_loaded

SEEN, UNSEEN = Case((2, 7, 11, 19), 6), Case((3, 8, 13, 9), 10)


class Pooler(nn.Module):
    def forward(self, input, rois):
        return sceneops.roi_align(input, rois, 0.5, 3, 4, 2, True)


class FollowingPooler(nn.Module):
    """Its pooled height follows the input's, so that it is symbolic too."""

    def forward(self, input, rois):
        return sceneops.roi_align(input, rois, 0.5, input.size(2) - 2, 4, 2, True)


def assert_same_as_eager(captured, case, device, eager=Pooler):
    input, rois, _ = case.tensors(device)
    grad = torch.randn_like(eager()(input, rois))
    actual, expected = (
        output_and_gradients(lambda maps, model=model: model(maps, rois), [input], grad)
        for model in (captured, eager())
    )
    assert_all(assert_exact, actual, expected)


def test_script(device):
    assert_same_as_eager(saved_and_loaded(torch.jit.script(Pooler())), UNSEEN, device)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_trace_on_the_cpu_keeps_sizes_and_device_live(device):
    traced = torch.jit.trace(Pooler(), SEEN.tensors("cpu")[:2])
    assert_same_as_eager(saved_and_loaded(traced), UNSEEN, device)


@pytest.mark.usefixtures("fresh_compiler")
def test_one_compiled_graph_serves_all_sizes(device):
    compiled = torch.compile(FollowingPooler(), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_as_eager(compiled, SEEN, device, FollowingPooler)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_as_eager(compiled, UNSEEN, device, FollowingPooler)


def test_export_with_dynamic_sizes(device):
    dynamic = torch.export.Dim.DYNAMIC
    program = torch.export.export(
        Pooler(),
        SEEN.tensors(device)[:2],
        dynamic_shapes=([dynamic] * 4, {0: torch.export.Dim("rois")}),
    )
    for case in (UNSEEN, replace(UNSEEN, rois=0)):
        assert_same_as_eager(program.module(), case, device)


def test_export_with_a_count_of_rois_that_depends_on_data(device):
    class Filtered(Pooler):
        def forward(self, input, rois):
            return super().forward(input, rois[rois[:, 1] > 0])

    program = torch.export.export(Filtered(), SEEN.tensors(device)[:2])
    inputs = SEEN.tensors(device)[:2]
    assert_exact(program.module()(*inputs), Filtered()(*inputs))
