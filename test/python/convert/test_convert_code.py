"""Which calls `sceneops convert` rewrites, in each form that TorchScript saves."""

import zipfile

import pytest
import torch
from torch import nn
from torch.jit import mobile

from sceneops.convert import Conversion, convert_file
from support.running import run_python

torchvision = pytest.importorskip("torchvision")

BOXES = torch.tensor([[0.0, 0, 8, 8], [1, 0, 8, 8], [4, 4, 7, 9]])
INPUTS = (BOXES, torch.tensor([0.5, 0.9, 0.1]), torch.arange(200.0).view(1, 2, 10, 10))
CALL = "ops.torchvision.nms("


class PoolKept(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 1)

    def forward(self, boxes, scores, features):
        kept = torch.ops.torchvision.nms(iou_threshold=0.5, scores=scores, dets=boxes)
        rois = nn.functional.pad(boxes[kept], [1, 0])
        pooled = torch.ops.torchvision.roi_align(features, rois, 1.0, 2, 2, 2, aligned=True)
        return kept, self.conv(pooled)

    @torch.jit.export
    def suppress(self, boxes, scores):
        return torchvision.ops.nms(boxes, scores, 0.5)


class Mentions(nn.Module):
    def __init__(self):
        super().__init__()
        self.note = CALL
        setattr(self, CALL, 1)
        self.ops = nn.ModuleDict({"torchvision": nn.ModuleDict({"nms": nn.Identity()})})

    def forward(self, boxes, scores, default: str = CALL):
        """ops.torchvision.roi_pool("""
        kept = torch.ops.torchvision.nms(self.ops["torchvision"]["nms"](boxes), scores, 0.5)
        quoted = '\\" ops.torchvision.roi_pool( \\'
        return quoted, kept, "ops.torchvision.nms(", "torchvision::nms", self.note, default


class NeedsMore(nn.Module):
    def forward(self, boxes, scores, png):
        kept = torchvision.ops.nms(boxes, scores, 0.5)
        return torchvision.ops.roi_pool(torchvision.io.decode_png(png), [boxes[kept]], 2)


def scripted():
    return torch.jit.script(PoolKept().eval())


def frozen():
    return torch.jit.freeze(scripted())


def traced():
    return torch.jit.trace(PoolKept().eval(), INPUTS)


def assert_same_results(actual, expected):
    torch.testing.assert_close(tuple(map(torch.as_tensor, actual)), expected)


@pytest.mark.parametrize("make", [scripted, traced, frozen])
def test_each_saved_form_runs_without_torchvision(convert, runner, make):
    model = make()
    model.save("in.pt")
    status, _, errors = convert()
    assert (status, errors) == (0, "")
    assert_same_results(runner("out.pt", *INPUTS), model(*INPUTS))


def test_every_call_site_is_counted_and_rewritten(convert):
    scripted().save("in.pt")
    assert convert_file("in.pt", "out.pt") == Conversion(
        replaced={"torchvision::nms": 2, "torchvision::roi_align": 1}, remaining={}
    )
    assert "sceneops::nms" in str(torch.jit.load("out.pt").suppress.inlined_graph)


def test_a_saved_function_converts(convert):
    torch.jit.script(torchvision.ops.nms).save("in.pt")
    assert convert() == (0, "replaced 1 call to torchvision::nms\n", "")
    assert torch.jit.load("out.pt")(*INPUTS[:2], 0.5).tolist() == [1, 2]


def test_torchvision_is_not_needed(convert):
    scripted().save("in.pt")
    code = """
import sys
sys.modules["torchvision"] = None
import pytest, torch
from sceneops.jit import load
from sceneops.cli import main
pytest.raises(RuntimeError, load, "in.pt").match("torchvision::nms")
main(["convert", "in.pt", "out.pt"])
print(load("out.pt").suppress(torch.ones(1, 4), torch.ones(1)))
"""
    assert run_python(code).splitlines()[-1] == "tensor([0])"


def test_text_that_only_mentions_a_call_stays(convert):
    extra = {"notes.py": CALL, "code/notes.py": CALL}
    torch.jit.script(Mentions()).save("in.pt", _extra_files=extra)
    assert convert() == (0, "replaced 1 call to torchvision::nms\n", "")

    found = dict.fromkeys(extra, "")
    loaded = torch.jit.load("out.pt", _extra_files=found)
    assert found == dict.fromkeys(extra, CALL.encode())
    assert getattr(loaded, CALL) == 1
    assert "sceneops::nms" in str(loaded.graph)
    assert loaded(*INPUTS[:2])[::2] == Mentions()(*INPUTS[:2])[::2]
    assert loaded(*INPUTS[:2])[3::2] == ("torchvision::nms", CALL)


def test_a_users_function_with_the_same_path_stays(convert):
    def nms(values):
        return values + 1

    def outer(values):
        return nms(values)

    nms.__module__ = "ops.torchvision"
    torch.jit.script(outer).save("in.pt")
    with zipfile.ZipFile("in.pt") as archive:
        assert "in/code/__torch__/ops/torchvision.py" in archive.namelist()
    assert convert_file("in.pt", "out.pt") == Conversion(replaced={}, remaining={})
    assert torch.jit.load("out.pt")(torch.tensor(1)) == 2


def test_tracebacks_still_point_at_the_original_code(convert):
    scripted().save("in.pt")
    convert()

    def original_ranges(path):
        nodes = torch.jit.load(path).graph.nodes()
        return [node.sourceRange().partition("Serialized")[0] for node in nodes]

    assert any("self.conv(pooled)" in text for text in original_ranges("in.pt"))
    assert original_ranges("out.pt") == original_ranges("in.pt")


@pytest.mark.filterwarnings("ignore:Lite Interpreter is deprecated")
@pytest.mark.parametrize("old_version", [None, 5])
def test_a_lite_interpreter_file_converts_for_both_interpreters(convert, old_version):
    torch.jit.script(Mentions())._save_for_lite_interpreter("in.pt")
    if old_version:
        assert mobile._backport_for_mobile("in.pt", "old.pt", old_version)
    assert convert("old.pt" if old_version else "in.pt")[0] == 0

    lite = mobile._load_for_lite_interpreter("out.pt")
    assert mobile._export_operator_list(lite) == {"sceneops::nms"}
    _, kept, *texts = lite(*INPUTS[:2], CALL)
    assert (kept.tolist(), texts) == ([1, 2], [CALL, "torchvision::nms", CALL, CALL])
    assert "sceneops::nms" in str(torch.jit.load("out.pt").graph)


def test_other_operators_are_named_and_the_rest_is_converted(convert):
    torch.jit.script(NeedsMore()).save("in.pt")
    assert convert() == (
        3,
        "replaced 1 call to torchvision::nms\n",
        "sceneops convert: the output still needs torchvision for "
        "image::decode_png, torchvision::roi_pool\n",
    )
    graph = str(torch.jit.load("out.pt").inlined_graph)
    assert "sceneops::nms" in graph
    assert "torchvision::roi_pool" in graph


def test_converting_again_changes_nothing(convert, tmp_path):
    scripted().save("in.pt")
    convert()
    report = (
        "found no call to torchvision's nms, roi_align or deform_conv2d; the output is a copy\n"
    )
    assert convert("out.pt", "again.pt") == (0, report, "")
    assert (tmp_path / "again.pt").read_bytes() == (tmp_path / "out.pt").read_bytes()
