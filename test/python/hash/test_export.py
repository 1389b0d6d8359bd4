"""A map inside scripted, traced, compiled and exported modules, and in sceneops-run."""

import pytest
import torch
from torch import nn

from hash.oracle import column, diagonal, lists
from sceneops import ASHEngine, HashEmbedding, HashMap, HashSet
from support.running import saved_and_loaded

ops = torch.ops.sceneops
STATE = "Tensor(a!) slots, Tensor(b!) keys, Tensor(c!) live, {} heap, Tensor(e!) meta, Tensor query"
# Saved models name these arguments and leave the defaults out: a change here breaks their files.
SCHEMAS = {
    "hash_find": "(Tensor slots, Tensor keys, Tensor meta, Tensor query) "
    "-> (Tensor index, Tensor found)",
    "hash_insert_": f"({STATE.format('Tensor')}, bool check=True) "
    "-> (Tensor index, Tensor is_new, Tensor ok)",
    "hash_erase_": f"({STATE.format('Tensor(d!)')}) -> (Tensor index, Tensor erased)",
    "hash_resize": "(Tensor keys, Tensor live, Tensor heap, Tensor meta, int capacity, "
    "bool compact=True) -> (Tensor slots, Tensor keys, Tensor live, Tensor heap, Tensor meta)",
}


class Numbering(nn.Module):
    """Ignores what its mutations return, which tempts a compiler to delete them."""

    def __init__(self, capacity, device, grow=False):
        super().__init__()
        self.engine = ASHEngine(1, capacity, device, grow=grow)

    def forward(self, added, removed):
        self.engine.erase(removed)
        self.engine.insert_keys(added)
        return self.engine.find(added)[0]


def exported(module, *inputs):
    sizes = [{0: torch.export.Dim.DYNAMIC}] * len(inputs)
    return torch.export.export(module, inputs, dynamic_shapes=sizes).run_decompositions().module()


def traced(module, *inputs):
    result = saved_and_loaded(torch.jit.trace(module, inputs, check_trace=False))
    ops.hash_clear_(*result.buffers())
    return result


WAYS = {
    "script": lambda module, *_: saved_and_loaded(torch.jit.script(module)),
    "freeze": lambda module, *_: saved_and_loaded(
        torch.jit.freeze(torch.jit.script(module.eval()))
    ),
    "trace": traced,
    "compile": lambda module, *_: torch.compile(module, fullgraph=True, dynamic=True),
    "export": exported,
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_schema(name):
    expected = torch._C.parse_schema(f"sceneops::{name}{SCHEMAS[name]}")
    assert str(getattr(ops, name).default._schema) == str(expected)


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("way", WAYS)
def test_keys_stay_from_call_to_call(device, way):
    def keys(*values):
        return column(*values, device=device)

    module = WAYS[way](Numbering(4, device), keys(1, 2), keys(3, 4, 5))
    assert module(keys(5, 2, 5), keys(0, 0)).tolist() == [0, 1, 0]
    assert module(keys(9, 2), keys(0, 0)).tolist() == [2, 1]
    assert module(keys(7, 9), keys(5, 0, 0)).tolist() == [0, 2]
    with pytest.raises(RuntimeError, match="capacity 4, but this insert needs 6"):
        module(keys(3, 4, 6), keys(0, 0))
    assert module(keys(7, 2, 9, 3), keys(0, 0)).tolist() == [0, 1, 2, 3]


def test_exported_buffers_load_strictly(device):
    module, keys = Numbering(4, device), column(5, 2, device=device)
    module(keys, keys)
    reloaded = Numbering(4, device)
    reloaded.load_state_dict(torch.export.export(module, (keys, keys + 1)).state_dict)
    assert reloaded.engine.keys().tolist() == [[5], [2]]


def test_saved_script_grows(device):
    module = saved_and_loaded(torch.jit.script(Numbering(1, device, grow=True)))
    assert module(column(5, 6, 7), column(0)).tolist() == [0, 1, 2]
    assert saved_and_loaded(module)(column(8, 6), column(0)).tolist() == [3, 1]


def test_scripted_set_and_embedding(device):
    members = saved_and_loaded(torch.jit.script(HashSet(1, 1, device, grow=True)))
    members.insert(column(1, 2))
    assert members.find(column(2, 3)).tolist() == [True, False]
    table = saved_and_loaded(torch.jit.script(HashEmbedding(1, 1, 2, device, grow=True)))
    table.spatial_init_(column(1, 2))
    table(column(2, 3)).sum().backward()
    assert table.embedding.grad.tolist() == [[0, 0], [1, 1]]


def test_scripted_verify_raises(device):
    engine = torch.jit.script(ASHEngine(1, 4, device))
    engine.heap.zero_()
    with pytest.raises(RuntimeError, match="corrupt"):
        engine.verify()


class Remembering(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.table = HashMap(1, {"a": 1}, 8, device)

    def forward(self, keys, values):
        self.table.insert(keys, {"a": values})
        return self.table.lookup(keys)[2]["a"]


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("way", ["script", "compile", "export"])
def test_values_stay_from_call_to_call(device, way):
    keys, values = column(1, 2, 1, device=device), torch.tensor([[1.0], [2], [3]], device=device)
    module = WAYS[way](Remembering(device), keys, values)
    assert module(keys, values).flatten().tolist() == [1, 2, 1]
    assert module(keys + 1, values + 10).flatten().tolist() == [2, 12, 2]


def test_runner_inserts_into_a_saved_map(device, runner):
    module = Numbering(4, "cpu")
    module(column(5, 2), column(0))
    (indices,) = runner(torch.jit.script(module), column(9, 2, 7), column(5), "--device", device)
    assert indices.tolist() == [0, 1, 2]


@pytest.mark.usefixtures("fresh_compiler")
def test_opcheck(device):
    # No two keys meet in a table this empty, so the slots are the same on every run.
    engine, query = ASHEngine(2, 4000, device), diagonal(6, 2, device)
    engine.insert_keys(query[:3])
    slots, keys, live, heap, meta = state = tuple(engine.buffers())
    values, storage = [torch.randn(6, 2, device=device)], [torch.randn(4000, 2, device=device)]
    calls = {
        ops.hash_find: (slots, keys, meta, query),
        ops.hash_insert_: (*state, query),
        ops.hash_insert_values_: (*state, query, values, storage),
        ops.hash_erase_: (*state, query),
        ops.hash_erase_values_: (*state, query, storage),
        ops.hash_clear_: state,
        ops.hash_items: (keys, live),
        ops.hash_counts: (keys, meta),
        ops.hash_capacity_for: (slots, keys, meta, query),
        ops.hash_resize: (keys, live, heap, meta, 5000),
        ops.hash_compact_values: (keys, live, 6, storage, values),
        ops.hash_pack: state[1:],
        ops.hash_unpack: (*ops.hash_pack(*state[1:]), torch.int64),
        ops.hash_verify: state,
    }
    for operator, arguments in calls.items():
        torch.library.opcheck(operator.default, arguments)
    assert lists(engine.items()) == (query[:3].tolist(), [0, 1, 2])


def test_values_move_with_every_scripted_resize(device):
    """TorchScript optimises a method after its first calls, and drops what seems to do nothing."""
    table = saved_and_loaded(torch.jit.script(HashMap(1, 1, 9, device)))
    keys = torch.arange(8, device=device).int()[:, None]
    table.insert(keys, keys.float())
    for first in range(1, 6):
        table.erase(keys[:first])
        table.resize(9 + first)
        assert torch.equal(table.default[table.engine.find(keys[first:])[0]], keys[first:].float())
