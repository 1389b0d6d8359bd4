"""Streams, graphs, moves between devices, batches of many rounds, and a soak."""

import pytest
import torch

from hash.oracle import LAYOUTS, buffers, column, diagonal, lists, universe
from sceneops import ASHEngine, HashMap
from support.compare import assert_identical
from support.cuda import (
    capture,
    needs_two_gpus,
    on_a_side_stream,
    require_free_memory,
)

pytestmark = pytest.mark.cuda


def test_a_history_of_calls_on_a_side_stream():
    def history(keys):
        engine = ASHEngine(2, 1000, "cuda")
        engine.insert_keys(keys, check=False)
        engine.erase(keys[:600])
        return engine.find(keys)

    keys = diagonal(1000, 2, "cuda")
    assert_identical(on_a_side_stream(history, [keys]), history(keys))


@pytest.mark.filterwarnings("ignore:keys are converted")
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_graph_capture(dtype):
    table, expected = HashMap(1, 1, 6, "cuda"), HashMap(1, 1, 6)
    keys = torch.zeros(4, 1, dtype=dtype, device="cuda")

    def step(table, keys):
        table.erase(keys[:1] - 1)
        table.insert(keys, keys.float())
        return table.lookup(keys + 1)

    graph, results = capture(step, table, keys)
    table.clear()
    for start in range(20):
        keys.copy_(column(0, 2, 1, 2) + start)
        graph.replay()
        assert_identical(results, step(expected, keys.cpu()))
    assert table.engine.failed_inserts() == 0
    keys.copy_(column(50, 51, 52, 53) + (2**32 if dtype == torch.int64 else 0) * keys.cpu())
    graph.replay()
    assert table.engine.failed_inserts() == 1
    assert lists(table.entries()) == lists(expected.entries())
    with pytest.raises(RuntimeError, match="insert in a CUDA graph did not fit the capacity of 6"):
        table.lookup(column(50))
    assert not table.lookup(column(50))[0].any()


@needs_two_gpus
def test_keys_follow_an_engine_to_a_gpu_that_is_not_the_current_one():
    engine = ASHEngine(1, 4, "cuda:1")
    engine.insert_keys(column(4, 5))
    assert lists(engine.find(column(5))) == ([1], [True])
    assert torch.cuda.current_device() == 0


@pytest.mark.kernels
@pytest.mark.parametrize(("dim", "dtype"), LAYOUTS)
def test_large_batches_agree_with_the_cpu_across_moves(dim, dtype):
    pool = universe(900_000, dim, dtype)
    engine, expected = (ASHEngine(dim, 500_000, key_dtype=dtype) for _ in range(2))
    for step in range(3):
        engine.cuda()
        keys = pool[torch.randint(400_000, (1_200_000,)) + 100_000 * step]
        assert_identical(engine.assign(keys), expected.assign(keys))
        before = buffers(engine)
        with pytest.raises(RuntimeError, match="capacity 500000"):
            engine.insert_keys(torch.cat([keys, pool]))
        assert_identical(buffers(engine), before)
        for holder in (engine, expected):
            holder.erase(keys[: 900_000 if step else 400_000])
        assert_identical(engine.find(pool), expected.find(pool))
        assert_identical(*(x.cpu().compact_state_dict().values() for x in (engine, expected)))
        assert_identical(engine.find(pool), expected.find(pool))


@pytest.mark.large
def test_soak_of_a_billion_operations_near_full_capacity():
    """The oracle is a dense array over all possible keys, and a stack."""
    require_free_memory(8)
    capacity, possible, batch = 3_000_000, 4_000_000, 4_000_000
    with torch.device("cuda"):
        engine = ASHEngine(3, capacity, "cuda")
        index_of, free, size = torch.full((possible,), -1), torch.arange(capacity), 0
        ids = torch.arange(possible)
        keys_of = torch.stack([ids % 160 - 80, ids // 160 % 160, -(ids // 25_600)], 1).int()

        def with_repeats(chosen):
            """A batch in which a few keys are most of the rows, and its distinct ids in order."""
            rows = chosen[(torch.rand(batch) ** 4 * len(chosen)).long().clamp(max=len(chosen) - 1)]
            first = torch.full((possible,), batch).scatter_reduce(0, rows, ids[:batch], "amin")
            return rows, rows[first[rows] == ids[:batch]]

        def some(mask, count):
            members = mask.nonzero().flatten()
            return members[torch.randperm(len(members))[:count]]

        operations, fullest = 0, 0
        while operations < 10**9:
            chosen = torch.cat([some(index_of < 0, capacity - size), some(index_of >= 0, 1000)])
            rows, distinct = with_repeats(chosen[torch.randperm(len(chosen))])
            new = distinct[index_of[distinct] < 0]
            index_of[new] = free[size : size + len(new)]
            size += len(new)
            assert torch.equal(engine.assign(keys_of[rows])[0], index_of[rows])
            fullest = max(fullest, size)

            rows, distinct = with_repeats(some(ids >= 0, 300_000))
            gone = distinct[index_of[distinct] >= 0]
            free[size - len(gone) : size] = index_of[gone].flip(0)
            index_of[gone] = -1
            size -= len(gone)
            engine.erase(keys_of[rows])

            indices, masks = engine.find(keys_of)
            assert torch.equal(torch.where(masks, indices, -1), index_of)
            assert engine.size() == size
            operations += 2 * batch + possible
    assert fullest > 0.99 * capacity
    engine.verify()


def test_growth_raises_while_a_graph_refers_to_the_map():
    table, keys = HashMap(1, 1, 4000, "cuda", grow=True), diagonal(4000, 1, "cuda")
    table.insert(keys, keys.float())
    graph, (found, _, values) = capture(table.lookup, keys)
    for grow in (lambda: table.insert(keys + 4000, keys.float()), lambda: table.resize(4000)):
        with pytest.raises(RuntimeError, match="while a CUDA graph refers"):
            grow()
    table.insert(keys, keys.float())
    table.load_state_dict(table.compact_state_dict())
    graph.replay()
    assert found.all()
    assert values.equal(keys.float())
    del graph
    table.insert(keys + 4000, keys.float())
    assert table.size() == 8000


def external_stream():
    return torch.cuda.ExternalStream(torch.cuda.Stream().cuda_stream)


@pytest.mark.parametrize("default_at", [None, 0, 1, 2, 3])
@pytest.mark.parametrize("repeats", [1, 40])
@pytest.mark.parametrize("new_stream", [torch.cuda.Stream, external_stream])
def test_calls_keep_their_order_across_streams(default_at, repeats, new_stream):
    """Each stream is held up for less time than the one before, so unordered work would reverse."""
    engine, keys = ASHEngine(1, 1000, "cuda"), diagonal(1000, 1, "cuda")
    calls = [lambda x: engine.insert_keys(x, check=False), engine.find, engine.erase, engine.find]
    for call in calls:  # Loading a kernel would wait for the device.
        call(keys)
    torch.cuda.synchronize()
    results = []
    for place, call in enumerate(calls):
        stream = torch.cuda.default_stream() if place == default_at else new_stream()
        with torch.cuda.stream(stream):
            for _ in range(repeats - 1):  # A stream that has the map to itself records no events.
                engine.find(keys)
            torch.cuda._sleep((3 - place) * 30_000_000)
            results.append(call(keys))
    torch.cuda.synchronize()
    assert results[1][1].all()
    assert not results[3][1].any()
