"""`open_model`, and its cache of exported files."""

import os
from pathlib import Path

import pytest
import torch
from sceneops.models import PWCNet
from torch import nn

from sceneops.export import bundled, open_model, opening, read_record, save_model


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    return tmp_path / "hub" / "sceneops"


@pytest.fixture
def exports(monkeypatch):
    """Stands a quick model in for each named one: it multiplies by the number in its weights."""
    names = []

    def export(name, path, weights, **_):
        names.append(name)
        layer = nn.Linear(1, 1, bias=False)
        nn.init.constant_(layer.weight, float(Path(weights).read_text()))
        save_model(layer, torch.ones(1), path, progress=False)

    monkeypatch.setattr(opening, "export_model", export)
    return names


def factor(weights):
    return open_model("pwcnet", weights=weights)[0].run(torch.ones(1))[0].item()


def test_a_name_is_exported_once(device, monkeypatch):
    _, record = open_model("pwcnet", device=device, progress=False)
    assert record["precision"] == {"cpu": "float32", "cuda": "half"}[device]
    monkeypatch.delattr(opening, "export_model")
    predictor, again = open_model("pwcnet", device=device, results_on_host=True)
    assert again == record
    frame = bundled.texture((64, 96), torch.default_generator)
    with torch.no_grad():
        expected = PWCNet.pretrained()(frame, frame.roll(3, 3))
    assert (predictor.run(frame, frame.roll(3, 3))[0] - expected).norm() < 0.02 * expected.norm()


def test_new_weights_and_a_damaged_file_are_exported_again(exports, cache):
    weights = Path("weights")
    weights.write_text("2")
    assert (factor(weights), factor(weights), len(exports)) == (2, 2, 1)
    (file,) = cache.iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    assert (factor(weights), factor(weights), len(exports)) == (2, 2, 2)

    before = weights.stat()
    weights.write_text("3")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))  # As after `cp -p`.
    assert factor(weights) == 3


def test_the_cache_drops_only_its_own_least_used_files(exports, cache, monkeypatch):
    monkeypatch.setattr(opening, "_MOST_CACHED_FILES", 2)
    cache.mkdir(parents=True)
    (cache / "mine.pt").write_text("precious")
    for name in "123":
        Path(name).write_text(name)
    assert [factor(name) for name in "12131"] == [1, 2, 1, 3, 1]
    assert (len(exports), len(list(cache.iterdir()))) == (3, 3)
    assert (cache / "mine.pt").read_text() == "precious"


@pytest.mark.usefixtures("exports")
def test_a_cache_that_cannot_be_written_is_no_obstacle(cache):
    cache.parent.write_text("2")
    assert factor(cache.parent) == 2


def test_a_file_opens_with_its_record_unless_it_is_untrained():
    save_model(nn.Linear(1, 1), torch.ones(1), "a.pt", classes=("cat", "café"))
    assert open_model("a.pt")[1] == read_record("a.pt")
    assert read_record("a.pt")["classes"] == ["cat", "café"]
    save_model(nn.Linear(1, 1), torch.ones(1), "random.pt", untrained=True)
    for model, options, message in (
        ("random.pt", {}, "random.pt: was exported with random weights"),
        ("retinanet", {}, "retinanet comes with no trained weights"),
        ("pointpillars", {}, "pointpillars comes with no trained weights"),
        ("a.pt", {"weights": "a.pt"}, "a.pt: holds its own weights"),
        ("a.pt", {"precision": "half"}, "a.pt: was not saved in half"),
        ("pwcent", {}, "expected .*pwcnet.*, got 'pwcent'"),
    ):
        with pytest.raises(ValueError, match=message):
            open_model(model, **options)
    with pytest.raises(FileNotFoundError):
        open_model("absent.pt")
