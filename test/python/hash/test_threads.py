"""Threads that share one map, on CUDA with a stream each. test/cpp has the test for TSan."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

import sceneops
from hash.containers import FORMS, add, every_form, every_kind, filled, read, remove, rows_of
from hash.oracle import column
from library.table import frame

THREADS = 8


def side_by_side(device, work, count=THREADS):
    """Calls work(thread). The first thread stays on the default stream."""
    start = threading.Barrier(count)

    def run(thread):
        has_stream = device == "cuda" and thread > 0
        with torch.cuda.stream(torch.cuda.Stream()) if has_stream else nullcontext():
            start.wait()
            return work(thread)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def batch(thread, turn, rows, device):
    """Keys that no other thread or turn has."""
    generator = torch.Generator().manual_seed(100 * thread + turn)
    own = torch.tensor([thread, turn]).expand(rows, 2)
    return torch.cat([own, torch.randperm(rows, generator=generator)[:, None]], 1).int().to(device)


@every_form
def test_no_key_is_lost_while_the_set_grows(device, form):
    members = FORMS[form](sceneops.HashSet(3, 16, device, grow=True))
    side_by_side(
        device,
        lambda thread: [members.insert(batch(thread, turn, 5000, device)) for turn in range(10)],
    )
    everything = [
        batch(thread, turn, 5000, device) for thread in range(THREADS) for turn in range(10)
    ]
    assert members.find(torch.cat(everything)).all()
    assert members.size() == THREADS * 10 * 5000
    members.engine.verify()


@every_form
@pytest.mark.parametrize("grow", [True, False], ids=["growing", "unchecked"])
def test_any_mixture_keeps_keys_with_their_values(device, form, grow):
    turns, rows = 12, 2000
    capacity = 16 if grow else THREADS * turns * rows
    table = FORMS[form](sceneops.HashMap(3, 3, capacity, device, grow=grow))

    def work(thread):
        kept, faults = [], []
        for turn in range(turns):
            keys = batch(thread, turn, rows, device)
            table.insert(keys, keys.float(), grow)
            table.erase(keys[: rows // 2])
            kept.append(keys[rows // 2 :])
            if grow and thread == 1 and turn % 4 == 3:
                table.resize(THREADS * turns * rows)
            found, _, values = table.lookup(torch.cat(kept))
            faults += [~found.all(), (values != torch.cat(kept)).any()]
            faults.append(table.lookup(keys[: rows // 2])[0].any())
            if thread == 2:
                held, _, values = table.entries()
                faults.append((held != values).any())
        return torch.stack(faults).any().item()

    assert not any(side_by_side(device, work))
    assert table.size() == THREADS * turns * rows // 2
    table.engine.verify()


@every_kind
def test_one_thread_trains_while_others_grow_and_read(device, kind):
    trained, fixed = column(*range(50)), column(*range(50, 100))
    model = filled(kind, torch.cat([trained, fixed]), 100, device)
    before, steps = read(model, torch.cat([trained, fixed])).detach(), 40
    optimizer = torch.optim.SGD(model.parameters(), 0.25, momentum=1e-9, fused=True)

    def work(thread):
        for turn in range(steps):
            if thread == 0:
                read(model, trained).sum().backward()
                optimizer.step()
                optimizer.zero_grad(set_to_none=turn % 2 == 0)
            elif thread == 1:
                model.reserve(100 + 5000 * turn)
                add(model, column(1000 + turn, 2000))
                remove(model, column(2000))
            else:
                with torch.no_grad():
                    assert read(model, fixed).equal(before[50:])

    if device == "cuda":
        torch.cuda.synchronize()
    side_by_side(device, work, 4)
    torch.testing.assert_close(read(model, trained), before[:50] - 0.25 * steps)
    assert len(rows_of(model)) == model.capacity


@every_kind
@pytest.mark.parametrize("then", ["step", "backward"])
def test_a_gradient_follows_what_another_thread_did(device, kind, then):
    model = filled(kind, column(0, 1, 2), 3, device)
    read(model, column(0, 1, 2, 2)).sum().backward()

    def rearrange(_):
        remove(model, column(0))
        model.engine.resize(2)
        add(model, column(3))

    side_by_side(device, rearrange, 1)
    if then == "step":
        torch.optim.SGD(model.parameters(), 0.1).step()
    else:
        read(model, column(9)).sum().backward()
    assert rows_of(model).grad.flatten(1)[:, 0].tolist() == [1, 2, 0, 0]


def test_a_step_that_raised_holds_no_thread_up(device):
    model = filled("embedding", column(0), 1, device)
    read(model, column(0))
    with pytest.raises(ZeroDivisionError):
        torch.optim.SGD(model.parameters()).step(lambda: 1 / 0)
    side_by_side(device, lambda _: model.reserve(5), 1)
    assert model.capacity == 5


def test_threads_fuse_into_one_growing_grid(device):
    grid, image = sceneops.UnBoundedSparseDenseGrid(3, 1, 2, 2, 0.25, device, grow=True), frame(9)
    coords, _, indices, _ = grid.depth_init_(*image, 0.5)

    def work(thread):
        for turn in range(10):
            grid.spatial_init_(batch(thread, turn, 30, device) - 500)
            grid.integrate_(*image, 0.5)
            grid.get_bbox()
            grid.compact_state_dict()

    side_by_side(device, work)
    assert grid.embeddings[indices[:, 0], :, 1].unique().tolist() in ([0, 80], [80])
    assert grid.engine.find(coords[:, 0])[0].equal(indices[:, 0])
