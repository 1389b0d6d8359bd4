"""SECOND and CenterPoint as saved files, in sceneops-run and in the commands."""

import json
import math
from functools import partial

import numpy as np
import pytest
import torch
from sceneops.models import SECOND, CenterPoint

import sceneops
from sceneops.cli import main
from sceneops.export import read_record, save_model
from sceneops.export.bundled import build_model
from support import lidar
from support.runner import slow

pytestmark = [
    pytest.mark.usefixtures("no_tf32", "no_grad"),
    pytest.mark.filterwarnings("error:.*model.pt"),  # The file lacks something.
]
COLUMNS = {SECOND: 4, CenterPoint: 5}


def assert_same(actual, expected):
    assert expected[3].min() > 0, "the reference detects nothing"
    actual, expected = ([torch.as_tensor(x).cpu() for x in each] for each in (actual, expected))
    same = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)
    same(actual[1::2], expected[1::2])
    # Scores within rounding of each other may come in either order.
    rows, true_rows = (
        torch.cat([x[0], x[1][..., None], x[2][..., None]], 2) for x in (actual, expected)
    )
    nearest = torch.cdist(true_rows, rows, p=1).argmin(dim=2, keepdim=True)
    same(rows.take_along_dim(nearest, dim=1), true_rows)


def assert_alike(actual, expected):
    """In half precision, boxes of nearly equal scores change places, and some drop out."""
    rows = [
        torch.cat([boxes, scores[..., None], labels[..., None]], 2)
        for boxes, scores, labels, _ in (
            [torch.as_tensor(x).cpu() for x in y] for y in (actual, expected)
        )
    ]
    for found, known, count in zip(*rows, actual[3].tolist(), strict=True):
        assert count > 0
        distances = (found[:count, None] - known).abs().amax(2).amin(1)
        assert distances.quantile(0.7) < 0.03


def saved_model(cls, path, device, precision="float32", **options):
    model = lidar.seeded_voxel_model(cls, max_voxels=2000, **options, **lidar.SMALL_VOXELS)
    example = lidar.small_cloud(200, COLUMNS[cls]).to(device)
    save_model(model.to(device), example, path, precision, progress=False)
    return model


def test_a_trace_of_second_follows_sizes(device):
    model = lidar.seeded_voxel_model(SECOND, max_voxels=2000, **lidar.SMALL_VOXELS).to(device)
    points = lidar.small_cloud(600).to(device)
    traced = torch.jit.trace(model, points[:100], check_trace=False)
    with torch.jit.optimized_execution(False):
        for clouds in (points.view(2, 300, 4), points[:0]):
            assert_same(traced(clouds), model(clouds))


@pytest.mark.parametrize(
    ("name", "device"),
    [
        pytest.param("model.pt", "cpu", marks=slow),
        pytest.param("model.pt2", "cpu", marks=slow),
        pytest.param("model.pt", "cuda", marks=pytest.mark.cuda),
        pytest.param("model.pt2", "cuda", marks=[pytest.mark.cuda, slow]),
    ],
)
@pytest.mark.parametrize("precision", ["float32", "half"])
@pytest.mark.parametrize("cls", [SECOND, CenterPoint])
def test_a_file_takes_sweeps_of_any_length(cls, precision, name, runner, tmp_path, device):
    # Below the best few, the scores of random weights are so close that rounding reorders them.
    options = {"classes": ["car", ["adult", "child"]], "max_per_task": 4}
    options = options if cls is CenterPoint else {}
    model = saved_model(cls, tmp_path / name, device, precision, **options)
    compare = assert_same if precision == "float32" else assert_alike
    assert read_record(tmp_path / name)["classes"] == list(model.CLASSES)
    points = lidar.small_cloud(900, COLUMNS[cls]).to(device)
    for clouds in (points, points[:500].view(2, 250, -1)):
        compare(runner(name, clouds.cpu(), "--device", device), model(clouds))
    predictor = sceneops.Predictor(tmp_path / name, device)
    batch = points.view(3, 300, -1)
    for clouds in (batch, batch[:2], batch[0, :0], batch[0, :1], batch[:1] * math.nan):
        compare(predictor.run(clouds), model(clouds))

    # These lengths are padded to one, so they share a graph.
    before = predictor.statistics()
    for start in range(5, 85, 10):
        compare(predictor.run(points[start:]), model(points[start:]))
    after = predictor.statistics()
    if device == "cuda":
        assert after.captures <= before.captures + 1
        assert after.replays >= before.replays + 4, after.plain_because


@slow
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_package_with_one_task_or_changed_layers_takes_a_batch(is_changed, tmp_path):
    options = {"classes": [["a", "b"]] + ["c"] * is_changed, "min_radius": [1] + [2] * is_changed}
    limits = {"max_voxels": 2000, "max_per_task": 4}
    model = lidar.seeded_voxel_model(CenterPoint, **options, **limits, **lidar.SMALL_VOXELS)
    if is_changed:
        model.pts_bbox_head.shared_conv.activate = torch.nn.Tanh()
    save_model(model, lidar.small_cloud(200, 5)[None], tmp_path / "model.pt2", progress=False)
    clouds = lidar.small_cloud(900, 5).view(3, 300, 5)
    assert_same(sceneops.Predictor(tmp_path / "model.pt2").run(clouds), model(clouds))


def test_detect_gives_centerpoint_nuscenes_columns(tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    model = saved_model(CenterPoint, "model.pt", device, classes=[["car", "bus"]])
    joined = lidar.small_cloud(600, 5) * torch.tensor([1, 1, 1, 9, 0.5])
    single = joined * torch.tensor([1, 1, 1, 1, 0])
    joined.numpy().tofile("1.bin")
    torch.cat([joined[:, :4], torch.arange(600)[:, None] % 32], 1).numpy().tofile("2.bin")
    words = ["--model", "model.pt", "--output", "out", "--device", device, "--quiet"]
    assert main(["detect", "1.bin", "2.bin", *words]) == 0

    sweeps = json.loads((tmp_path / "out/detections.json").read_text())["sweeps"]
    for sweep, points in zip(sweeps, (joined, single), strict=True):
        boxes, scores, labels, _ = (x[0].cpu() for x in model(points.to(device)))
        count = (scores >= 0.3).sum()
        assert count > 3
        found = {key: [x[key] for x in sweep["detections"]] for key in ("box", "class")}
        np.testing.assert_allclose(found["box"], boxes[:count], atol=2e-4, rtol=1e-4)
        assert found["class"] == [model.CLASSES[label] for label in labels[:count]]
    assert (tmp_path / "out/2.boxes.png").is_file()


@slow
@pytest.mark.parametrize(("name", "cls"), [("second", SECOND), ("centerpoint", CenterPoint)])
def test_the_command_exports_a_checkpoint(name, cls, runner, tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    model = lidar.seeded_voxel_model(cls).to(device)
    torch.save({"state_dict": model.state_dict()}, "weights.pth")
    assert main(["export", name, "model.pt", "--weights", "weights.pth", "--device", device]) == 0
    for length in (20000, 30000):  # Fewer would leave empty regions, whose scores tie.
        points = lidar.small_cloud(length, COLUMNS[cls]) * 3
        assert_same(runner("model.pt", points, "--device", device), model(points.to(device)))


def test_each_name_takes_only_its_own_weights(tmp_path):
    state = lidar.seeded_voxel_model(SECOND).state_dict()
    torch.save(state, path := tmp_path / "weights.pth")
    assert all(x.equal(state[k]) for k, x in build_model("second", path).state_dict().items())
    with pytest.raises(ValueError, match="does not fit CenterPoint: it lacks pts_middle_encoder"):
        build_model("centerpoint", path)
