"""Every registered operator, through torch's own checks and an export with dynamic sizes."""

import inspect

import pytest
import torch
from torch.export import Dim

import sceneops
from library.table import COMPILABLE, TABLE, Call, OneCall, ops, whole
from library.training_step import LAST_DERIVATIVES
from library.variants import FORMS, make_call
from support.compare import assert_agree, assert_all
from support.tensors import LAYOUTS


def one_key():
    """With more, where they lie in the slots could differ between opcheck's runs on CUDA."""
    state = ops.hash_create(3, 4, torch.int32, "cpu")
    ops.hash_insert_(*state, whole(3, 1, 3))
    return state[1:]


ONE_KEY = {
    "hash_resize": lambda n: (*one_key(), n),
    "hash_unpack": lambda _: (*ops.hash_pack(*one_key()), torch.int64),
}


# opcheck cannot differentiate results that start with integers, as grid_query's do.
WITHOUT_GRADIENTS = LAST_DERIVATIVES | {"grid_query"}


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("label", [*COMPILABLE, *FORMS])
def test_opcheck(device, label):
    call = make_call(label, device, TABLE | ONE_KEY)
    arguments = call.copies()
    if call.name not in WITHOUT_GRADIENTS and not call.operator._schema.is_mutable:
        arguments = call.changed(lambda x: x.requires_grad_(x.is_floating_point()))
    results = torch.library.opcheck(call.operator, (), arguments)
    assert set(results.values()) == {"SUCCESS"}


def permuted(tensor):
    return LAYOUTS["channels_last"](tensor) if tensor.dim() > 2 else tensor.t().contiguous().t()


@pytest.mark.parametrize("name", COMPILABLE)
def test_fake_results_have_the_real_strides_for_permuted_inputs(device, name):
    call = Call(name, device=device)
    arguments = call.changed(permuted)
    results = torch.library.opcheck(call.operator, (), arguments, test_utils="test_faketensor")
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", COMPILABLE)
def test_export_at_one_size_runs_at_another(device, name):
    seen, unseen = (OneCall(Call(name, rows, device)) for rows in (7, 30))
    sizes = tuple(
        {dim: Dim.DYNAMIC for dim in range(x.dim()) if x.size(dim) != other.size(dim)}
        for x, other in zip(seen.inputs(), unseen.inputs(), strict=True)
    )
    program = torch.export.export(seen, seen.inputs(), dynamic_shapes=(sizes,) if sizes else None)
    outcomes = []
    for module in (program.module(), seen):
        torch.manual_seed(0)
        outcomes.append(module(*unseen.inputs()))
    assert_all(assert_agree, *outcomes)


@pytest.mark.parametrize("name", [name for name in TABLE if callable(getattr(sceneops, name, 0))])
def test_python_function_has_the_names_and_defaults_of_the_schema(name):
    assert name in sceneops.__all__
    parameters = inspect.signature(getattr(sceneops, name)).parameters
    arguments = getattr(ops, name).default._schema.arguments
    assert list(parameters) == [argument.name for argument in arguments]
    for argument in arguments:
        default = parameters[argument.name].default
        if argument.has_default_value():
            assert argument.default_value in (default, [default, default])
        else:
            assert default is inspect.Parameter.empty
