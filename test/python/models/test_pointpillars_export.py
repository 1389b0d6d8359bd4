"""PointPillars as one saved graph, and the example that draws its results."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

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
@pytest.mark.parametrize(("dynamic", "form"), [(False, "trace"), (True, "script")])
def test_one_file_runs_from_cpp_on_both_kitti_sweeps(dynamic, form, runner, data_dir, device):
    model, example = lidar.seeded_model(dynamic), lidar.small_cloud(300)
    if form == "script":
        saved = torch.jit.script(model)
    else:
        saved = torch.jit.trace(model, example, check_trace=False)
    saved.save(runner.folder / "pillars.pt")
    for name in ("kitti_000000", "kitti_000008"):
        points = lidar.kitti_sweep(data_dir, name)
        results = runner("pillars.pt", points, "--device", device)
        assert_same(results, model.to(device)(points.to(device)))


@pytest.fixture
def example(monkeypatch, tmp_path):
    pytest.importorskip("PIL")
    monkeypatch.chdir(tmp_path)
    np.float32([[10, 0, 0, 0.5], [10.01, 0, -1, 0.5], [30, 20, -2, 0]]).tofile("sweep.bin")

    def run(*words):
        monkeypatch.setattr(sys, "argv", [EXAMPLE.name, *words])
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    return run


def test_the_example_draws_pillars_and_boxes(example, capsys):
    torch.save({"state_dict": lidar.seeded_model(False).state_dict()}, "weights.pt")
    example("sweep.bin", "--checkpoint", "weights.pt")
    assert capsys.readouterr().out.startswith("3 points, 2 pillars, ")
    picture = np.asarray(pytest.importorskip("PIL.Image").open("pillars.png"))
    assert picture.shape == (3 * 496, 3 * 432, 3)
    assert picture[3 * (495 - 373) + 1, 3 * 187 + 1].any()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.bin"], "No such file"),
        (["cut.bin"], "cut.bin: is not made of float32 rows"),
        (["sweep.bin", "--checkpoint", "cut.bin"], "cut.bin: is not a PyTorch checkpoint"),
        (["sweep.bin", "--columns", "3"], "expected --columns of 4 or more"),
        (["sweep.bin", "--output", "sweep.bin"], "sweep.bin: is an input"),
    ],
)
def test_the_example_explains_bad_files(example, words, message):
    Path("cut.bin").write_bytes(bytes(20))
    with pytest.raises(SystemExit, match=message):
        example(*words)


def scattered(columns):
    """Points in no order, with a reflectance and then a ring, a time and a label."""
    low, high = [-50, -50, -2, 0, 0, 0, 0], [50, 50, 1, 1, 32, 0.1, 10]
    return np.random.default_rng(0).uniform(low, high, (840, 7))[:, :columns].astype(np.float32)


@pytest.mark.parametrize("columns", [3, 5, 6, 7])
def test_the_example_notices_other_columns(example, columns):
    scattered(columns).tofile("other.bin")
    with pytest.raises(SystemExit, match=f"other.bin: seems to have {columns} columns.*--columns"):
        example("other.bin")


@pytest.mark.parametrize(
    "write",
    [np.save, np.savetxt, lambda file, x: x.astype(np.float64).tofile(file)],
    ids=["npy", "text", "float64"],
)
def test_the_example_notices_other_formats(example, write):
    with open("other.bin", "wb") as file:
        write(file, scattered(4))
    with pytest.raises(SystemExit, match=r"other\.bin: is not raw float32"):
        example("other.bin")


@pytest.mark.parametrize(
    ("columns", "place", "value"),
    [
        (5, np.s_[:, 4], 1.6e9),
        (4, np.s_[::3], np.finfo(np.float32).max),
        (4, np.s_[5], 1e30),
        (4, np.s_[:, 3], np.uint32(0xFF408040).view(np.float32)),
    ],
    ids=["timestamps", "no return", "a stray", "packed colour"],
)
def test_the_example_takes_huge_values_in_a_valid_sweep(tmp_path, columns, place, value):
    read_sweep = runpy.run_path(str(EXAMPLE))["read_sweep"]
    rows = scattered(columns)
    rows[place] = value
    rows.tofile(tmp_path / "sweep.bin")
    for given in (4, None) if columns == 4 else (columns,):
        np.testing.assert_array_equal(read_sweep(tmp_path / "sweep.bin", given), rows[:, :4])


def test_the_example_reads_real_sweeps_or_asks_for_their_columns(data_dir):
    read_sweep = runpy.run_path(str(EXAMPLE))["read_sweep"]
    for name in ("kitti_000000", "kitti_000008"):
        points = read_sweep(data_dir / f"points/{name}.bin", None)
        assert points.equal(lidar.kitti_sweep(data_dir, name))
    path = data_dir / "points/nuscenes_sweep.bin"
    with pytest.raises(ValueError, match="seems to have 5 columns"):
        read_sweep(path, None)
    rows = np.fromfile(path, np.float32).reshape(34_688, 5)
    np.testing.assert_array_equal(read_sweep(path, 5), rows[:, :4])
