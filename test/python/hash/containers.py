"""The containers that learn, behind one pair of calls that take a column of keys."""

import pytest
import torch

import sceneops
from support.running import saved_and_loaded

every_kind = pytest.mark.parametrize("kind", ["embedding", "grid"])
FORMS = {"eager": lambda x: x, "saved": lambda x: saved_and_loaded(torch.jit.script(x))}
every_form = pytest.mark.parametrize("form", FORMS)


def learner(kind, capacity, device="cpu", grow=True):
    if kind == "embedding":
        return sceneops.HashEmbedding(1, capacity, 2, device, grow=grow)
    return sceneops.UnBoundedSparseDenseGrid(3, capacity, 2, 1, 0.5, device, grow=grow)


def rows_of(model):
    return next(model.parameters())


def is_grid(model):
    return rows_of(model).dim() == 3


def own_keys(model, keys):
    return keys.repeat(1, 3) if is_grid(model) else keys


def add(model, keys):
    if is_grid(model):
        model.spatial_init_(own_keys(model, keys) * 0.5, 0)
    else:
        model.spatial_init_(keys)


def read(model, keys):
    return model(own_keys(model, keys) * 0.5, "nearest")[0] if is_grid(model) else model(keys)


def remove(model, keys):
    (model.prune_ if is_grid(model) else model.engine.erase)(own_keys(model, keys))


def filled(kind, keys, capacity, device="cpu", grow=True):
    model = learner(kind, capacity, device, grow)
    add(model, keys)
    with torch.no_grad():
        rows_of(model).uniform_(1, 2)
    return model
