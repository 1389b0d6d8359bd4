"""Saved containers match eager ones call after call: TorchScript optimises after the first."""

import copy

import pytest
import torch
from torch.utils._pytree import tree_leaves

import sceneops
from library.table import frame, reals
from support.compare import assert_all, assert_near
from support.running import saved_and_loaded

TURNS = 5


def use_engine(engine, keys, turn):
    rows, moved = (keys.new_zeros(size, 3) for size in (engine.live.size(0), 60 + turn))
    engine.insert(keys, {"a": keys}, {"a": rows})
    engine.erase(keys[:2])
    engine.resize(60 + turn, {"a": rows}, {"a": moved})
    engine.reserve(70)
    return moved, engine.items(), engine.find(keys), engine.assign(keys), engine.clear()


def use_set(members, keys, turn):
    members.insert(keys)
    members.erase(keys[:2])
    members.resize(members.size() + turn)
    return members.find(keys), members.keys()


def use_map(table, keys, turn):
    table.insert(keys, keys.float())
    table.erase(keys[:2])
    table.resize(table.size() + turn)
    table.reserve(table.size() + 9)
    return table.lookup(keys), table.entries()


def use_embedding(embedding, keys, _):
    embedding.spatial_init_(keys)
    embedding.embedding.data.fill_(1)
    return embedding(keys), embedding.embedding.grad


def use_grid(grid, keys, _):
    points, image = keys / 2, frame(5)
    coords = grid.spatial_init_(points)[0]
    grid.depth_init_(*image, 0.5)
    grid.integrate_(*image, 0.5)
    grid.gaussian_filter_(3, 1.0)
    grid.prune_(coords[::3])
    near, far = grid.ray_find_near_far(points, -points, 0.0, 2.0)
    return (
        (grid.embeddings, grid.embeddings.grad, grid.items(), grid.get_bbox()),
        (grid(points), grid.query(points), grid.transform_world_to_cell(points)),
        grid.ray_sample(points, -points, near, far, 4),
        grid.convolution(grid.embeddings, reals(3, 3, 3, 2)),
        grid.extract_surface(*grid.embeddings.unbind(2), 0.1, 0.0),
        grid.uniform_sample(3),
    )


CONTAINERS = {
    "engine": (lambda: sceneops.ASHEngine(3, 20), use_engine),
    "set": (lambda: sceneops.HashSet(3, 1, "cpu", grow=True), use_set),
    "map": (lambda: sceneops.HashMap(3, 3, 1, grow=True), use_map),
    "embedding": (lambda: sceneops.HashEmbedding(3, 1, 2, grow=True), use_embedding),
    "grid": (lambda: sceneops.UnBoundedSparseDenseGrid(3, 1, 2, 2, 0.5, grow=True), use_grid),
}


@pytest.mark.parametrize(
    ("name", "gradient_from"),
    [(name, TURNS) for name in CONTAINERS]
    + [(name, turn) for name in ("embedding", "grid") for turn in (0, 3)],
)
def test_every_call(device, name, gradient_from):
    make, use = CONTAINERS[name]
    eager = make().to(device)
    twins = saved_and_loaded(torch.jit.script(copy.deepcopy(eager))), eager
    for turn in range(TURNS):
        keys, outcomes = torch.randint(9, (4 << min(turn, 2), 3), device=device).int(), []
        for twin in twins:
            torch.manual_seed(turn)
            if turn >= gradient_from:
                next(twin.parameters()).sum().backward()
            outcomes.append(filter(torch.is_tensor, tree_leaves(use(twin, keys, turn))))
        assert_all(assert_near, *([x.float() for x in outcome] for outcome in outcomes))
