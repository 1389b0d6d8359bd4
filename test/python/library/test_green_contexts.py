"""Operators on a stream whose context has only a few of the GPU's multiprocessors."""

from contextlib import contextmanager

import pytest
import torch

import sceneops
from support.tensors import moved

pytestmark = pytest.mark.cuda
ops = torch.ops.sceneops
# With so many rows, a cooperative grid takes every multiprocessor that it is told of.
ROWS = 300_000
VOXELS = [1.0, 1.0, 1.0], [0.0, 0.0, 0.0, 64.0, 64.0, 64.0]


def points(*shape):
    return torch.randint(512, (*shape, 3)) / 8


def boxes(*shape):
    corner = torch.randint(1000, (*shape, 2)).float()
    return torch.cat([corner, corner + torch.randint(5, 40, (*shape, 2))], -1)


def scores(*shape):
    return torch.rand(shape)


def insert_and_erase(keys):
    state = ops.hash_create(3, ROWS, torch.int32, keys.device)
    ops.hash_insert_(*state, keys)
    ops.hash_erase_(*state, keys[::3])
    slots, stored, _, _, meta = state
    return ops.hash_find(slots, stored, meta, keys)


CALLS = {
    "hash": lambda: (insert_and_erase, points(ROWS).int()),
    "voxelize": lambda: (lambda x: sceneops.voxelize(x, *VOXELS, 4, 40_000), points(ROWS)),
    "group_points": lambda: (ops.group_points, points(ROWS).int()),
    "chamfer": lambda: (sceneops.chamfer, points(1, ROWS // 2), points(1, ROWS // 2)),
    # Blocks wait for each other here too, and there are many more than fit at once.
    "nms all pairs": lambda: (lambda *x: sceneops.nms(*x, 0.3), boxes(12_000), scores(12_000)),
    "nms bvh": lambda: (lambda *x: sceneops.nms(*x, 0.3), boxes(50_000), scores(50_000)),
    "nms_padded": lambda: (
        lambda *x: sceneops.nms_padded(*x, 0.3, 500),
        *(boxes(4, 5000), scores(4, 5000, 2)),
    ),
}


@pytest.fixture(scope="module")
def context():
    green_contexts = pytest.importorskip("torch.cuda.green_contexts")
    torch.zeros(1, device="cuda")
    try:
        return green_contexts.GreenContext.create(num_sms=8, device_id=0)
    except RuntimeError as error:
        pytest.skip(f"no green contexts: {error}")


def on_its_stream(context):
    return torch.cuda.stream(context.Stream())


@contextmanager
def made_current(context):
    context.set_context()
    try:
        yield
    finally:
        context.pop_context()


@pytest.mark.parametrize("enter", [on_its_stream, made_current])
@pytest.mark.parametrize("name", CALLS)
def test_the_result_is_the_cpus(name, enter, context):
    function, *tensors = CALLS[name]()
    expected = function(*tensors)
    tensors = moved(tensors, "cuda")
    torch.cuda.synchronize()
    with enter(context):
        actual = function(*tensors)
        torch.cuda.current_stream().synchronize()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def test_a_graph_captured_on_its_stream(context):
    function, *tensors = CALLS["nms_padded"]()
    expected = function(*tensors)
    tensors = moved(tensors, "cuda")
    torch.cuda.synchronize()
    graph, stream = torch.cuda.CUDAGraph(), context.Stream()
    with torch.cuda.stream(stream):
        function(*tensors)
        with torch.cuda.graph(graph, stream=stream):
            actual = function(*tensors)
        graph.replay()
        stream.synchronize()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)
