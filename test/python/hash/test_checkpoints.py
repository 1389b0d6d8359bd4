"""Saving, loading, copying and moving a map, and what a damaged one does."""

import copy
import io
import pickle

import pytest
import torch

from hash.oracle import LAYOUTS, buffers, column, diagonal, lists, universe
from sceneops import ASHEngine, HashMap
from support.compare import assert_identical
from support.running import saved_and_loaded

BUFFERS = ["slots", "stored_keys", "live", "heap", "meta"]


def used_engine(device, dim=2, dtype=torch.int32):
    engine, keys = ASHEngine(dim, 20, device, dtype), diagonal(15, dim).to(dtype)
    engine.insert_keys(keys)
    engine.erase(keys[[7, 2, 11]])
    return engine


def assert_same_future(engine, original):
    """The same keys and indices, and the same free ones in the same order."""
    fresh = (100 + diagonal(8, engine.dim)).to(engine.stored_keys.dtype)
    assert lists(engine.items()) == lists(original.items())
    assert lists(engine.assign(fresh)) == lists(original.assign(fresh))
    engine.verify()


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, map_location="cpu")


@pytest.mark.parametrize(("dim", "dtype"), LAYOUTS)
@pytest.mark.parametrize("form", ["eager", "scripted", "compact", "torch-ash"])
def test_loading_replaces_the_keys(device, dim, dtype, form):
    original = used_engine(device, dim, dtype)
    entries = (torch.jit.script(original) if form == "scripted" else original).state_dict()
    if form in ("compact", "torch-ash"):
        entries = original.compact_state_dict()
    if form == "torch-ash":
        del entries["_version"]
    engine = ASHEngine(dim, 20, device, dtype)
    engine.insert_keys(-diagonal(20, dim).to(dtype))
    engine.load_state_dict(through_a_file(entries), strict=True)
    assert_same_future(engine, original)


def test_compact_form(device):
    engine = ASHEngine(1, 4, device)
    engine.insert_keys(column(7, 8, 9))
    engine.erase(column(8))
    entries = engine.compact_state_dict()
    assert {name: (entry.dtype, entry.tolist()) for name, entry in entries.items()} == {
        "_heap": (torch.int32, [0, 2, 1, 3]),
        "_keys": (torch.int32, [[7], [9], [0], [0]]),
        "_indices": (torch.int64, [0, 2, 0, 0]),
        "_size": (torch.int32, [2]),
        "_version": (torch.int32, [1]),
    }
    assert list(engine.state_dict()) == BUFFERS


def home_slot(words, slots):
    """The hash function as docs/map-state.md gives it."""
    state, words = 0x243F6A8885A308D3, [*words, 0]
    for low, high in zip(words[::2], words[1::2], strict=False):
        state = (state ^ (high << 32 | low)) * 0x9E3779B97F4A7C15 % 2**64
        state ^= state >> 32
    state = state * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 29) * 0x94D049BB133111EB % 2**64
    return (state >> 32) * slots >> 32, state % 2**32


@pytest.mark.parametrize(("dim", "dtype"), [*LAYOUTS, (2, torch.int32), (4, torch.int64)])
def test_slots_keep_the_format_that_saved_models_hold(device, dim, dtype):
    engine, key = ASHEngine(dim, 5000, device, dtype), universe(20, dim, dtype)[-1:]
    engine.insert_keys(key)
    words = key.view(torch.uint32)[0].tolist()
    inline = next((count for count in (1, 3, 7) if len(words) <= count), len(words))
    words += [0] * (inline - len(words))
    slot, tag = home_slot(words, 10_000)
    assert engine.slots[slot].view(torch.uint32).tolist() == [2, *(words if inline < 8 else [tag])]
    assert engine.meta.tolist() == [0x5CE9E0B5_00000002, 1, 0, 1, 0]


def test_keys_that_all_collide_fill_the_capacity(device):
    colliding = [key for key in range(40_000) if home_slot([key], 200)[0] == 199][:130]
    engine = ASHEngine(1, 100, device)
    engine.insert_keys(column(*colliding[:100]))
    engine.erase(column(*colliding[:30]))
    engine.insert_keys(column(*colliding[100:]))
    assert engine.find(column(*colliding))[1].tolist() == [False] * 30 + [True] * 100
    engine.verify()


def test_torch_ash_checkpoint_with_stale_rows(device):
    table = HashMap(1, 1, 4, device)
    entries = {
        "default": torch.tensor([[10.0], [11], [12], [13]]),
        "engine._heap": torch.tensor([3, 3, 2, 0], dtype=torch.int32),
        "engine._keys": column(50, 60, 50, -7),
        "engine._indices": torch.tensor([3, 1, 99, -1]),
        "engine._size": torch.tensor([2], dtype=torch.int32),
    }
    table.load_state_dict(entries, strict=True)
    assert table.lookup(column(50, 60, -7))[2].flatten().tolist() == [13, 11, 0]
    assert table.engine.assign(column(1, 2))[0].tolist() == [2, 0]


COPIES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda engine: pickle.loads(pickle.dumps(engine)),
    "jit": lambda engine: saved_and_loaded(torch.jit.script(engine)),
    "to": lambda engine: torch.nn.ModuleList([copy.deepcopy(engine)]).cpu().half()[0],
}


@pytest.mark.parametrize("how", COPIES)
def test_copies_keep_the_keys(device, how):
    original = used_engine(device)
    assert_same_future(COPIES[how](original), original)


def test_loading_into_a_map_made_on_meta(device):
    original, engine = used_engine(device), ASHEngine(2, 20, "meta")
    engine.load_state_dict(original.state_dict(), assign=True)
    assert engine.device.type == device
    assert_same_future(engine, original)


def test_only_a_growing_map_takes_another_capacity(device):
    original = HashMap(1, 2, 2, device, grow=True)
    original.insert(column(1, 2, 3), torch.randn(3, 2))
    table = HashMap(1, 2, 2, device, grow=True)
    table.load_state_dict(original.state_dict())
    assert lists(table.entries()) == lists(original.entries())
    with pytest.raises(RuntimeError, match=r"is \(4, 1\), but this map's is \(2, 1\)"):
        HashMap(1, 2, 2, device).load_state_dict(original.state_dict())


def changed(tensor, place, value):
    tensor = tensor.clone()
    tensor[place] = value
    return tensor


DAMAGE = {
    "size too large": ("_size", lambda x: x + 100, "size lies outside"),
    "size negative": ("_size", lambda x: -x, "size lies outside"),
    "index too large": ("_indices", lambda x: changed(x, 0, 2**32), "index lies outside"),
    "index twice": ("_indices", lambda x: changed(x, 0, x[1]), "do not cover"),
    "free index in use": ("_heap", lambda x: changed(x, -1, 0), "do not cover"),
    "free index negative": ("_heap", lambda x: changed(x, -1, -5), "index lies outside"),
    "key twice": ("_keys", lambda x: changed(x, 0, x[1]), "key twice"),
    "key too large": ("_keys", lambda x: x.long() + 2**40, "fit the keys' dtype"),
    "keys truncated": ("_keys", lambda x: x[:-1], "capacity, dim"),
    "heap truncated": ("_heap", lambda x: x[:-1], "heap must have shape"),
    "float indices": ("_indices", lambda x: x.float(), "indices must have dtype int64"),
    "no tensor": ("_size", lambda _: 3, "must be a tensor"),
    "later version": ("_version", lambda x: x + 1, "format version"),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_damaged_checkpoint_is_refused_and_changes_nothing(device, fault):
    table = HashMap(1, 1, 8, device)
    table.insert(column(1, 2, 3), torch.randn(3, 1))
    before, entries = buffers(table), table.compact_state_dict()
    name, damage, message = DAMAGE[fault]
    entries[f"engine.{name}"] = damage(entries[f"engine.{name}"])
    entries["default"] = entries["default"] + 1
    with pytest.raises(RuntimeError, match=message):
        table.load_state_dict(entries)
    assert_identical(buffers(table), before)


def test_missing_and_unexpected_entries(device):
    engine = used_engine(device)
    assert engine.load_state_dict({"other": 1}, strict=False) == (BUFFERS, ["other"])
    assert engine.size() == 12
    for entries, name in ((engine.state_dict(), "heap"), (engine.compact_state_dict(), "_heap")):
        del entries[name]
        with pytest.raises(RuntimeError, match=f"lacks {name}"):
            engine.load_state_dict(entries, strict=False)


@pytest.mark.kernels
@pytest.mark.parametrize(("dim", "dtype"), LAYOUTS)
@pytest.mark.parametrize("name", ["slots", "stored_keys", "live", "heap", "meta"])
@pytest.mark.parametrize("garbage", [(-(2**31), 2**31), (-3, 3), (1, 2)], ids=str)
def test_garbage_in_a_buffer_is_found_and_does_no_harm(device, dim, dtype, name, garbage):
    engine = used_engine(device, dim, dtype)
    buffer = getattr(engine, name)
    buffer.copy_(torch.randint(*garbage, buffer.shape))
    with pytest.raises(RuntimeError, match="corrupt"):
        engine.verify()
    with pytest.raises(RuntimeError, match="corrupt"):
        ASHEngine(dim, 20, device, dtype).load_state_dict(dict(engine.named_buffers()))

    keys = diagonal(19, dim).to(dtype)
    for method in (engine.find, engine.assign, engine.erase, engine.assign, engine.find):
        try:
            results = method(keys)
        except RuntimeError as error:
            assert "corrupt" in str(error) or "capacity" in str(error)  # noqa: PT017
        else:
            assert results is None or 0 <= results[0].min() <= results[0].max() < 20


def test_table_with_no_empty_slot_is_prompt(device):
    engine, keys = ASHEngine(3, 500_000, device), diagonal(500_000, 3, device)
    engine.insert_keys(keys[:100])
    engine.slots.fill_(1)
    assert not engine.find(keys)[1].any()
    engine.erase(keys)
    with pytest.raises(RuntimeError, match="corrupt"):
        engine.insert_keys(keys)


def test_damaged_rows_leave_the_keys_too(device):
    table, other = HashMap(1, 1, 8, device), HashMap(1, 1, 8, device)
    table.insert(column(7), torch.ones(1, 1))
    before, entries = buffers(table), other.state_dict()
    entries["default"] = entries["default"][:3]
    with pytest.raises(RuntimeError, match="size mismatch for default"):
        table.load_state_dict(entries)
    assert_identical(buffers(table), before)


def test_keys_never_load_over_the_rows_of_other_keys(device):
    table, other = HashMap(1, 1, 8, device), HashMap(1, 1, 8, device)
    table.insert(column(7), torch.ones(1, 1))
    other.insert(column(8), torch.ones(1, 1))
    keys_alone = other.engine.state_dict(prefix="engine.")
    with pytest.raises(RuntimeError, match="would get other keys' rows"):
        table.engine.load_state_dict(other.engine.state_dict())
    with pytest.raises(RuntimeError, match="would get other keys' rows"):
        table.load_state_dict(keys_alone, strict=False)
    assert lists(table.entries()) == ([[7]], [0], [[1]])
    table.clear()
    table.load_state_dict(keys_alone, strict=False)
    assert lists(table.entries()) == ([[8]], [0], [[0]])


def test_hooks_run_once_and_before_the_checks(device):
    original, table = HashMap(1, 1, 8, device), HashMap(1, 1, 2, device, grow=True)
    original.insert(column(7), torch.full((1, 1), 5.0))
    entries = original.compact_state_dict()
    entries["old"], entries["engine.count"] = entries.pop("default"), entries.pop("engine._size")

    def rename(old, new):
        return lambda _, found, prefix, *__: found.update({prefix + new: found.pop(prefix + old)})

    table.register_load_state_dict_pre_hook(rename("old", "default"))
    table.engine.register_load_state_dict_pre_hook(rename("count", "_size"))
    table.load_state_dict(entries)
    assert lists(table.entries()) == ([[7]], [0], [[5]])


@pytest.mark.kernels
def test_rebuilding_finds_a_key_held_twice(device):
    engine, keys = ASHEngine(1, 50_000, device), diagonal(25_001, 1)
    engine.insert_keys(keys)
    engine.erase(keys[1:])
    engine.live.fill_(True)
    with pytest.raises(RuntimeError, match="corrupt"):  # noqa: PT012 - CUDA raises later.
        engine.erase(keys[:1])
        engine.size()
