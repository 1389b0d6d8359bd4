"""One reader takes every model's weights, as training scripts save them, and runs no code."""

import argparse
import collections
import io
import os
import pickle
import random
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sceneops.models import NarrowPWCNet, PointPillars, PWCNet, load_checkpoint, read_checkpoint
from torch import nn

from sceneops.export.bundled import build_model
from support import lidar

PATH = Path("checkpoint.pth")
FORMATS = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "before 1.6"])


@pytest.fixture(autouse=True)
def _in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def save(checkpoint, is_zip=True, **options):
    torch.save(checkpoint, PATH, _use_new_zipfile_serialization=is_zip, **options)


def assert_same(actual, expected):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=0)


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def negated(weights):
    return {key: -value for key, value in weights.items()}


def few_weights():
    return {"conv1a.0.weight": torch.randn(4, 3), "conv1a.0.bias": torch.randn(4)}


class Config(dict):
    """As the configurations of mmengine and Lightning."""


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def optimizer_state():
    weight = nn.Parameter(torch.ones(2))
    optimizer = torch.optim.Adam([weight])
    weight.sum().backward()
    optimizer.step()
    return optimizer.state_dict()


WAYS = {
    "bare": lambda w: w,
    "model": lambda w: {"model": w, "args": argparse.Namespace(output=Path("runs"))},
    "tutorial": lambda w: {
        "model_state_dict": w,
        "optimizer_state_dict": optimizer_state(),
        "loss": torch.tensor(0.5, requires_grad=True),
    },
    "lightning": lambda w: {
        "state_dict": {**prefixed("model.", w), "criterion.weight": torch.ones(3)},
        "hyper_parameters": Config(rate=0.1),
        "callbacks": {Config: {"best": torch.tensor(1.0)}},
    },
    "any name": lambda w: {"flow": prefixed("estimator.", w)},
    "compiled": lambda w: prefixed("module._orig_mod.", w),
    "compiled in parts": lambda w: {k.replace(".", "._orig_mod.", 1): v for k, v in w.items()},
    "numpy": lambda w: {"state_dict": w, "best": np.float64(1.5), "rng": np.random.get_state()},
    "with an average": lambda w: {"model_ema": negated(w), "model": w},
    "with an epoch": lambda w: {**w, "epoch": 3},
    "with a step": lambda w: {**w, "step": torch.tensor(3), "optimizer": optimizer_state()},
    "deepspeed": lambda w: {"module": w, "optimizer": optimizer_state(), "ema": negated(w)},
    "averaged": lambda w: {"n_averaged": torch.tensor(1), **prefixed("module.", w)},
    "tuple": lambda w: (w, optimizer_state(), {1, 2}, collections.deque([1])),
    "dict subclass": lambda w: Config(net=collections.defaultdict(list, w)),
}


@FORMATS
@pytest.mark.parametrize("way", WAYS)
def test_the_ways_in_which_scripts_save(way, is_zip):
    weights = few_weights()
    for protocol in (2, 5):
        save(WAYS[way](weights), is_zip, pickle_protocol=protocol)
        assert_same(read_checkpoint(PATH), weights)


@pytest.mark.parametrize("is_safetensors", [False, True])
@pytest.mark.parametrize(
    ("name", "build", "load"),
    [
        ("pwcnet", NarrowPWCNet, NarrowPWCNet.from_weights),
        ("pwcnet", PWCNet, PWCNet.from_checkpoint),
        (
            "pointpillars",
            lambda: lidar.seeded_model(dynamic=True),
            lambda path: load_checkpoint(PointPillars(dynamic=True), path),
        ),
    ],
    ids=["narrow", "published", "pointpillars"],
)
def test_every_model_and_the_export_command_read_alike(name, build, load, is_safetensors):
    weights = build().state_dict()
    wrapped = prefixed("model._orig_mod.", weights)
    if is_safetensors:
        save_file(wrapped, PATH)
    else:
        save({"state_dict": wrapped, "best": np.float32(2)})
    assert_same(load(PATH).state_dict(), weights)
    assert_same(build_model(name, PATH).state_dict(), weights)


@FORMATS
def test_every_kind_of_tensor(is_zip):
    base = torch.randn(4, 6)
    tagged = torch.randn(2)
    tagged.note = "anything"
    weights = {
        str(dtype): (10 * base).to(dtype)
        for dtype in (torch.half, torch.bfloat16, torch.double, torch.long, torch.int8, torch.bool)
    }
    weights |= {"base": base, "view": base[1:, ::2].T, "expanded": base[0].expand(3, 6)}
    weights |= {"scalar": torch.tensor(7), "empty": torch.ones(0, 3), "tagged": tagged}
    weights |= {"parameter": nn.Parameter(base + 1), "uint16": base.abs().to(torch.uint16)}
    save(weights, is_zip)
    assert_same(read_checkpoint(PATH), weights)


def test_an_archive_without_checksums():
    weights = few_weights()
    torch.serialization.set_crc32_options(False)
    try:
        save(weights)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same(read_checkpoint(PATH), weights)


def test_a_file_from_torch_0_2_and_python_2_on_a_gpu():
    def text(value):
        return b"U" + bytes([len(value)]) + value

    def number(value):
        return b"J" + struct.pack("<i", value)

    def sequence(*items):
        return b"(" + b"".join(items) + b"t"

    # Values 1 to 6 of a storage of 8, as a view from 1 on and a tensor that is 2 x 3.
    view = sequence(text(b"view"), number(1), number(7))
    kind = b"ctorch.cuda\nFloatStorage\n"
    storage = sequence(text(b"storage"), kind, text(b"root"), text(b"cuda:0"), number(8), view)
    shape, strides = sequence(number(2), number(3)), sequence(number(3), number(1))
    state = sequence(storage + b"Q", number(0), shape, strides)
    tensor = b"ctorch.cuda\nFloatTensor\n)R" + state + b"b"
    items = sequence(sequence(text(b"module.conv1a.0.weight"), tensor))
    saved = b"\x80\x02ccollections\nOrderedDict\n" + sequence(items) + b"R."
    head = (torch.serialization.MAGIC_NUMBER, 1001, {"little_endian": True})
    PATH.write_bytes(
        b"".join(pickle.dumps(value, 2) for value in head)
        + saved
        + pickle.dumps(["root"], 2)
        + struct.pack("<q8f", 8, *range(8))
    )
    assert_same(read_checkpoint(PATH), {"conv1a.0.weight": torch.arange(1.0, 7).view(2, 3)})


@FORMATS
def test_nothing_that_a_file_names_is_called_or_imported(is_zip, monkeypatch):
    Path("planted.py").write_text("open('imported', 'w').close()\ndef hook(): pass")
    monkeypatch.syspath_prepend(Path.cwd())
    hook = __import__("planted").hook
    weights = few_weights()
    calls = [Call(os.mkdir, "made"), Call(torch.save, 1, "saved"), Call(exec, "open('x', 'w')")]
    save({"model": weights, "extras": [*calls, Call(hook)]}, is_zip)
    del sys.modules["planted"]
    Path("imported").unlink()
    before = set(Path().iterdir())
    assert_same(read_checkpoint(PATH), weights)
    assert set(Path().iterdir()) == before


def test_a_checkpoint_that_holds_itself():
    checkpoint = {"model": few_weights()}
    checkpoint["self"] = checkpoint
    save(checkpoint)
    assert_same(read_checkpoint(PATH), checkpoint["model"])


def other_zip():
    with zipfile.ZipFile(PATH, "w") as archive:
        archive.writestr("folder/weights.pth", b"")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (PATH.touch, "is not a PyTorch checkpoint or a safetensors file"),
        (lambda: PATH.write_text("version https://git-lfs.github.com/spec/v1"), "is a Git LFS"),
        (other_zip, "is a zip archive, but not a PyTorch checkpoint"),
        (lambda: torch.jit.script(nn.Linear(1, 1)).save(PATH), "is a TorchScript model"),
        (lambda: save(nn.Linear(1, 1)), r"holds no state dict; save `model.state_dict\(\)`"),
        (lambda: save(nn.Linear(1, 1), is_zip=False), "holds no state dict"),
        (lambda: save({"w": torch.ones(1)._neg_view()}), "holds a lazily negated"),
        (
            lambda: save({"student": few_weights(), "teacher": few_weights()}),
            "holds several models, under 'student', 'teacher'",
        ),
        (
            lambda: save({**few_weights(), "module": few_weights()}),
            "holds several models, under '', 'module'",
        ),
        (
            lambda: save({"w": torch.ones(1), "module.w": torch.ones(1)}),
            "holds several tensors for w",
        ),
    ],
)
def test_other_files_are_refused_by_name(write, message):
    write()
    with pytest.raises(ValueError, match=f"^{PATH}: {message}"):
        read_checkpoint(PATH)


@pytest.mark.parametrize("form", ["zip", "before 1.6", "safetensors"])
def test_a_file_that_is_cut_off_anywhere_is_refused(form):
    if form == "safetensors":
        save_file(few_weights(), PATH)
    else:
        save(few_weights(), form == "zip")
    content = PATH.read_bytes()
    for size in [*random.Random(0).sample(range(len(content)), 100), len(content) - 1]:
        PATH.write_bytes(content[:size])
        with pytest.raises(ValueError, match=f"^{PATH}: "):
            read_checkpoint(PATH)


def test_a_tensor_cannot_reach_past_its_storage():
    content = io.BytesIO()
    torch.save({"w": torch.zeros(100)}, content)
    with zipfile.ZipFile(content) as source, zipfile.ZipFile(PATH, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name)[: 396 if name.endswith("/0") else None])
    with pytest.raises(ValueError, match=r"damaged.*out of bounds"):
        read_checkpoint(PATH)


def test_weights_that_do_not_fit_leave_the_model_as_it_was():
    model = NarrowPWCNet()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    save(dict(list(negated(before).items())[:-1]))
    with pytest.raises(ValueError, match=f"^{PATH}: does not fit NarrowPWCNet: it lacks"):
        load_checkpoint(model, PATH)
    assert_same(model.state_dict(), before)
    with pytest.raises(ValueError, match=f"^{PATH}: does not fit NarrowPWCNet: it lacks"):
        NarrowPWCNet.from_weights(PATH)


def linear():
    return nn.Linear(2, 2)


def parent(**children):
    return nn.ModuleDict(children)


OWN_MODELS = {
    "parent": lambda: parent(flow=NarrowPWCNet(), head=linear()),
    "twins": lambda: parent(first=linear(), second=parent(first=linear())),
    "only child": lambda: parent(net=linear()),
    "child named module": lambda: parent(module=parent(a=linear()), a=linear()),
    "parallel": lambda: nn.DataParallel(NarrowPWCNet()),
    "compiled": lambda: torch.compile(parent(model=linear())),
    "compiled in parts": lambda: parent(a=torch.compile(linear()), b=linear()),
}


@pytest.mark.parametrize("name", OWN_MODELS)
def test_any_model_loads_its_own_state_dict(name):
    weights = OWN_MODELS[name]().state_dict()
    for way in ("bare", "tutorial", "any name", "with a step", "with an average"):
        save(WAYS[way](weights))
        model = OWN_MODELS[name]()
        assert load_checkpoint(model, PATH) is model
        assert_same(model.state_dict(), weights)


def test_a_wrapped_model_loads_a_plain_file_with_its_settings():
    source, target = parent(flow=PWCNet(mask_threshold=0.5)), PWCNet()
    save(source.state_dict())
    load_checkpoint(torch.compile(parent(flow=torch.compile(target))), PATH)
    assert_same(target.state_dict(), source.flow.state_dict())
    assert target.warp.mask_threshold == 0.5


def test_an_average_does_not_stand_in_for_a_model_that_lacks_a_key():
    save({"model": {"weight": torch.ones(2, 2)}, "ema": linear().state_dict()})
    with pytest.raises(ValueError, match="it lacks bias"):
        load_checkpoint(linear(), PATH)
