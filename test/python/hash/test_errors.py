"""Bad input gets an error that names the argument, and changes nothing."""

import math

import pytest
import torch

from hash.oracle import buffers, column
from sceneops import ASHEngine
from support.compare import assert_identical

pytestmark = pytest.mark.filterwarnings("ignore:keys are converted")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 4), "dim must lie between 1"),
        ((1, 0), "capacity must lie between 1"),
        ((1, 2**31), "capacity must lie between 1 and 2147483645"),
        ((1, 4, "cpu", torch.float32), "dtype must be int32 or int64, but got float32"),
    ],
)
def test_bad_constructor_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ASHEngine(*arguments)


def insert(engine, values, storage):
    engine.insert(column(8, 9), {"a": values}, {"a": storage.to(engine.device)})


def without_a_row(engine, name):
    state = dict(engine.named_buffers())
    state[name] = state[name][1:]
    torch.ops.sceneops.hash_insert_(*state.values(), column(8).to(engine.device))


CALLS = {
    r"query must have shape \(N, 1\), but got \[2\]": lambda e: e.find(torch.zeros(2).int()),
    r"query must have shape \(N, 1\), but got \[1, 2\]": lambda e: e.erase(column(1, 2).T),
    "fit the keys' dtype, int32, but got nan": lambda e: e.insert_keys(torch.tensor([[math.nan]])),
    "fit the keys' dtype, int32, but got 2.1": lambda e: e.erase(torch.tensor([[1], [2.0**31]])),
    "query must have a real dtype": lambda e: e.find(torch.zeros(1, 1, dtype=torch.complex64)),
    "values must have 2 rows": lambda e: insert(e, torch.zeros(3), torch.zeros(4)),
    r"rows of shape \[5\]": lambda e: insert(e, torch.zeros(2, 4), torch.zeros(4, 5)),
    "values must have the dtype": lambda e: insert(e, torch.zeros(2), torch.zeros(4).double()),
    "each of the 4 indices": lambda e: insert(e, torch.zeros(2), torch.zeros(3)),
    "storage must be contiguous": lambda e: insert(e, torch.zeros(2, 2), torch.zeros(2, 4).T),
    "the same names": lambda e: e.insert(column(8), {"a": torch.zeros(1)}, {}),
    "capacity must hold the map's 2 keys": lambda e: e.resize(1),
    "capacity must lie between 1": lambda e: e.resize(0),
    "or neither": lambda e: e.resize(8, {}),
    "new_storage must have 8 rows": lambda e: e.resize(8, {"a": e.heap}, {"a": e.heap}),
    r"slots must have shape \[8, 2\]": lambda e: without_a_row(e, "slots"),
    r"live must have shape \[4\]": lambda e: without_a_row(e, "live"),
    r"heap must have shape \[4\]": lambda e: without_a_row(e, "heap"),
    r"meta must have shape \[5\]": lambda e: without_a_row(e, "meta"),
}


@pytest.mark.parametrize("message", CALLS)
def test_bad_call(device, message):
    engine = ASHEngine(1, 4, device)
    engine.insert_keys(column(1, 2))
    before = buffers(engine)
    with pytest.raises((ValueError, TypeError), match=message):
        CALLS[message](engine)
    assert_identical(buffers(engine), before)


def test_later_format_is_named(device):
    engine = ASHEngine(1, 4, device)
    engine.meta[0] += 1
    for call in (engine.size, lambda: engine.insert_keys(column(1))):
        with pytest.raises(RuntimeError, match="format version 3, but this sceneops reads"):
            call()
