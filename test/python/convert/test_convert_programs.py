"""`sceneops convert` on what torch.export saves, and on packages that were compiled from it."""

import json
import zipfile

import pytest
import torch
from torch import nn
from torch.export.pt2_archive._package import load_pt2, package_pt2

from sceneops.convert import Conversion, convert_file
from sceneops.convert.operators import RENAMED_ARGUMENTS, REPLACEMENTS
from support.runner import QUICK_COMPILATION, slow

torchvision = pytest.importorskip("torchvision")
pytestmark = pytest.mark.filterwarnings("ignore:`create_unbacked_symint` is deprecated")

BOXES = torch.tensor([[0.0, 0, 8, 8], [1, 0, 8, 8], [4, 4, 7, 9]])
INPUTS = (BOXES, torch.tensor([0.5, 0.9, 0.1]), torch.arange(200.0).view(1, 2, 10, 10))
NAME = "torch.ops.torchvision.nms.default"
REPORT = "replaced 1 call to torchvision::nms\nreplaced 1 call to torchvision::roi_align\n"


class PoolKept(nn.Module):
    def forward(self, boxes, scores, features):
        kept = torch.ops.torchvision.nms(iou_threshold=0.5, scores=scores, dets=boxes)
        rois = nn.functional.pad(boxes[kept], [1, 0])
        features = features.contiguous(memory_format=torch.channels_last)
        pooled = torch.ops.torchvision.roi_align(features, rois, 1.0, 2, 3, 2, aligned=True)
        return kept, pooled.view(-1, 12) + 1


class Branches(nn.Module):
    def forward(self, features, rois):
        def pool(scale):
            return lambda x, rois: torch.ops.torchvision.roi_align(x, rois, scale, 2, 2, -1, False)

        return torch.cond(features.sum() > 0, pool(1.0), pool(0.5), (features, rois))


class NeedsMore(nn.Module):
    def forward(self, boxes, scores, features, text):
        rois = nn.functional.pad(boxes, [1, 0])
        pooled = torchvision.ops.roi_pool(features, rois, 2)
        return torchvision.ops.nms(boxes, scores, 0.5), pooled


def save(program, **options):
    with open("in.pt", "wb") as file:
        torch.export.save(program, file, **options)


def namespaces(program):
    graphs = (x.graph for x in program.graph_module.modules())
    return {getattr(node.target, "namespace", None) for x in graphs for node in x.nodes}


def entries(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_programs_keep_their_results_and_call_only_sceneops(convert):
    rois = nn.functional.pad(BOXES, [1, 0])
    rows = {0: torch.export.Dim.DYNAMIC}
    programs = {
        "model": torch.export.export(PoolKept(), INPUTS, dynamic_shapes=(rows, rows, None)),
        "branches": torch.export.export(Branches(), (INPUTS[2], rois)),
    }
    package_pt2("in.pt2", exported_programs=programs)

    counts = {"torchvision::nms": 1, "torchvision::roi_align": 3}
    assert convert_file("in.pt2", "out.pt2") == Conversion(counts, {})

    loaded = load_pt2("out.pt2").exported_programs
    for program in loaded.values():
        assert namespaces(program) & {"sceneops", "torchvision"} == {"sceneops"}
    more = (torch.cat([BOXES, BOXES + 1]), torch.rand(6), INPUTS[2])
    torch.testing.assert_close(loaded["model"].module()(*more), PoolKept()(*more))
    for sign, scale in [(1, 1.0), (-1, 0.5)]:
        expected = torchvision.ops.roi_align(sign * INPUTS[2], rois, 2, scale)
        torch.testing.assert_close(loaded["branches"].module()(sign * INPUTS[2], rois), expected)


def test_other_operators_are_reported_and_text_is_left_alone(convert):
    inputs = (*INPUTS, NAME)
    save(torch.export.export(NeedsMore(), inputs), extra_files={"models/a.json": NAME})

    status, output, errors = convert()

    assert (status, output) == (3, "replaced 1 call to torchvision::nms\n")
    assert errors.endswith("still needs torchvision for torchvision::roi_pool\n")
    before, after = entries("in.pt"), entries("out.pt")
    assert [name for name in before if before[name] != after[name]] == ["archive/models/model.json"]
    with open("out.pt", "rb") as file:
        results = torch.export.load(file).module()(*inputs)  # It checks the text.
    torch.testing.assert_close(results, NeedsMore()(*inputs))


@pytest.mark.parametrize(
    ("entry", "theirs", "ours"),
    [
        ("serialized_exported_program.json", NAME, "torch.ops.sceneops.nms.default"),
        ("in/data/aotinductor/model/a.wrapper.json", "torchvision::nms", "sceneops::nms"),
    ],
)
def test_the_graphs_of_old_programs_and_of_packages(convert, entry, theirs, ours):
    def graph(target, name):
        return {"nodes": [{"target": target, "inputs": [{"name": name}, {"name": "scores"}]}]}

    with zipfile.ZipFile("in.pt", "w") as archive:
        archive.writestr(entry, json.dumps(graph(theirs, "dets")))
    assert convert() == (0, "replaced 1 call to torchvision::nms\n", "")
    assert json.loads(entries("out.pt")[entry]) == graph(ours, "boxes")


@pytest.mark.parametrize("operator", REPLACEMENTS)
def test_a_replacement_has_the_same_arguments_and_results(operator):
    def schema(name):
        namespace, _, short = name.partition("::")
        if not hasattr(getattr(torch.ops, namespace), short):
            pytest.skip(f"torchvision {torchvision.__version__} has no {short}")
        return str(getattr(getattr(torch.ops, namespace), short).default._schema).removeprefix(name)

    expected = schema(operator)
    for old, new in RENAMED_ARGUMENTS.get(operator, {}).items():
        expected = expected.replace(old, new)
    assert schema(REPLACEMENTS[operator]) == expected


@slow
def test_a_converted_package_runs_without_torchvision(convert, runner):
    from torch._inductor import aoti_compile_and_package

    program = torch.export.export(PoolKept(), INPUTS)
    aoti_compile_and_package(program, package_path="in.pt2", inductor_configs=QUICK_COMPILATION)
    assert "torchvision::" in runner.error("in.pt2", *INPUTS)

    assert convert("in.pt2", "out.pt2") == (0, REPORT, "")

    results = [torch.from_numpy(result) for result in runner("out.pt2", *INPUTS)]
    torch.testing.assert_close(results, list(PoolKept()(*INPUTS)))
