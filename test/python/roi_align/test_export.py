"""Every way to capture a model that uses the operator, run again at sizes it has not seen."""

import inspect
from dataclasses import replace

import pytest
import torch
from torch import nn

import sceneops
from roi_align.cases import Case
from support.compare import assert_all, assert_exact
from support.running import output_and_gradients, saved_and_loaded

SEEN, UNSEEN = Case((2, 7, 11, 19), 6), Case((3, 8, 13, 9), 10)

# Saved models depend on these, and converted ones on their being torchvision's.
SCHEMAS = {
    "roi_align": "(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
    "SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
    "_roi_align_backward": "(Tensor grad, Tensor rois, float spatial_scale, SymInt pooled_height, "
    "SymInt pooled_width, SymInt batch_size, SymInt channels, SymInt height, SymInt width, "
    "int sampling_ratio, bool aligned) -> Tensor",
}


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


@pytest.mark.parametrize("name", SCHEMAS)
def test_schema(name):
    assert str(getattr(torch.ops.sceneops, name).default._schema) == (
        f"sceneops::{name}{SCHEMAS[name]}"
    )


def test_python_function_has_the_names_of_the_schema():
    arguments = torch.ops.sceneops.roi_align.default._schema.arguments
    assert list(inspect.signature(sceneops.roi_align).parameters) == [a.name for a in arguments]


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


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_opcheck(layout, device):
    case = Case(layout=layout)
    input, rois, grad = case.tensors(device)
    ops, options = torch.ops.sceneops, case.options
    torch.library.opcheck(ops.roi_align.default, (input.requires_grad_(), rois, *options))
    torch.library.opcheck(
        ops._roi_align_backward.default,
        (grad.requires_grad_(), rois, *options[:3], *case.shape, *options[3:]),
    )
