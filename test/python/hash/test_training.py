"""Growth, erasure and renumbering, with gradients and optimizers holding on to the rows."""

import copy
from functools import partial

import pytest
import torch
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint

from hash.containers import (
    FORMS,
    add,
    every_form,
    every_kind,
    filled,
    learner,
    own_keys,
    read,
    remove,
    rows_of,
)
from hash.oracle import column, lists
from sceneops import HashEmbedding, HashMap

OPTIMIZERS = {
    "fused Adam": partial(torch.optim.Adam, lr=0.1, fused=True),
    "fused SGD": partial(torch.optim.SGD, lr=0.1, momentum=0.9, fused=True),
    "AMSGrad": partial(torch.optim.AdamW, lr=0.1, amsgrad=True, foreach=True),
    "Rprop": torch.optim.Rprop,
    "Adagrad": partial(torch.optim.Adagrad, initial_accumulator_value=100),
    "RMSprop": partial(torch.optim.RMSprop, centered=True, momentum=0.5),
}


def step(model, optimizer, keys):
    optimizer.zero_grad()
    (read(model, keys) - 3).square().sum().backward()
    optimizer.step()


@every_kind
@every_form
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_growing_container_trains_as_a_roomy_one_does(device, kind, form, name):
    outcomes = []
    for capacity in (2, 64):
        model = FORMS[form](learner(kind, capacity, device))
        optimizer = OPTIMIZERS[name](model.parameters())
        for count in (2, 2, 3, 3, 9, 40, 40):
            keys, held = column(*range(count)), model.engine.size()
            add(model, keys)
            rows_of(model).data[held:count] = 1
            step(model, optimizer, keys)
        outcomes.append(read(model, keys))
    torch.testing.assert_close(*outcomes)


CHANGES = {
    "remove": lambda model: remove(model, column(1)),
    "erase": lambda model: model.engine.erase(own_keys(model, column(1))),
    "clear": lambda model: model.engine.clear(),
}


@every_kind
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("form", "resumes"), [("eager", False), ("eager", True), ("saved", False)])
def test_a_reused_row_has_nothing_of_its_last_key(device, kind, form, change, resumes):
    model = FORMS[form](filled(kind, column(1, 2), 2, device))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    step(model, optimizer, column(1, 2))
    if resumes:
        saved, optimizer = (
            copy.deepcopy(optimizer.state_dict()),
            torch.optim.Adam(model.parameters()),
        )
        optimizer.load_state_dict(saved)
    CHANGES[change](model)
    optimizer.step()
    step(model, optimizer, column(2))
    model.engine.insert_keys(own_keys(model, column(5)))
    step(model, optimizer, column(2))
    assert model.engine.find(own_keys(model, column(5)))[0].item() == 0
    assert read(model, column(5)).tolist() == [[0, 0]]


@every_kind
def test_state_of_another_capacity_is_refused(device, kind):
    model = filled(kind, column(1, 2), 2, device)
    optimizer = OPTIMIZERS["fused Adam"](model.parameters())
    step(model, optimizer, column(1, 2))
    saved = copy.deepcopy(optimizer.state_dict())
    model.reserve(5000)
    optimizer.load_state_dict(saved)
    with pytest.raises(RuntimeError, match="state has 2 rows, but the map's capacity is 5000"):
        step(model, optimizer, column(1, 2))


@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_step_follows_growth_and_erasure(device):
    model = filled("embedding", column(1, 2), 2, device)
    optimizer = OPTIMIZERS["fused Adam"](model.parameters())
    compiled = torch.compile(lambda: optimizer.step(), backend="aot_eager")
    for capacity in (2, 2, 5000):
        model.reserve(capacity)
        read(model, column(1, 2)).sum().backward()
        compiled()
    remove(model, column(1))
    compiled()
    assert optimizer.state[model.embedding]["exp_avg"].shape == (5000, 2)
    assert not model.embedding[0].any()


def test_lbfgs_starts_again_after_a_change(device):
    model = filled("embedding", column(1, 2), 2, device)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)

    def fit(keys):
        def loss():
            optimizer.zero_grad()
            value = (read(model, keys) - 3).pow(4).sum()
            value.backward()
            return value

        optimizer.step(loss)

    fit(column(1, 2))
    add(model, column(3))
    fit(column(1, 2, 3))
    remove(model, column(1))
    fit(column(2, 3))
    assert not model.embedding[0].any()


def test_a_compiled_embedding_gives_no_gradient_to_the_next_key_in_a_row(device, fresh_compiler):
    model = filled("embedding", column(1), 2, device)
    loss = torch.compile(model, backend="aot_eager")(column(1, device=device)).sum()
    remove(model, column(1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@every_kind
def test_a_checkpointed_function_may_insert(device, kind):
    model = learner(kind, 1, device)

    def total(keys):
        add(model, keys)
        return read(model, keys).sum()

    checkpoint(total, column(4, 5), use_reentrant=False).backward()
    assert rows_of(model).grad.flatten(1).tolist() == [[1, 1], [1, 1]]


def test_parametrized_rows_are_not_left_behind():
    table = filled("embedding", column(1), 1)
    parametrize.register_parametrization(table, "embedding", torch.nn.Tanh())
    with pytest.raises(RuntimeError, match="embedding is computed from other tensors"):
        table.engine.clear()
    assert table(column(1)).all()


def test_an_engine_has_one_container():
    first, second = HashMap(1, 1, 4), HashMap(1, 1, 4)
    with pytest.raises(ValueError, match="cannot be shared"):
        second.engine = first.engine


@every_kind
@pytest.mark.parametrize("resumes", [False, True])
def test_renumbering_moves_gradients_and_optimizer_state(device, kind, resumes):
    outcomes = []
    for renumbers in (False, True):
        torch.manual_seed(0)
        model, keys = filled(kind, column(0, 1, 2, 3), 4, device), column(1, 2, 3)
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        step(model, optimizer, column(0, 1, 1, 3))
        if resumes:
            model, optimizer = copy.deepcopy((model, optimizer))
        remove(model, column(0))
        if renumbers:
            model.engine.resize(3)
        optimizer.step()
        step(model, optimizer, keys)
        outcomes.append(read(model, keys))
    torch.testing.assert_close(*outcomes)


@every_kind
@every_form
@pytest.mark.parametrize("way", ["backward", "grad"])
def test_reads_on_both_sides_of_a_growth_share_a_backward_pass(device, kind, form, way):
    model, loss = FORMS[form](learner(kind, 1, device)), 0
    for key in (4, 7):
        add(model, column(key))
        loss = loss + read(model, column(key)).sum()
    if way == "backward":
        loss.backward()
    (grad,) = (
        (rows_of(model).grad,) if way == "backward" else torch.autograd.grad(loss, rows_of(model))
    )
    assert grad.flatten(1).tolist() == [[1, 1], [1, 1]]


@every_kind
@pytest.mark.parametrize("capacity", [2, 3, 9])
def test_a_pending_gradient_follows_its_key(device, kind, capacity):
    model = filled(kind, column(1, 2, 3), 3, device)
    loss = read(model, column(1, 3, 3)).sum()
    model.reserve(4)
    remove(model, column(1))
    loss = loss + read(model, column(2)).sum()
    model.engine.resize(capacity)
    add(model, column(9))
    loss.backward()
    assert rows_of(model).grad.flatten(1)[:, 0].tolist() == [1, 2] + [0] * (model.capacity - 2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_gradients_are_rounded_once(device, dtype):
    table = HashEmbedding(1, 2, 2, device).to(dtype)
    table.spatial_init_(column(1))
    table(column(1).expand(5000, 1)).sum().backward()
    assert table.embedding.grad[0, 0] == torch.tensor(5000.0).to(dtype)


def test_embedding_has_a_second_derivative(device):
    table, keys = filled("embedding", column(1, 2), 3, device).double(), column(2, 5, 2, 1)

    def squares(weight):
        return torch.func.functional_call(table, {"embedding": weight}, keys).square()

    assert torch.autograd.gradgradcheck(squares, table.embedding)


@every_form
@pytest.mark.parametrize("change", ["resize", "reserve"])
def test_the_engine_of_a_map_moves_its_values(device, form, change):
    table, keys = FORMS[form](HashMap(1, 1, 4, device)), column(0, 1, 2, 3)
    table.insert(keys, keys.float() + 1)
    table.erase(keys[:1])
    getattr(table.engine, change)(4 if change == "resize" else 9)
    table.engine.insert_keys(column(7))
    assert table.lookup(column(1, 2, 3, 7))[2].flatten().tolist() == [2, 3, 4, 0]


@every_form
def test_a_key_without_values_reads_zeros(device, form):
    table = FORMS[form](HashMap(1, 1, 1, device))
    table.insert(column(1), torch.ones(1, 1))
    table.erase(column(1))
    table.engine.insert_keys(column(2))
    assert lists(table.entries()) == ([[2]], [0], [[0]])


def test_the_engine_follows_rows_that_were_replaced(device):
    table = copy.deepcopy(HashMap(1, 1, 4)).to(device).double()
    table.insert(column(0, 1), column(5, 6).double())
    table.erase(column(0))
    table.engine.resize(2)
    assert lists(table.entries()) == ([[1]], [0], [[6]])


def test_bad_values_do_not_grow_the_map(device):
    table = HashMap(1, 1, 1, device, grow=True)
    with pytest.raises(ValueError, match="values must have 2 rows"):
        table.insert(column(1, 2), torch.ones(3, 1))
    assert table.capacity == 1


@every_kind
@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_model_follows_growth_and_pruning(device, kind):
    model = learner(kind, 2, device)
    compiled = torch.compile(read, backend="aot_eager", fullgraph=True)
    for count in (2, 2, 3):
        keys = column(*range(count), device=device)
        add(model, keys)
        compiled(model, keys).sum().backward()
    assert rows_of(model).grad.flatten(1)[:, 0].tolist() == [3, 3, 1, 0]
    torch.compile(remove, backend="aot_eager", fullgraph=True)(model, keys[:1])
    assert rows_of(model).grad.flatten(1)[:, 0].tolist() == [0, 3, 1, 0]
    assert not rows_of(model)[0].any()


def test_an_absurd_capacity_is_refused_by_name(device):
    table = HashEmbedding(1, 1, 100_000, device)
    for change in (table.reserve, table.engine.resize):
        with pytest.raises(ValueError, match="capacity must give a result that fits"):
            change(10**9)
