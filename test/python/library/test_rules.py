"""Every registered operator, taken through the rules that all of them share."""

import math

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map_only

from library.table import COMPILABLE, TABLE, Call, strided
from library.training_step import TrainingStep
from library.variants import LABELS, make_call
from support.compare import assert_agree, assert_all, assert_identical
from support.running import deterministic_algorithms
from support.tensors import DTYPES, dtype_name

RANDOM = "grid_uniform_sample"
every_operator = pytest.mark.parametrize("name", TABLE)
every_repeatable_operator = pytest.mark.parametrize("name", sorted(set(TABLE) - {RANDOM}))
every_call = pytest.mark.parametrize("label", LABELS)
REFUSALS = ValueError, TypeError, RuntimeError


def test_the_table_is_complete():
    names = {schema.name for schema in torch._C._jit_get_all_schemas()}
    ours = {name.removeprefix("sceneops::") for name in names if name.startswith("sceneops::")}
    computing = {
        name for name in ours if not name.startswith(("_check_", "_built_", "_has_", "_optimizer_"))
    }
    assert computing == set(TABLE)


def reversed_strides(tensor):
    order = list(range(tensor.dim()))[::-1]
    return tensor.permute(order).contiguous().permute(order)


def unaligned(tensor):
    return tensor.new_ones(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


@every_repeatable_operator
def test_layouts_change_nothing(device, name):
    call = Call(name, device=device)
    for layout in (strided, reversed_strides, unaligned):
        assert_all(assert_agree, call.outcome(call.changed(layout)), call.outcome())


@every_repeatable_operator
def test_expanded_inputs(device, name):
    call = Call(name, device=device)
    fixed = {"grouping", "indices", "intrinsics", "world_to_camera", "sites"}
    if name == "invert_neighbors":  # Like repeated sites, its repeated rows are an error.
        fixed.add("neighbors")
    written = {entry.name for entry in call.operator._schema.arguments if entry.is_write}
    names = set(call.tensor_names()) - fixed - written
    expanded = call.changed(lambda x: x[:1].expand_as(x), names)
    expected = call.outcome(call.changed(lambda x: x[:1].expand_as(x).clone(), names))
    assert_all(assert_agree, call.outcome(expanded), expected)


@every_repeatable_operator
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=dtype_name)
def test_dtypes_agree(device, name, dtype):
    call = Call(name, device=device)
    names = call.tensor_names(with_owned=True)
    arguments = call.changed(lambda x: x.to(dtype) if x.is_floating_point() else x, names)
    if name == "_neighbor_index" and dtype == torch.float64:  # Its integers are float64's bits.
        assert_identical([call.outcome(arguments)[0].view(dtype)], [arguments["points"]])
    elif name.startswith("_indexed_") and dtype == torch.float64:
        with pytest.raises(TypeError, match="query must not be wider"):
            call.outcome(arguments)
    elif name in ("_grid_blend", "_grid_place_samples", "_knn_backward") and dtype.itemsize == 2:
        # These take values that are already in the type of the sums.
        with pytest.raises(TypeError, match=r"sceneops::.* must have .*dtype"):
            call.outcome(arguments)
    else:
        assert_all(assert_agree, call.outcome(arguments), call.outcome())


@pytest.mark.parametrize("name", COMPILABLE)
@pytest.mark.parametrize("rows", [0, 1])  # opcheck compares them at 9.
def test_fake_results_have_the_real_ones_form(device, name, rows):
    call = Call(name, rows, device)
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        fakes = call.outcome(tree_map_only(torch.Tensor, mode.from_tensor, call.arguments))
    for fake, real in zip(fakes, call.outcome(), strict=True):
        assert (fake.dtype, fake.device) == (real.dtype, real.device)
        for size, real_size in zip(fake.shape, real.shape, strict=True):
            assert isinstance(size, torch.SymInt) or size == real_size


def spoiled(call):
    """The arguments, with NaN and infinities in all but a camera's."""

    def spoil(tensor):
        if tensor.is_floating_point():
            chosen = tensor.view(-1)[1:9:3]
            chosen[:] = torch.tensor([math.nan, math.inf, -math.inf])[: len(chosen)]
        return tensor

    return call.changed(spoil, set(call.tensor_names()) - {"intrinsics", "world_to_camera"})


@every_repeatable_operator
def test_nan_and_inf_give_one_answer_on_every_device(device, name):
    call = Call(name)
    call.arguments = spoiled(call)
    expected = call.outcome()
    call.move(device)
    assert_all(assert_agree, call.outcome(), expected)


@every_operator
def test_a_wrong_rank_is_refused(device, name):
    call = Call(name, device=device)
    for argument in set(call.tensor_names(with_owned=True)) - {"tensors"}:  # hash_copy takes any.
        for reshape in (lambda x: x[None, None, None], lambda x: x.flatten()[0]):
            with pytest.raises(REFUSALS, match="sceneops::"):
                call.outcome(call.changed(reshape, [argument]))


@every_call
def test_inputs_are_left_unchanged(device, label):
    call = make_call(label, device)
    before = call.copies()
    TrainingStep(call).run()
    assert_identical(*(filter(torch.is_tensor, tree_leaves(x)) for x in (call.arguments, before)))


@every_call
def test_inference_mode(device, label):
    call = make_call(label, device)
    with torch.inference_mode():
        results = call.outcome()
    assert all(result.is_inference() for result in results)
    TrainingStep(call).assert_repeats(results, call.outcome())


def check_deterministic_mode(call):
    """The mode also fills new tensors with NaN, which shows an element that no kernel wrote."""
    step = TrainingStep(call)
    with deterministic_algorithms():
        results = step.run()
    step.assert_repeats(results, step.run())


@every_call
def test_deterministic_mode_changes_nothing(device, label):
    check_deterministic_mode(make_call(label, device))


@every_repeatable_operator
def test_deterministic_mode_changes_nothing_without_rows(device, name):
    check_deterministic_mode(Call(name, 0, device))


@pytest.mark.parametrize("name", [name for name in TABLE if name.endswith("_")])
def test_an_in_place_operator_reads_a_negative_view_and_refuses_to_write_one(device, name):
    def as_view(tensor):
        return torch._neg_view(-tensor) if tensor.is_floating_point() else tensor

    call = Call(name, device=device)
    written = {argument.name for argument in call.operator._schema.arguments if argument.is_write}
    read = set(call.tensor_names(with_owned=True)) - written
    assert_identical(call.outcome(call.changed(as_view, read)), call.outcome())
    for argument in written & {"storage", "embeddings"}:
        with pytest.raises(ValueError, match=f"{name}: {argument} must not be a negative"):
            call.outcome(call.changed(as_view, [argument]))
