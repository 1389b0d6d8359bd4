"""A map inside scripted, traced, compiled and exported modules, and in sceneops-run."""

import pytest
import torch
from torch import nn

from hash.oracle import column
from sceneops import ASHEngine, HashEmbedding, HashMap, HashSet
from support.running import saved_and_loaded

ops = torch.ops.sceneops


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


def test_values_move_with_every_scripted_resize(device):
    """TorchScript optimises a method after its first calls, and drops what seems to do nothing."""
    table = saved_and_loaded(torch.jit.script(HashMap(1, 1, 9, device)))
    keys = torch.arange(8, device=device).int()[:, None]
    table.insert(keys, keys.float())
    for first in range(1, 6):
        table.erase(keys[:first])
        table.resize(9 + first)
        assert torch.equal(table.default[table.engine.find(keys[first:])[0]], keys[first:].float())


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("way", ["trace", "freeze", "compile"])
def test_growth_in_other_forms(device, way):
    module, keys = Numbering(1, device, grow=True), column(5, 6, 7, 8, device=device)
    module = torch.compile(module) if way == "compile" else WAYS[way](module, keys[:1], keys[1:])
    for count in (2, 3, 4):
        assert module(keys[:count], keys[:1] + 9).tolist() == list(range(count))


def test_an_export_refuses_growth(device):
    keys = column(5, 6, 7, device=device)
    with pytest.raises(Exception, match="hash_insert_growing_"):
        exported(Numbering(1, device, grow=True), keys, keys + 9)


class TwoValues(nn.Module):
    """Its two tensors of rows start equal, which tempts freezing to merge them."""

    def __init__(self, device):
        super().__init__()
        self.table = HashMap(1, [1, 1], 2, device, grow=True)

    def forward(self, keys):
        self.table.insert(keys, [keys.float(), -keys.float()])
        return torch.cat(self.table.lookup(keys)[2], 1)


def test_a_frozen_map_keeps_its_values_apart(device):
    module = WAYS["freeze"](TwoValues(device))
    for count in range(1, 6):
        keys = column(*range(1, count + 1), device=device)
        assert module(keys).equal(torch.cat([keys, -keys], 1).float())


class Counting(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.members = HashSet(1, 1, device)

    def forward(self, keys):
        self.members.reserve(self.members.engine.capacity_for(keys))
        self.members.insert(keys)
        self.members.resize(self.members.size() + keys.size(0))
        return torch.zeros(self.members.size(), self.members.capacity)


def test_a_trace_freezes_no_count(device):
    keys = column(*range(9), device=device)
    module = saved_and_loaded(torch.jit.trace(Counting(device), keys[:2], check_trace=False))
    assert module(keys[2:]).shape == (9, 16)
