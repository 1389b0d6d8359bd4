"""The hash map, beside sorting and searching packed keys in plain PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import sceneops
from bench import plain, traffic, workloads
from bench.row import OURS, Contender, Contest, Group, RatioTarget, Row, Run, TimeTarget, WithSetUp

Keys = Callable[[], Tensor]

CONTENDERS = (OURS, *plain.CONTENDERS)
# By keys: milliseconds on CUDA to insert and to find.
TARGETS = {100_000: (0.08, 0.035), 1_000_000: (0.25, 0.08), 10_000_000: (1.4, 0.65)}
CPU_KEYS = 1_000_000


def _packed(keys: Tensor) -> Tensor:
    x, y, z = (keys.long() + 2**20).unbind(1)
    return x << 42 | y << 21 | z


def insert_contest(distinct_keys: Keys, device: str, repeats: int = 1) -> Contest:
    keys = distinct_keys().to(device).repeat(repeats, 1)
    distinct = len(keys) // repeats
    expected = torch.arange(len(keys), device=device) % distinct

    def ours() -> Run:
        engine = sceneops.ASHEngine(3, 2 * distinct, device, keys.dtype)
        return WithSetUp(engine.clear, lambda: engine.assign(keys)[0])

    def unique(packed: Tensor) -> Tensor:
        return torch.unique(packed, return_inverse=True)[1]

    def check(indices: Tensor) -> None:
        assert torch.equal(indices, expected)

    def check_peer(indices: Tensor) -> None:
        assert len(indices.unique()) == distinct

    # The peer's keys are packed beforehand.
    packed = _packed(keys)
    contenders: dict[str, Contender] = {
        OURS: ours,
        "eager": lambda: partial(unique, packed),
        "compiled": lambda: partial(plain.compiled(unique, fullgraph=False), packed),
    }
    # Each new key is also stored.
    cost = traffic.reading(keys, keys[:distinct])
    return Contest(contenders, check, check_peer=check_peer, cost=cost)


def find_contest(distinct_keys: Keys, device: str) -> Contest:
    keys = distinct_keys().to(device)
    count = len(keys)
    expected = torch.randperm(count, device=device)
    queries = keys[expected]
    engine = sceneops.ASHEngine(3, 2 * count, device, keys.dtype)
    engine.insert_keys(keys)
    ordered, order = _packed(keys).sort()
    packed = _packed(queries)

    def check(results: tuple[Tensor, Tensor]) -> None:
        assert torch.equal(results[0], expected)
        assert results[1].all()

    def check_peer(places: Tensor) -> None:
        assert torch.equal(order[places], expected)

    contenders: dict[str, Contender] = {
        OURS: lambda: partial(engine.find, queries),
        "eager": lambda: partial(torch.searchsorted, ordered, packed),
        "compiled": lambda: partial(plain.compiled(torch.searchsorted), ordered, packed),
    }
    return Contest(contenders, check, check_peer=check_peer, cost=traffic.reading(queries, keys))


def _erase_contest(count: int, device: str) -> Contest:
    keys = workloads.distinct_keys(count).to(device)
    engine = sceneops.ASHEngine(3, 2 * count, device)

    def refill() -> None:
        engine.clear()
        engine.insert_keys(keys)

    def check(_: None) -> None:
        assert engine.size() == 0

    return Contest({OURS: lambda: WithSetUp(refill, partial(engine.erase, keys))}, check)


def rows(device: str) -> Iterator[Row]:
    def row(
        name: str, make: Callable[..., Contest], target: TimeTarget | RatioTarget | None = None
    ) -> Row:
        group: Group = "targets" if target else "extra"
        return Row(f"hash {name}", group, device, "call", partial(make, device), target)

    for count, (insert_ms, find_ms) in TARGETS.items():
        if device == "cpu" and count != CPU_KEYS:
            continue
        on_gpu, keys = device == "cuda", partial(workloads.distinct_keys, count)
        target = TimeTarget(insert_ms) if on_gpu else RatioTarget(1, "eager")
        yield row(f"insert {count:,}", partial(insert_contest, keys), target)
        target = TimeTarget(find_ms) if on_gpu else RatioTarget(1 / 3, "eager")
        yield row(f"find {count:,}", partial(find_contest, keys), target)
        yield row(f"erase {count:,}", partial(_erase_contest, count))
    for distinct in (1, 10_000):
        keys = partial(workloads.distinct_keys, distinct)
        make = partial(insert_contest, keys, repeats=10**6 // distinct)
        yield row(f"insert 1,000,000, {distinct:,} distinct", make)
