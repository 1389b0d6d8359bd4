"""What earlier releases stored still opens, and gives the same results."""

import io
import zipfile

import pytest
import torch
from torch.utils._pytree import tree_leaves

import sceneops
from library.store import FOLDER, containers, schemas, sparse_maps, sparse_network
from support.compare import assert_all, assert_exact, assert_identical, assert_near
from support.tensors import moved

RELEASES = sorted(FOLDER.glob("*.zip"))


def folders(kind):
    return [
        pytest.param(folder, id=f"{release.stem}-{folder.name}")
        for release in RELEASES
        for folder in zipfile.Path(release, f"{kind}/").iterdir()
    ]


def opened(folder, name):
    return io.BytesIO((folder / name).read_bytes())


def stored_schemas(release):
    return list(
        map(torch._C.parse_schema, zipfile.Path(release, "schemas.txt").read_text().split("\n"))
    )


def assert_same(actual, expected):
    (assert_near if expected.is_floating_point() else assert_exact)(actual, expected)


def described(arguments):
    return [
        (x.name, str(x.real_type), x.N, x.default_value, x.is_write, x.kwarg_only)
        for x in arguments
    ]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_schemas_only_gain_arguments_with_defaults(release):
    current = schemas()
    for old in stored_schemas(release):
        if not old.name.startswith("sceneops::_check_"):  # No saved graph calls those.
            new, count = current[old.name], len(old.arguments)
            assert described(new.arguments[:count]) == described(old.arguments)
            assert described(new.returns) == described(old.returns)
            assert all(added.has_default_value() for added in new.arguments[count:])


def test_every_operator_has_been_stored():
    stored = {schema.name for release in RELEASES for schema in stored_schemas(release)}
    assert {name for name in schemas() if "::_check_" not in name} <= stored, "see library/store.py"


@pytest.mark.parametrize("folder", folders("calls"))
def test_saved_calls(device, folder):
    inputs, expected = torch.load(opened(folder, "values.pt"))
    model = torch.jit.load(opened(folder, "model.pt"), device)
    actual = model(*moved(inputs, device))
    assert_all(assert_same, actual, expected)


@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize("folder", folders("models"))
def test_saved_models(device, folder, tmp_path):
    inputs, expected = torch.load(opened(folder, "values.pt"))
    (file := tmp_path / "model.pt").write_bytes((folder / "model.pt").read_bytes())
    assert_all(assert_near, sceneops.Predictor(file, device=device).run(*inputs), expected)


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("folder", folders("backbones"))
def test_saved_backbones(device, folder):
    voxels, (expected,) = torch.load(opened(folder, "values.pt"), device)
    pickled, fused = torch.load(opened(folder, "pickle.pt"), device, weights_only=False)
    fresh = sparse_network().to(device)
    fresh.load_state_dict(torch.load(opened(folder, "state_dict.pt")))
    for maps in (sparse_maps(fresh, *voxels), sparse_maps(pickled, *voxels), fused(*voxels, 1)):
        assert_near(maps, expected)


@pytest.mark.parametrize("folder", folders("indexes"))
def test_saved_indexes(device, folder):
    queries, expected = torch.load(opened(folder, "values.pt"))
    pickled = torch.load(opened(folder, "pickle.pt"), device, weights_only=False)
    for index in (pickled, torch.jit.load(opened(folder, "script.pt"), device)):
        assert_identical(index(queries.to(device), 3), expected)


@pytest.mark.parametrize("form", ["state_dict", "pickle", "script"])
@pytest.mark.parametrize("folder", folders("containers"))
def test_saved_containers(device, folder, form):
    queries, expected, items = torch.load(opened(folder, "values.pt"))
    (container, method), file = containers()[folder.name], opened(folder, f"{form}.pt")
    if form == "state_dict":
        container.to(device).load_state_dict(torch.load(file))
    elif form == "pickle":
        container = torch.load(file, device, weights_only=False)
    else:
        container = torch.jit.load(file, device)
    assert_identical(container.engine.items(), items)
    # 0.1.0 stored a grid's masks as this option gives them.
    is_old_grid = folder.root.filename.endswith("0.1.0.zip") and hasattr(container, "embeddings")
    options = {"mask_all_corners": False} if is_old_grid and form != "script" else {}
    actual = getattr(container, method)(queries.to(device), **options)
    assert_all(assert_same, tree_leaves(actual), tree_leaves(expected))


@pytest.mark.parametrize("form", ["pickle", "script"])
@pytest.mark.parametrize("folder", folders("containers"))
def test_saved_containers_grow_and_carry_over_to_new_ones(device, folder, form):
    queries, _, items = torch.load(opened(folder, "values.pt"))
    (fresh, method), file = containers()[folder.name], opened(folder, f"{form}.pt")
    old = (
        torch.jit.load(file, device)
        if form == "script"
        else torch.load(file, device, weights_only=False)
    )
    fresh.to(device).load_state_dict(old.state_dict())
    assert fresh.engine.meta[0] == 0x5CE9E0B5_00000002
    assert_identical(fresh.engine.items(), items)
    if form == "pickle":
        assert_identical(old.state_dict().values(), fresh.state_dict().values())
    old.reserve(50) if form == "script" else old.engine.resize(50)
    options = {"mask_all_corners": True} if hasattr(fresh, "embeddings") else {}
    actual, expected = (
        tree_leaves(getattr(x, method)(queries.to(device), **options)) for x in (old, fresh)
    )
    renumbered = 1 if method == "lookup" else len(actual)
    del actual[renumbered : renumbered + 1], expected[renumbered : renumbered + 1]
    assert_identical(actual, expected)
