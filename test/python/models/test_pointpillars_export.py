"""PointPillars as one saved graph, and the example that draws its results."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sceneops.detect.captions import class_colour
from support import lidar
from support.checkout import CHECKOUT
from support.running import saved_and_loaded

EXAMPLE = CHECKOUT / "examples" / "pointpillars.py"

pytestmark = pytest.mark.usefixtures("no_tf32", "no_grad")


def assert_same(actual, expected):
    assert expected[3].min() > 0, "the reference detects nothing"
    actual = tuple(map(torch.as_tensor, actual))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_device=False)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("form", ["script", "trace"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_torchscript_follows_sizes_and_devices(dynamic, form, device):
    model = lidar.seeded_model(dynamic, **lidar.SMALL)
    example = lidar.small_cloud(300)
    saved = torch.jit.script(model) if form == "script" else torch.jit.trace(model, example)
    saved, model = saved_and_loaded(saved).to(device), model.to(device)
    for points in (lidar.small_cloud(700), lidar.small_cloud(900).view(3, 300, 4), example[:0]):
        assert_same(saved(points.to(device)), model(points.to(device)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_export_with_any_number_of_points(dynamic):
    model = lidar.seeded_model(dynamic, **lidar.SMALL)
    shapes = [{0: torch.export.Dim("points")}]
    program = torch.export.export(model, (lidar.small_cloud(300),), dynamic_shapes=shapes)
    points = lidar.small_cloud(700)
    assert_same(program.module()(points), model(points))


@pytest.mark.usefixtures("fresh_compiler")
def test_compiles_as_one_graph():
    model, points = lidar.seeded_model(False, **lidar.SMALL), lidar.small_cloud(300)
    assert_same(torch.compile(model, fullgraph=True, backend="eager")(points), model(points))


@pytest.mark.long
@pytest.mark.parametrize(
    ("dynamic", "form", "sweep"),
    [(False, "trace", "kitti_000000"), (True, "script", "kitti_000008")],
)
def test_a_file_runs_from_cpp_on_a_kitti_sweep(dynamic, form, sweep, runner, data_dir, device):
    model, example = lidar.seeded_model(dynamic), lidar.small_cloud(300)
    if form == "script":
        saved = torch.jit.script(model)
    else:
        saved = torch.jit.trace(model, example, check_trace=False)
    points = lidar.kitti_sweep(data_dir, sweep)
    assert_same(runner(saved, points, "--device", device), model.to(device)(points.to(device)))


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    np.float32([[10, 0, 0, 0.5], [10.01, 0, -1, 0.5], [30, 20, -2, 0]]).tofile("sweep.bin")

    def run(*words):
        monkeypatch.syspath_prepend(EXAMPLE.parent)
        monkeypatch.setattr(sys, "argv", [EXAMPLE.name, *words])
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    return run


def test_the_example_draws_boxes_only_with_weights(example, capsys):
    def has_boxes():
        picture = np.asarray(Image.open("pillars.png"))
        return any((picture == class_colour(label)).all(2).any() for label in range(3))

    example("sweep.bin")
    assert capsys.readouterr().out == "3 points, no boxes without --checkpoint: pillars.png\n"
    assert not has_boxes()
    torch.save({"state_dict": lidar.seeded_model(False).state_dict()}, "weights.pt")
    example("sweep.bin", "--checkpoint", "weights.pt")
    assert re.fullmatch(r"3 points, [1-9]\d* boxes: pillars.png\n", capsys.readouterr().out)
    assert has_boxes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.bin"], "No such file"),
        (["cut.bin"], "cut.bin: its 20 bytes are not whole float32 rows"),
        (["sweep.bin", "--checkpoint", "cut.bin"], "cut.bin: is not a PyTorch checkpoint"),
        (["sweep.bin", "--columns", "2"], "expected --columns of 3 or more"),
        (["sweep.bin", "--output", "sweep.bin"], "sweep.bin: is an input"),
    ],
)
def test_the_example_explains_bad_files(example, words, message):
    Path("cut.bin").write_bytes(bytes(20))
    with pytest.raises(SystemExit, match=message):
        example(*words)
