"""Every way to capture a model that uses the operators, run again at a size it has not seen."""

import inspect

import pytest
import torch

import sceneops
from support.compare import assert_identical
from support.running import saved_and_loaded
from voxel import samples
from voxel.calls import results_and_gradient
from voxel.samples import COARSE

GRID = "Tensor points, float[] voxel_size, float[] point_range"
VOXELS = "Tensor voxels, Tensor coors, Tensor num_points, Tensor point_to_voxel"
GROUPS = "Tensor voxel_coors, Tensor num_points, Tensor point_to_voxel"
# Saved models name these arguments and leave the defaults out: a change here breaks their files.
SCHEMAS = {
    "voxelize_dynamic": f"({GRID}) -> Tensor",
    "voxelize": f"({GRID}, int max_points, int max_voxels) -> ({VOXELS})",
    "voxelize_padded": f"({GRID}, int max_points, int max_voxels) -> ({VOXELS}, Tensor count)",
    "dynamic_scatter": '(Tensor feats, Tensor coors, str reduce="max") '
    f"-> (Tensor voxel_feats, {GROUPS})",
    "group_points": f"(Tensor coors) -> ({GROUPS}, Tensor order, Tensor offsets)",
    "reduce_groups": '(Tensor feats, Tensor[] grouping, str reduce="max") -> Tensor',
    "gather_voxels": "(Tensor voxel_feats, Tensor[] grouping) -> Tensor",
    "scatter_pillars": "(Tensor features, Tensor coors, SymInt batch_size, SymInt height, "
    "SymInt width, bool channels_last=False) -> Tensor",
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_schema_and_python_function(name):
    schema = getattr(torch.ops.sceneops, name).default._schema
    assert str(schema) == f"sceneops::{name}{SCHEMAS[name]}"
    parameters = inspect.signature(getattr(sceneops, name)).parameters
    assert list(parameters) == [argument.name for argument in schema.arguments]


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


def test_opcheck(device):
    def leaf(*shape):
        return torch.randn(shape, device=device, requires_grad=True)

    ops, coors = torch.ops.sceneops, samples.coordinates(30).to(device)
    grouping = list(sceneops.group_points(coors))
    voxels, pillars = len(grouping[0]), samples.pillars((2, 9), 2, 4, 5).to(device)
    feats = leaf(30, 4).detach()
    maxima = ops.reduce_groups(feats, grouping)
    for op, arguments in [
        (ops.voxelize_dynamic, (leaf(30, 4), *COARSE)),
        (ops.voxelize, (leaf(30, 4), *COARSE, 2, 9)),
        (ops.voxelize_padded, (leaf(2, 30, 4), *COARSE, 2, 9)),
        (ops.dynamic_scatter, (leaf(30, 4), coors)),
        (ops.group_points, (coors,)),
        (ops.reduce_groups, (leaf(30, 4), grouping, "mean")),
        (ops.gather_voxels, (leaf(voxels, 4), grouping)),
        (ops.scatter_pillars, (leaf(2, 9, 3), pillars, 2, 4, 5, True)),
        (ops._reduce_max_backward, (leaf(voxels, 4), feats, maxima, grouping)),
        (ops._scatter_pillars_backward, (leaf(2, 3, 4, 5), pillars)),
    ]:
        torch.library.opcheck(op.default, arguments)
