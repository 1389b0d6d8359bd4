"""sceneops-run takes AOTInductor packages, and explains what is wrong with one."""

import json
import platform
import re
import zipfile

import pytest
import torch
from torch import nn

import sceneops
from sceneops.export import save_package
from sceneops.export.record import METADATA_KEY
from support.runner import compiled_once, slow

pytestmark = pytest.mark.long


class Nearest(nn.Module):
    """It calls only an operator, so Inductor has no kernel to compile."""

    def forward(self, x, y, lengths):
        there, back, indices, _ = torch.ops.sceneops.chamfer(x, y, lengths)
        return {"distances": [there, back], "none": None, 'the "indices"': indices}


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x * self.calls.add_(1)


def clouds(batch=2, points=5):
    return torch.rand(batch, points, 3), torch.rand(batch, 7, 3), torch.full((batch,), points)


def export_nearest():
    batch, points = torch.export.Dim("batch"), torch.export.Dim("points")
    shapes = [{0: batch, 1: points}, {0: batch}, {0: batch}]
    return torch.export.export(Nearest(), clouds(), dynamic_shapes=shapes)


@pytest.fixture
def package(tmp_path_factory):
    return compiled_once(tmp_path_factory, "nearest", export_nearest)


@pytest.fixture
def hollow_package(tmp_path):
    """Laid out as a package, with no code: enough for all that is checked before loading."""
    with zipfile.ZipFile(tmp_path / "hollow.pt2", "w") as archive:
        archive.writestr("archive/archive_format", "pt2")
        archive.writestr("archive/.data/version", "6\n")
        archive.writestr("archive/data/aotinductor/model/a.wrapper_metadata.json", "{}")
        archive.writestr("archive/data/aotinductor/model/a.wrapper.so", b"\x7fELF")
    return tmp_path / "hollow.pt2"


def altered(package, runner, metadata=None, names=("model",)):
    """A copy with other metadata, where None removes a key, and its model under other names."""
    with (
        zipfile.ZipFile(package) as source,
        zipfile.ZipFile(runner.folder / "model.pt2", "w") as target,
    ):
        for entry in source.namelist():
            data = source.read(entry)
            if entry.endswith("metadata.json"):
                merged = json.loads(data) | (metadata or {})
                data = json.dumps({key: text for key, text in merged.items() if text is not None})
            for copy in {entry.replace("/model/", f"/{name}/") for name in names}:
                target.writestr(copy, data)
    return "model.pt2"


def assert_nearest(results, inputs):
    expected = torch.ops.sceneops.chamfer(*inputs)[:3]
    torch.testing.assert_close(tuple(map(torch.from_numpy, results)), expected, rtol=0, atol=0)


def test_a_package_runs_at_new_sizes_and_names_its_results(runner, package):
    inputs = clouds(3, 11)

    assert_nearest(runner(package, "--list", *inputs[:2], "--", inputs[2]), inputs)

    places = [line.partition("result")[2] for line in runner.report.splitlines()[:3]]
    assert places == ["['distances'][0]", "['distances'][1]", """['the "indices"']"""]


def test_threads_share_a_package(runner, package):
    inputs = clouds()
    assert_nearest(runner(package, *inputs, "--threads=4", "--repeat=100"), inputs)
    assert "results: 400 of 400 equal" in runner.report
    assert "state:" not in runner.report


def test_inputs_that_do_not_fit_are_named(runner, package):
    x, y, lengths = clouds()
    assert runner.error(package, x, y).startswith(
        "no input for argument 'lengths' of a package that takes x: float32 ("
    )
    assert re.match(
        r"argument 'y': expected float32 \(\w+=2, 7, 3\), got float32 \(1, 7, 3\) \(inputs: ",
        runner.error(package, x, y[:1], lengths),
    )


def test_a_package_without_a_record_is_described_by_its_source(runner, package):
    predictor = sceneops.Predictor(runner.folder / altered(package, runner, {METADATA_KEY: None}))

    forms = [(form.dtype, form.shape) for x in predictor.inputs for form in x.forms]
    assert forms == [
        (torch.float32, ("?", "?", 3)),
        (torch.float32, ("?", 7, 3)),
        (torch.int64, ("?",)),
    ]
    assert predictor.outputs[0].name == "result['distances'][0]"


def test_a_package_that_calls_torchvision_names_convert(runner, hollow_package):
    node = {"node": {"target": "torchvision::nms.default"}}
    with zipfile.ZipFile(hollow_package, "a") as archive:
        entry = "archive/data/aotinductor/model/a.wrapper.json"
        archive.writestr(entry, json.dumps({"nodes": [node]}))
    # In a process of its own, since this one may have loaded torchvision's operators.
    assert "`sceneops convert`" in runner.error(hollow_package)


def test_a_package_for_other_hardware_is_refused(runner, hollow_package):
    assert runner.refusal(altered(hollow_package, runner, {"AOTI_DEVICE_KEY": "cuda"})) == (
        "model.pt2: was compiled for cuda, not for cpu; run it on cuda, or export it again"
    )
    assert runner.refusal(altered(hollow_package, runner, {"AOTI_MACHINE": "vax"})) == (
        f"model.pt2: was compiled for vax, not for {platform.machine()}; export it again here"
    )


def test_method_chooses_among_several_models(runner, package):
    several, inputs = altered(package, runner, names=["left", "right"]), clouds()
    message, known = runner.error(several, *inputs).split("; ")
    assert message == "model.pt2: has no model 'forward'"
    assert known == "give one of these as the method: left, right"
    assert_nearest(runner(several, *inputs, "--method", "right"), inputs)


def test_a_bad_package_is_named(runner, hollow_package):
    content = hollow_package.read_bytes()
    (runner.folder / "cut.pt2").write_bytes(content[:-100])
    (runner.folder / "damaged.pt2").write_bytes(content.replace(b"\x7fELF", b"\x7fELG"))
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(2),)), runner.folder / "graph.pt2")

    assert runner.refusal("cut.pt2") == "cut.pt2: is not an AOTInductor package, or is cut off"
    assert runner.refusal("damaged.pt2").endswith(".so: wrong CRC-32")
    assert runner.refusal("graph.pt2").startswith("graph.pt2: holds an exported program, but no co")


@slow
def test_each_thread_gets_a_copy_of_a_package_that_writes_to_itself(runner, device):
    x = torch.arange(3.0)
    program = torch.export.export(Counter().to(device), (x.to(device),))
    save_package(program, runner.folder / "counter.pt2")

    (first,) = runner("counter.pt2", x, "--threads=3", "--repeat=20", "--device", device)

    assert first.tolist() == x.tolist()
    assert "results: 60 of 60 equal" in runner.report
    assert "each thread ran a copy" in runner.report
