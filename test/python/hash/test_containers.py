"""HashSet, HashMap and HashEmbedding."""

import pytest
import torch

from hash.oracle import column, diagonal
from sceneops import HashEmbedding, HashMap, HashSet

FORMS = {
    "int": (2, ["default"]),
    "list": ([2, 3], ["default_0", "default_1"]),
    "dict": ({"sdf": 2, "colour": 3}, ["sdf", "colour"]),
}


def in_form(form, tensors):
    names = FORMS[form][1]
    return {"int": tensors[0], "list": tensors, "dict": dict(zip(names, tensors, strict=False))}[
        form
    ]


@pytest.mark.parametrize("count", [100, 100_000])
def test_set(device, count):
    members, keys = HashSet(key_dim=3, capacity=count, device=device), diagonal(count, 3, device)
    members.insert(keys)
    members.resize(new_capacity=10 * count)
    assert members.find(keys).all()
    members.erase(keys[: count // 2])
    assert torch.equal(members.keys(), keys[count // 2 :])
    assert members.find(keys).sum() == members.size() == count // 2
    members.clear()
    assert not members.find(keys).any()


@pytest.mark.parametrize("scripted", [False, True], ids=["eager", "scripted"])
@pytest.mark.parametrize("form", FORMS)
def test_map_keeps_values_through_growth_and_resize(device, form, scripted):
    value_dims, names = FORMS[form]
    eager = HashMap(key_dim=2, value_dims=value_dims, capacity=8, device=device, grow=True)
    table = torch.jit.script(eager) if scripted else eager
    keys = diagonal(50, 2, device)
    values = [torch.randn(50, width, device=device) for width in (2, 3)][: len(names)]
    table.insert(keys[:6], in_form(form, [rows[:6] for rows in values]))
    table.insert(keys[:40], in_form(form, [rows[:40] for rows in values]))
    table.erase(keys[:10])
    table.resize(30)
    assert list(eager.values) == names
    assert all(name in eager.state_dict() for name in names)

    is_held = (torch.arange(50, device=device) - 10).clamp(min=-1) % 99 < 30
    for holder in (table, eager):
        masks, indices, found = holder.lookup(keys)
        assert torch.equal(masks, is_held)
        assert indices[10:40].tolist() == list(range(30))
        expected = in_form(form, [rows * is_held[:, None] for rows in values])
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    held_keys, _, held = table.entries()
    assert torch.equal(held_keys, keys[10:40])
    torch.testing.assert_close(held, in_form(form, [x[10:40] for x in values]), rtol=0, atol=0)
    table.clear()
    assert table.size() == 0
    assert not any(rows.any() for rows in eager.values.values())


def test_map_flags_choose_the_results(device):
    table = HashMap(1, 1, 4, device)
    table.insert(column(5, 7), torch.tensor([[0.5], [0.25]]))

    def flat(results):
        return [result.flatten().tolist() for result in results]

    masks, indices, values = [True, False], [1, 0], [0.25, 0]
    assert flat(table.find(column(7, 8))) == [masks, indices]
    assert flat(table.find(column(7, 8), return_values=True)) == [masks, indices, values]
    assert flat(table.find(column(7, 8), False, True)) == [masks, values]
    assert flat(table.items()) == [[5, 7], [0, 1]]
    assert flat(table.items(return_values=True)) == [[5, 7], [0, 1], [0.5, 0.25]]
    assert flat(table.items(False, True)) == [[5, 7], [0.5, 0.25]]
    with pytest.raises(ValueError, match="must be true"):
        table.items(return_indices=False)


@pytest.mark.parametrize("value_dims", [0, 2.0, "ab", None, [], {"a": -1}, {"keys": 1}])
def test_map_refuses_bad_value_dims(value_dims):
    with pytest.raises(ValueError, match="value_dims"):
        HashMap(1, value_dims, 4)


def test_embedding_gives_misses_zeros_and_no_gradient(device):
    table = HashEmbedding(in_dim=1, num_embeddings=3, embedding_dim=2, device=device)
    assert table.spatial_init_(column(4, 6)) is None
    features = table(column(6, 5, 6))
    assert torch.equal(features, table.embedding[1] * column(1, 0, 1, device=device))
    features.backward(torch.tensor([[1, 2], [torch.nan] * 2, [10, 20]], device=device))
    assert table.embedding.grad.tolist() == [[0, 0], [11, 22], [0, 0]]


def test_embedding_learns_with_half_the_queries_absent(device):
    table, keys = HashEmbedding(3, 100, 16, device), diagonal(200, 3, device)
    table.spatial_init_(keys[:100])
    target = torch.randn(200, 16, device=device)
    optimizer = torch.optim.Adam(table.parameters(), 0.1)
    for _ in range(200):
        optimizer.zero_grad()
        (table(keys) - target).square().mean().backward()
        optimizer.step()
    reloaded = HashEmbedding(3, 100, 16, device)
    reloaded.load_state_dict(table.state_dict())
    assert (reloaded(keys[:100]) - target[:100]).abs().max() < 0.01


def test_embedding_grows_in_place(device):
    table = HashEmbedding(1, 2, 4, device, grow=True)
    parameter = table.embedding
    table.spatial_init_(column(1, 2))
    before = table(column(1, 2))
    before.sum().backward()
    table.spatial_init_(column(3))
    assert table.embedding is parameter
    assert table.num_embeddings == len(parameter) == 4
    assert torch.equal(table(column(1, 2)), before)
    assert parameter[2:].all()
    table(column(1, 3)).sum().backward()
    assert parameter.grad[:, 0].tolist() == [2, 1, 1, 0]


def test_growth_in_inference_mode_leaves_the_map_writable(device):
    table = HashMap(1, 1, 1, device, grow=True)
    table.insert(column(1), torch.ones(1, 1))
    old = table.values["default"]
    with torch.inference_mode():
        table.insert(column(2), torch.full((1, 1), 2.0))
    table.insert(column(3), torch.full((1, 1), 3.0))
    assert table.entries()[2].flatten().tolist() == [1, 2, 3]
    assert old.tolist() == [[1]]


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("width", "dtype"), [(4, torch.float32), (3, torch.float32), (3, torch.float16)], ids=str
)
def test_lookup_copies_rows_of_any_width(device, width, dtype):
    table, keys = HashMap(2, width, 1, device, grow=True).to(dtype), diagonal(1000, 2, device)
    values = torch.randn(1000, width, device=device, dtype=dtype)
    table.insert(keys[:700], values[:700])
    table.engine.erase(keys[:100])
    values[:100] = values[700:] = 0
    assert torch.equal(table.lookup(keys)[2], values)
