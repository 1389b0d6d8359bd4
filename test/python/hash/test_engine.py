"""The engine against a dictionary, and the cases that break other maps."""

import random

import pytest
import torch

from hash.oracle import LAYOUTS, DictionaryMap, buffers, column, diagonal, lists, universe
from sceneops import ASHEngine
from support.compare import assert_identical


def assert_holds_in_order(engine, keys):
    indices, masks = engine.find(keys)
    assert masks.all()
    assert torch.equal(indices.cpu(), torch.arange(len(keys)))
    assert engine.size() == len(keys)


def test_indices_follow_first_occurrence(device):
    engine = ASHEngine(1, 8, device)
    indices, is_new, ok = engine.assign(column(5, 2, 5, 9, 2))
    assert indices.tolist() == [0, 1, 0, 2, 1]
    assert is_new.tolist() == [True, True, False, True, False]
    assert ok
    assert lists(engine.find(column(9, 7))) == ([2, 0], [True, False])


def test_every_small_capacity_fills_exactly(device):
    for capacity in range(1, 65):
        engine, keys = ASHEngine(3, capacity, device), diagonal(capacity, 3)
        engine.insert_keys(keys)
        assert_holds_in_order(engine, keys)


@pytest.mark.parametrize("dim", [1, 2, 3, 4, 5, 8])
def test_full_map_with_each_key_three_times(device, dim):
    engine, keys = ASHEngine(dim, 100_000, device), diagonal(100_000, dim, device)
    engine.insert_keys(keys.repeat(3, 1))
    assert_holds_in_order(engine, keys)
    assert torch.equal(engine.keys(), keys)
    engine.erase(keys[::2])
    assert engine.size() == 50_000
    engine.erase(keys)
    assert engine.size() == 0
    assert [tensor.shape for tensor in engine.items()] == [(0, dim), (0,)]


@pytest.mark.parametrize("capacity", [1000, 2000, 10_000])
def test_resize_carries_external_values(device, capacity):
    engine, keys = ASHEngine(3, 1500, device), diagonal(1500, 3, device)
    values = {"id": keys[:, 0].long(), "colour": torch.randn(1500, 2, 3, device=device)}
    old = {name: torch.zeros_like(rows) for name, rows in values.items()}
    new = {name: rows.new_zeros(capacity, *rows.shape[1:]) for name, rows in values.items()}
    engine.insert(keys, values, old)
    engine.erase(keys[:500])
    engine.resize(capacity, old, new)
    assert engine.capacity == capacity
    assert_holds_in_order(engine, keys[500:])
    for name, rows in values.items():
        assert torch.equal(new[name][:1000], rows[500:])


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.complex128])
@pytest.mark.parametrize("width", [0, 1, 3, 4, 300])
def test_first_value_wins(device, dtype, width):
    engine = ASHEngine(1, 4, device)
    values = torch.randint(1, 99, (5, 2 * width), device=device).to(dtype)[:, ::2]
    storage = {"a": values.new_zeros(4, width)}
    engine.insert(column(5, 2, 5, 9, 2), {"a": values}, storage)
    engine.insert(column(2, 9), {"a": values[:2]}, storage)
    assert torch.equal(storage["a"][:3], values[[0, 1, 3]])
    assert (storage["a"][3] == 0).all()


def test_values_and_keys_may_be_views_of_the_storage(device):
    engine = ASHEngine(1, 1000, device)
    storage = torch.arange(1000.0, device=device)
    engine.insert_keys(column(-1))
    engine.insert(diagonal(999, 1), {"a": storage[:999]}, {"a": storage})
    assert torch.equal(storage[1:].cpu(), torch.arange(999.0))
    engine.erase(engine.stored_keys)
    assert engine.size() == 0


@pytest.mark.kernels
@pytest.mark.parametrize(("dim", "dtype"), LAYOUTS)
@pytest.mark.parametrize("capacity", [1, 5, 64, 1500])
def test_mixed_history_matches_a_dictionary(device, dim, dtype, capacity):
    choices = random.Random(capacity)
    pool = universe(2 * capacity + 6, dim, dtype)
    engine, expected = ASHEngine(dim, capacity, device, dtype), DictionaryMap(capacity)
    for _ in range(120):
        keys = pool[torch.randint(len(pool), (choices.randint(0, capacity + 2),))]
        keys = keys[torch.randint(max(len(keys), 1), (choices.choice([1, 3]) * len(keys),))]
        action = choices.random()
        if action < 0.55 and expected.need(keys) <= expected.capacity:
            assert lists(engine.assign(keys)[:2]) == expected.insert(keys)
        elif action < 0.55:
            before = buffers(engine)
            message = f"capacity {expected.capacity}, but this insert needs {expected.need(keys)} "
            with pytest.raises(RuntimeError, match=message):
                engine.insert_keys(keys)
            assert_identical(buffers(engine), before)
        else:
            name, arguments = "erase", [keys]
            if action > 0.99:
                name, arguments = "clear", []
            elif action > 0.96:
                name, arguments = "resize", [max(len(expected.indices), capacity)]
            elif action > 0.94:
                name, arguments = "reserve", [capacity + 3]
            getattr(engine, name)(*arguments)
            getattr(expected, name)(*arguments)
        assert lists(engine.find(pool)) == expected.find(pool)
    assert lists(engine.items()) == expected.items()
    engine.verify()


@pytest.mark.kernels
@pytest.mark.parametrize("dim", range(1, 9))
def test_keys_that_differ_in_one_word_are_distinct(device, dim):
    """At each width that the CPU has a loop for, through an undone insert and a rebuild."""
    steps = torch.arange(1, 41, dtype=torch.int32)[:, None, None]
    keys = (steps * torch.eye(dim, dtype=torch.int32)).flatten(0, 1) - 1
    engine = ASHEngine(dim, len(keys), device)
    assert not engine.assign(torch.cat([keys, keys[:1] - 1]), check=False)[2]
    engine.insert_keys(keys.repeat(2, 1))
    assert_holds_in_order(engine, keys)
    engine.erase(keys[10:])
    assert_holds_in_order(engine, keys[:10])
    assert not engine.find(keys[10:])[1].any()
    engine.verify()


def test_churn_leaves_all_of_the_capacity(device):
    engine = ASHEngine(1, 1, device)
    keys = torch.arange(10_000, dtype=torch.int32, device=device).view(-1, 1, 1)
    for key in keys:
        engine.insert_keys(key, check=False)
        engine.erase(key)
    engine.insert_keys(column(7))
    assert lists(engine.find(column(7, 8))) == ([0, 0], [True, False])
    assert engine.failed_inserts() == 0


def test_overflow_changes_nothing_until_resized(device):
    engine = ASHEngine(1, 4, device)
    engine.insert_keys(column(0, 1, 2))
    with pytest.raises(RuntimeError, match=r"capacity 4, but this insert needs 6 \(3 keys held"):
        engine.insert_keys(column(3, 4, 5))
    assert_holds_in_order(engine, column(0, 1, 2))
    engine.resize(8)
    engine.insert_keys(column(3, 4, 5))
    assert_holds_in_order(engine, column(*range(6)))


@pytest.mark.kernels
@pytest.mark.parametrize(("capacity", "count"), [(2, 3), (100, 50_000), (5000, 50_000)])
def test_unchecked_overflow_is_counted(device, capacity, count):
    engine, storage = ASHEngine(2, capacity, device), torch.zeros(capacity, device=device)
    keys = diagonal(count, 2, device)
    indices, is_new, ok = engine.assign(keys, check=False)
    assert not ok
    assert not (is_new.any())
    assert not (indices.any())
    engine.insert(keys, {"a": torch.ones(count, device=device)}, {"a": storage}, check=False)
    assert (engine.size(), engine.failed_inserts(), storage.sum()) == (0, 2, 0)
    engine.verify()


def test_growth_keeps_indices(device):
    engine, keys = ASHEngine(2, 4, device, grow=True), diagonal(100, 2)
    engine.insert_keys(keys[:3])
    engine.erase(keys[:1])
    engine.insert_keys(keys[:4].repeat(9, 1))
    assert engine.capacity == 4
    engine.insert_keys(keys[:5])
    assert engine.capacity == 8
    engine.insert_keys(keys)
    assert engine.capacity == 100
    assert_holds_in_order(engine, keys)


def test_int64_keys_never_alias(device):
    keys = torch.tensor([[1], [2**32 + 1], [-(2**63)], [0]])
    wide = ASHEngine(1, 4, device, torch.int64)
    wide.insert_keys(keys)
    assert_holds_in_order(wide, keys)
    narrow = ASHEngine(1, 4, device)
    narrow.insert_keys(column(1))
    for method in (narrow.insert_keys, narrow.find, narrow.erase):
        with pytest.warns(UserWarning, match="converted"):  # noqa: SIM117
            with pytest.raises(ValueError, match="fit the keys' dtype, int32, but got 4294967297"):
                method(keys[:2])
    with pytest.warns(UserWarning, match="converted"):
        assert not narrow.assign(keys[1:], check=False)[2]
    assert_holds_in_order(narrow, column(1))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.float16, torch.float64])
def test_other_dtypes_are_converted_with_a_warning(device, dtype):
    engine = ASHEngine(2, 4, device)
    keys = torch.tensor([[1.9, 7, -1.9], [3, 7, 0.5]]).to(dtype)[:, ::2]
    with pytest.warns(UserWarning, match="converted"):
        engine.insert_keys(keys)
    assert engine.keys().tolist() == [[1, -1], [3, 0]]
    with pytest.warns(UserWarning, match="converted"):
        engine.erase(keys[:1])
    assert engine.keys().tolist() == [[3, 0]]


@pytest.mark.kernels
def test_strided_expanded_and_unaligned_keys(device):
    engine, keys = ASHEngine(3, 100, device), diagonal(100, 3, device)
    engine.insert_keys(keys.T.contiguous().T)
    assert_holds_in_order(engine, keys[:, :1].expand(-1, 3))
    assert_holds_in_order(engine, torch.cat([keys[0, :1], keys.flatten()])[1:].view(-1, 3))


def test_inference_mode_and_version_counters(device):
    engine, storage = ASHEngine(1, 4, device), torch.ones(4, device=device)
    loss = (storage * torch.ones_like(storage, requires_grad=True)).sum()
    with torch.inference_mode():
        engine.insert(column(3), {"a": torch.zeros(1)}, {"a": storage})
        made_inside = ASHEngine(1, 4, device)
        made_inside.insert_keys(column(3))
    assert engine.size() == made_inside.size() == 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
