"""The model repositories for Triton. With tritonclient[grpc], its schema reads each one too."""

import importlib.util
import json
import re
import zipfile
from pathlib import Path

import pytest
import torch
from torch import Tensor, nn

from sceneops.export.record import EXTRA_FILE, METADATA_KEY, Traits, describe_tensor, encode_record
from sceneops.export.triton import write_repository

IMAGE = Traits(channels="BGR", range=(0, 1), takes_uint8=True)
IMAGES = [describe_tensor("x", torch.float32, ["N", 3, "H", "W"], IMAGE)]
DETECTIONS = [
    describe_tensor("boxes", torch.float32, ["N", 300, 4]),
    describe_tensor("count", torch.int64, ["N"]),
]
CONFIG = Path("repository/net/config.pbtxt")


class Pair(nn.Module):
    def forward(self, x):
        return x, x


class TakesDict(nn.Module):
    def forward(self, batch: dict[str, Tensor]):
        return batch["a"], batch["a"]


class TakesList(nn.Module):
    def forward(self, x: list[Tensor]):
        return x[0], x[0]


class TakesNumber(nn.Module):
    def forward(self, x, scale: float = 1.0):
        return x, x * scale


class GivesList(nn.Module):
    def forward(self, x):
        return [x, x]


@pytest.fixture(autouse=True)
def _empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def script(model=Pair, inputs=IMAGES, outputs=DETECTIONS, has_state=False):
    record = encode_record(inputs=inputs, outputs=outputs, has_state=has_state)
    torch.jit.script(model()).save("saved.pt", _extra_files={EXTRA_FILE: record})
    return Path("saved.pt")


def package(device, inputs=IMAGES, has_state=False):
    """Only the metadata, which is all that is read."""
    record = encode_record(inputs=inputs, outputs=DETECTIONS, has_state=has_state)
    metadata = json.dumps({"AOTI_DEVICE_KEY": device, METADATA_KEY: record})
    with zipfile.ZipFile("saved.pt2", "w") as archive:
        archive.writestr("saved/data/aotinductor/model/a.wrapper_metadata.json", metadata)
    return Path("saved.pt2")


def written(file, name="net"):
    """The configuration's statements, on one line."""
    text = (write_repository(file, "repository", name) / "config.pbtxt").read_text("ascii")
    if all(map(importlib.util.find_spec, ["tritonclient", "grpc"])):
        from google.protobuf import text_format
        from tritonclient.grpc.model_config_pb2 import ModelConfig

        assert text_format.Parse(text, ModelConfig()).name == name
    return " ".join(re.sub(r"(^| )#.*", "", text).split())


def files():
    return {str(x): x.read_bytes() for x in Path("repository").rglob("*") if x.is_file()}


def test_torchscript_with_images_is_batched():
    assert written(script()) == (
        'name: "net" backend: "pytorch" platform: "pytorch_libtorch" '
        'default_model_filename: "model.pt" max_batch_size: 8 dynamic_batching { } '
        "instance_group [{ kind: KIND_AUTO, count: 1 }] "
        'input [ { name: "INPUT__0" data_type: TYPE_FP32, dims: [3, -1, -1] } ] '
        'output [ { name: "OUTPUT__0" data_type: TYPE_FP32, dims: [300, 4] }, '
        '{ name: "OUTPUT__1" data_type: TYPE_INT64, dims: [1], reshape { shape: [] } } ]'
    )
    assert "# or data_type: TYPE_UINT8, dims: [-1, -1, 3]  # RGB, 0 to 255" in CONFIG.read_text()
    assert files().keys() == {str(CONFIG), "repository/net/1/model.pt"}
    assert files()["repository/net/1/model.pt"] == Path("saved.pt").read_bytes()


@pytest.mark.parametrize(
    ("device", "has_state", "instances"),
    [
        ("cpu", False, "kind: KIND_CPU, count: 1"),
        ("cuda", False, "kind: KIND_GPU, count: 1"),
        ("cuda", True, "kind: KIND_GPU, count: 1, gpus: [0]"),
    ],
)
def test_a_package_runs_where_it_was_compiled_for(device, has_state, instances):
    config = written(package(device, has_state=has_state))
    assert 'platform: "torch_aoti" default_model_filename: "model.pt2" max_batch_size: 0' in config
    assert f"instance_group [{{ {instances} }}]" in config
    assert re.findall(r"dims: (\[.*?\])", config) == ["[-1, 3, -1, -1]", "[-1, 300, 4]", "[-1]"]
    assert "repository/net/1/model.pt2" in files()


@pytest.mark.parametrize(
    "options",
    [
        {"has_state": True},
        {"inputs": [describe_tensor("points", torch.float32, ["N", 4])]},
        {"inputs": [describe_tensor("x", torch.float32, [1, 3, 8, 8], IMAGE)]},
        {"outputs": [DETECTIONS[0], describe_tensor("kept", torch.int64, ["?"])]},
        {"outputs": [DETECTIONS[0], describe_tensor("pairs", torch.int64, ["N", "N"])]},
    ],
)
def test_requests_are_not_joined_where_that_could_change_a_result(options):
    config = written(script(**options))
    assert "max_batch_size: 0 instance_group" in config
    assert "dims: [-1, 300, 4]" in config


def test_torchscript_with_state_has_one_instance_where_it_was_saved(device):
    def model():
        pair = Pair()
        pair.register_buffer("calls", torch.zeros(1, device=device))
        return pair

    kind = "KIND_CPU, count: 1" if device == "cpu" else "KIND_GPU, count: 1, gpus: [0]"
    assert f"[{{ kind: {kind} }}]" in written(script(model, has_state=True))


def test_names_stay_text():
    key, name = 'a"\n} é\\', 'x" platform: "é'
    inputs = [describe_tensor(f"batch[{key!r}]", torch.float32, [2])]
    config = written(script(TakesDict, inputs), name)
    assert config.startswith(r'name: "x\" platform: \"\303\251" backend:')
    assert r'input [ { name: "a\"\012} \303\251\\" data_type: TYPE_FP32, dims: [2] } ]' in config


@pytest.mark.parametrize("name", ["", ".", "..", "../net", "a/b", ".net", "a\nb", "a\0"])
def test_a_name_must_be_one_folders(name):
    with pytest.raises(ValueError, match="model name"):
        write_repository(script(), "repository", name)
    assert not Path("repository").exists()


def without_record():
    torch.jit.script(Pair()).save("saved.pt")
    return "saved.pt"


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (without_record, "has no record"),
        (lambda: script(TakesList), r"x is List\[Tensor\], not a tensor"),
        (lambda: script(TakesNumber), "scale is float, not a tensor"),
        (lambda: script(GivesList), r"returns List\[Tensor\]"),
        (lambda: script(inputs=[{"name": "x", "forms": []}]), "dtype and shape of x"),
        (lambda: script(outputs=[describe_tensor("n", torch.int64, [])]), "n is a scalar"),
        (lambda: script(outputs=[describe_tensor("z", torch.cfloat, [1])]), "z is complex64"),
        (
            lambda: package("cuda", [describe_tensor("n", torch.int64, [1], device="cpu")]),
            "n is on the host",
        ),
    ],
)
def test_what_triton_cannot_serve_is_refused(save, message):
    with pytest.raises(ValueError, match=message):
        write_repository(save(), "repository", "net")
    assert not Path("repository").exists()


def test_a_second_export_replaces_the_first_and_nothing_else():
    written(script(), "other")
    written(script())
    Path("repository/net/labels.txt").write_text("cat")
    before = files()
    assert "max_batch_size: 0" in written(script(has_state=True))
    changed = {name for name, content in files().items() if content != before[name]}
    assert changed == {str(CONFIG), "repository/net/1/model.pt"}


def test_an_edited_configuration_is_kept_or_the_export_refused():
    written(script())
    CONFIG.write_text(CONFIG.read_text().replace("count: 1", "count: 4"))
    assert "count: 4" in written(script())
    before = files()
    with pytest.raises(ValueError, match="was edited"):
        written(package("cpu"))
    assert files() == before


@pytest.mark.parametrize("own", ["config.pbtxt", "1/model.pt", "3/model.py"])
def test_a_users_model_of_that_name_is_left_alone(own):
    path = Path("repository/net", own)
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(ValueError, match="move it away"):
        written(script())
    assert files() == {str(path): b"mine"}


def test_after_other_versions_the_model_becomes_the_next():
    written(script())
    Path("repository/net/1").rename("repository/net/7")
    written(script())
    assert files().keys() == {str(CONFIG), *(f"repository/net/{n}/model.pt" for n in (7, 8))}


def test_a_full_disk_leaves_the_earlier_model(full_disk):
    written(package("cpu"))
    before, file = files(), script()
    with full_disk(file.stat().st_size - 1), pytest.raises(OSError, match=r"model\.pt"):
        written(file)
    assert files() == before
