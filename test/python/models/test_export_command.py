"""`sceneops export`, and the check that takes its files through sceneops-run."""

import argparse
from pathlib import Path

import pytest
import torch
from sceneops.models import PWCNet

import sceneops
from sceneops.cli import main
from sceneops.export import export_model, read_record
from sceneops.export.bundled import build_model
from sceneops.export.check import __main__ as check
from sceneops.export.check.verdicts import CheckFailed, compare_results, judge_memory
from sceneops.export.samples import texture
from sceneops.export.weights import build_pwcnet, build_retinanet
from support import lidar
from support.runner import slow


@pytest.fixture(autouse=True)
def _in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.usefixtures("no_tf32")
def test_the_shipped_pwcnet_runs_from_cpp(runner, device, capsys):
    assert main(["export", "pwcnet", "a b;.pt", "--device", device]) == 0
    assert capsys.readouterr().out == "Wrote a b;.pt\n"

    frames = torch.rand(2, 1, 3, 40, 70)
    (flow,) = runner("a b;.pt", *frames, "--device", device)
    with torch.no_grad():
        expected = PWCNet.pretrained().to(device)(*frames.to(device))
    compare_results([torch.from_numpy(flow)], [expected.cpu()])


def test_half_precision_takes_and_gives_float32_and_goes_into_a_repository(device, capsys):
    words = ["--precision", "half", "--triton", "models", "--device", device]
    assert main(["export", "pwcnet", *words]) == 0
    assert capsys.readouterr().out == "Wrote models\n"
    assert Path("models/pwcnet/config.pbtxt").is_file()

    file = "models/pwcnet/1/model.pt"
    assert read_record(file)["precision"] == "half"
    frame = texture((64, 96), torch.default_generator)
    frames = frame, frame.roll(3, 3)
    (flow,) = sceneops.Predictor(file, device=device).run(*frames)
    with torch.no_grad():
        expected = PWCNet.pretrained()(*frames)
    assert flow.dtype == torch.float32
    assert 0 < (flow.cpu() - expected).norm() < 0.02 * expected.norm()


def test_the_weights_choose_the_pillar_encoder():
    model = lidar.seeded_model(dynamic=True)
    torch.save({"model": model.state_dict(), "args": argparse.Namespace(epochs=3)}, "weights.pth")
    assert_same_weights(build_model("pointpillars", "weights.pth"), model)


def test_the_weights_choose_the_width_of_pwcnet():
    model = PWCNet()
    assert_same_weights(build_pwcnet(model.state_dict()), model)


def test_the_weights_choose_retinanets_version_and_classes():
    build = pytest.importorskip("torchvision").models.detection.retinanet_resnet50_fpn_v2
    network = build(num_classes=4)
    model = build_retinanet(network.state_dict(), resize=(200, 300))
    assert_same_weights(model, network)
    assert (model.min_size, model.max_size) == (200, 300)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pwcnet old.onnx", "old.onnx: expected a name that ends in .pt or .pt2"),
        ("pwcnet", "expected a file to write, or a folder for Triton"),
        ("pwcnet new.pt --triton old.pt", "old.pt: is a file, but a repository for Triton is a"),
        ("pwcnet absent/new.pt2", "absent/new.pt2: No such file or directory"),
        ("pwcnet old.pt --weights old.pt", "old.pt: is the file of weights; choose another name"),
        ("pwcnet old.pt --weights absent", "absent: No such file or directory"),
        ("pwcnet new.pt --weights old.pt", "old.pt: is not a PyTorch checkpoint"),
        ("pwcnet old.pt --size 0 9", "expected size to be two positive integers, got (0, 9)"),
        ("pwcnet old.pt --batch 0", "expected batch to be positive, got 0"),
        ("retinanet old.pt --resize 9 8", "expected resize to give the short side first"),
        ("pwcnet old.pt --resize 9 9", "resize is an option of torchvision's detectors, not"),
        ("pointpillars old.pt --size 9 9", "pointpillars has no size"),
        ("pwcnet new.pt2", "a .pt2 package needs a C++ compiler, but absent++ was not found"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(words, message, capsys, monkeypatch):
    monkeypatch.setenv("CXX", "absent++")
    Path("old.pt").write_text("precious")

    assert main(["export", *words.split()]) == 1

    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"sceneops export: {message}")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("old.pt", "precious")]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"fc.weight": torch.ones(2)}, r"it lacks voxel_encoder\S+ and \d+ more$"),
        ({"bbox_head.conv_cls.bias": torch.ones(2)}, "size mismatch for bbox_head.conv_cls.bias"),
    ],
)
def test_weights_of_another_model_are_refused(weights, message):
    torch.save(weights, "other.pth")
    with pytest.raises(ValueError, match=f"^other.pth: does not fit PointPillars: {message}"):
        export_model("pointpillars", "model.pt", weights="other.pth")


def test_a_full_disk_leaves_the_old_file(full_disk, capsys):
    Path("old.pt").write_text("precious")
    with full_disk(after_bytes=1000):
        assert main(["export", "pwcnet", "old.pt"]) == 1
    assert capsys.readouterr().err.startswith("sceneops export: old.pt: ")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("old.pt", "precious")]


def test_the_check_pairs_detections_in_any_order_and_notices_wrong_ones():
    boxes, scores, labels = torch.rand(1, 20, 4), torch.rand(1, 20), torch.arange(20)[None]
    count = torch.tensor([20])
    expected = boxes, scores, labels, count
    assert "20 of" in compare_results([x.flip(1) for x in expected[:3]] + [count], expected)
    for wrong in (
        (boxes + 0.1, scores, labels, count),
        (boxes, scores * torch.nan, labels, count),
        (boxes, scores, labels.roll(1), count),
        (boxes, scores, labels, count - 1),
        (boxes.double(), scores, labels, count),
    ):
        with pytest.raises(CheckFailed):
            compare_results(wrong, expected)


def test_the_check_notices_a_wrong_flow():
    flow = torch.rand(1, 2, 4, 4)
    for wrong in (flow * 1.01, flow * torch.nan):
        with pytest.raises(CheckFailed, match="px from eager"):
            compare_results([wrong], [flow])


def test_the_check_allows_no_growth_on_the_gpu():
    report = (
        "memory on the heap: grew by 64 bytes, to 9.0 MiB\n"
        "memory allocated on the GPU: no growth, at 9.0 MiB\n"
        "memory reserved on the GPU: {}, at 9.0 MiB\n"
    )
    assert "no growth on the GPU" in judge_memory(report.format("no growth"), "cuda", threads=8)
    with pytest.raises(CheckFailed, match="reserved on the GPU grew by 512 bytes"):
        judge_memory(report.format("grew by 512 bytes"), "cuda", threads=8)
    with pytest.raises(CheckFailed, match="did not report"):
        judge_memory("", "cuda", threads=8)


@slow
def test_all_six_files_pass_the_check(device):
    pytest.importorskip("torchvision")
    assert check.main(["--device", device, "--threads", "2", "--repeat", "2"]) == 0
