"""A container under the tools that take a module's state to be its tensors."""

import copy

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_model, save_model
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import sceneops
from hash.containers import add, every_kind, filled, learner, read, remove, rows_of
from hash.oracle import buffers, column
from support.compare import assert_identical

KEYS = column(*range(0, 900, 7))


def copy_in_place(source, target, _):
    for own, other in zip(target.state_dict().values(), source.state_dict().values(), strict=True):
        own.copy_(other)


def through_safetensors(source, target, folder):
    save_model(source, str(folder / "model.safetensors"))
    load_model(target, folder / "model.safetensors")


def through_a_distributed_checkpoint(source, target, folder):
    dcp.save(source.state_dict(), checkpoint_id=folder, no_dist=True)
    dcp.load(target.state_dict(), checkpoint_id=folder, no_dist=True)


TRANSFERS = {
    "in place": copy_in_place,
    "safetensors": through_safetensors,
    "distributed": through_a_distributed_checkpoint,
    "load": lambda source, target, _: target.load_state_dict(source.state_dict()),
    "assign": lambda source, target, _: target.load_state_dict(source.state_dict(), assign=True),
    "compact": lambda source, target, _: target.load_state_dict(source.compact_state_dict()),
    "script": lambda source, target, _: torch.jit.script(target).load_state_dict(
        source.state_dict()
    ),
}
every_transfer = pytest.mark.parametrize("transfer", TRANSFERS)
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@every_kind
@every_transfer
def test_state_carries_over(device, kind, transfer, tmp_path):
    source, target = filled(kind, KEYS, 200, device), filled(kind, KEYS + 1, 200, device)
    TRANSFERS[transfer](source, target, tmp_path)
    assert_identical([read(target, KEYS)], [read(source, KEYS)])
    assert not read(target, KEYS + 1).any()
    target.engine.verify()


@every_kind
def test_state_dict_holds_the_modules_own_tensors(device, kind):
    model = learner(kind, 4, device)
    own = dict(model.named_parameters()) | dict(model.named_buffers())
    assert {name: x.data_ptr() for name, x in model.state_dict().items()} == {
        name: x.data_ptr() for name, x in own.items()
    }
    assert model.state_dict()._metadata[""]["version"] == 2


def test_functional_call_reads_another_maps_state(device):
    source, empty = filled("embedding", KEYS, 200, device), learner("embedding", 3, device)
    features = torch.func.functional_call(empty, source.state_dict(), KEYS, strict=True)
    assert_identical([features], [source(KEYS)])


@every_kind
@pytest.mark.parametrize("assign", [False, True])
def test_a_growing_container_takes_another_capacity(device, kind, assign):
    source, target = filled(kind, KEYS, 1, device), learner(kind, 3, device)
    target.load_state_dict(source.state_dict(), assign=assign)
    add(target, column(*range(1000, 1300)))
    assert_identical([read(target, KEYS)], [read(source, KEYS)])


@every_kind
@pytest.mark.parametrize("held", ["own", "own before a growth", "compact"])
def test_held_state_is_of_one_moment(device, kind, held):
    model, keys = filled(kind, column(1, 2), 2, device), column(1, 2, 3)
    expected = read(model, keys).detach()
    entries = model.compact_state_dict() if held == "compact" else model.state_dict()
    if held == "own before a growth":
        model.reserve(9)
    remove(model, column(1))
    add(model, column(3))
    rows_of(model).data[0] = 7
    if held == "own":
        expected = read(model, keys).detach()
    model.load_state_dict(entries)
    assert_identical([read(model, keys)], [expected])


@every_kind
def test_moving_average(device, kind):
    model = filled(kind, KEYS, 200, device)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5))
    average.update_parameters(model)
    add(model, column(1))
    rows_of(model).data += 2
    average.update_parameters(model)
    keys = torch.cat([KEYS, column(1)])
    torch.testing.assert_close(read(average.module, keys), read(model, keys) - 1)


ARITHMETIC = {
    "float32": lambda x: x * 0.9 + x * 0.1,
    "float64": lambda x: x.double().lerp(x.double(), 0.5),
    "integer": lambda x: (x.long() + x.long()) // 2,
}


@every_kind
@pytest.mark.parametrize("arithmetic", ARITHMETIC)
@pytest.mark.parametrize("was_used", [False, True])
def test_averaged_buffers_raise_at_the_next_use(device, kind, arithmetic, was_used):
    model = filled(kind, KEYS, 200, device)
    model = model if was_used else copy.deepcopy(model)
    for buffer in model.engine.buffers():
        buffer.copy_(ARITHMETIC[arithmetic](buffer))
    with pytest.raises(RuntimeError, match="overwritten or averaged"):
        read(model, KEYS)


def test_averaging_that_evades_the_version_counter_raises_too(device):
    table = filled("embedding", KEYS, 200, device)
    for buffer in table.buffers():
        buffer.data.copy_(ARITHMETIC["float32"](buffer))
    with pytest.raises(RuntimeError, match="overwritten or averaged"):  # noqa: PT012
        for _ in range(1 if device == "cpu" else 2):  # A kernel cannot fail the call that ran it.
            table(KEYS).tolist()


def grid_with(cell_size=0.01, device="cpu"):
    return sceneops.UnBoundedSparseDenseGrid(3, 8, 2, 2, cell_size, device)


@every_transfer
def test_state_of_another_geometry_raises(device, transfer, tmp_path):
    source, target, point = grid_with(0.004, device), grid_with(device=device), torch.ones(1, 3)
    source.spatial_init_(point)
    target(point)
    with pytest.raises(RuntimeError, match=r"cell_size 0\.004 .* has cell_size 0\.01"):  # noqa: PT012
        TRANSFERS[transfer](source, target, tmp_path)
        target(point)


@pytest.mark.parametrize("way", ["script", "trace"])
def test_a_saved_grid_checks_its_geometry(device, way):
    grid, point = grid_with(device=device), torch.ones(1, 3, device=device)
    saved = torch.jit.script(grid) if way == "script" else torch.jit.trace(grid, point)
    for _ in range(3):
        saved(point)
    saved.load_state_dict(grid_with(0.004).state_dict())
    with pytest.raises(RuntimeError, match=r"cell_size 0\.004"):
        saved(point)


def test_a_refused_geometry_changes_nothing():
    source, target = (
        sceneops.BoundedSparseDenseGrid(3, 8, 2, 2, 2, [x] * 3, [x + 1] * 3) for x in (0, 1)
    )
    source.dense_init_()
    before = buffers(target)
    with pytest.raises(RuntimeError, match=r"origin \(0, 0, 0\)"):
        target.load_state_dict(source.state_dict())
    assert_identical(buffers(target), before)


def test_geometry_follows_the_attributes_and_survives_a_cast():
    grid = grid_with()
    grid.cell_size = 0.004
    grid_with(0.004).load_state_dict(grid.half().state_dict())
    assert grid.geometry.view(torch.float64).tolist() == [0.004, 0, 0, 0]
    entries = grid.state_dict()
    del entries["geometry"]
    assert grid.load_state_dict(entries, strict=False).missing_keys == ["geometry"]


def test_a_box_in_another_spelling_is_the_same_geometry():
    default = sceneops.BoundedSparseDenseGrid(3, 8, 1)
    spelled = sceneops.BoundedSparseDenseGrid(3, 8, 1, bbox_min=[-1] * 3, bbox_max=[1] * 3)
    default.spatial_init_(torch.zeros(1, 3))
    spelled.load_state_dict(default.state_dict())
    assert spelled(torch.zeros(1, 3))[1].all()


def test_a_grid_made_on_meta_keeps_its_geometry(device):
    grid = grid_with(device="meta").to_empty(device=device)
    grid.engine.clear()
    grid.spatial_init_(torch.zeros(1, 3))
    assert grid(torch.zeros(1, 3))[0].tolist() == [[0, 0]]


@every_kind
def test_assigning_shares_no_rows_with_the_source(device, kind):
    source, target = filled(kind, KEYS, 200, device), learner(kind, 200, device)
    target.load_state_dict(source.state_dict(), assign=True)
    remove(target, KEYS)
    assert read(source, KEYS).all()
