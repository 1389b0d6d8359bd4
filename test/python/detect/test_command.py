"""`sceneops detect`, with a small model that finds the red and the green pixels of an image."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sceneops.models import PointPillars
from torch import Tensor, nn

from sceneops import cli
from sceneops.detect import Detector
from sceneops.detect.captions import class_colour
from sceneops.export import save_model
from support import lidar

CLASSES = "N/A", "red", "green"
RED, GREEN = (10, 30, 50, 60), (70, 40, 110, 80)


class Patches(nn.Module):
    """Has the interface of an exported detector. The third row is padding."""

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        masks = images > 0.5
        sides = [masks.any(2), masks.any(3)]
        lows = [side.int().argmax(2) for side in sides]
        highs = [side.size(2) - side.flip(2).int().argmax(2) for side in sides]
        boxes = torch.stack(lows + highs, 2).float()
        labels = torch.arange(1, 4, device=images.device).repeat(images.size(0), 1)
        return boxes, images.amax((2, 3)), labels, labels[:, 1]


class ListOfPatches(nn.Module):
    """Has the interface of a scripted R-CNN."""

    def __init__(self):
        super().__init__()
        self.patches = Patches()

    def forward(self, images: list[Tensor]) -> list[dict[str, Tensor]]:
        boxes, scores, labels, _ = self.patches(images[0][None])
        return [{"boxes": boxes[0, :2], "labels": labels[0, :2], "scores": scores[0, :2]}]


def scene(shift=0):
    pixels = np.zeros((96, 128, 3), np.uint8)
    pixels[:8, :8, 2] = 255
    for channel, level, (left, top, right, bottom) in ((0, 204, RED), (1, 255, GREEN)):
        pixels[top:bottom, left + shift : right + shift, channel] = level
    return pixels


def save_scenes(*names):
    for shift, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(scene(shift)).save(name)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "patches.pt"
    example = torch.from_numpy(scene()).permute(2, 0, 1)[None] / 255
    save_model(Patches(), example, path, images={"images": "RGB"}, classes=CLASSES, progress=False)
    return str(path)


@pytest.fixture
def detect(model, tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))

    def run(*words, status=0, model=model, device="cpu"):
        chosen = ["--model", model] if model else []
        assert cli.main(["detect", *words, *chosen, "--device", device, "--quiet"]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def load(path):
    return json.loads(Path(path).read_text())


def test_one_image(detect, device):
    save_scenes("a.png")
    printed = detect("a.png", "--output", "new/out.png", device=device)
    assert printed == "1 image: green 1, red 1\nWrote new/out.png and new/out.json\n"
    results = load("new/out.json")
    assert results["info"]["complete"]
    assert results["categories"] == [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}]
    assert results["images"] == [{"id": 1, "file_name": "a.png", "width": 128, "height": 96}]
    same = {"image_id": 1, "iscrowd": 0}
    assert results["annotations"] == [
        {"id": 1, "category_id": 2, "bbox": [70, 40, 40, 40], "score": 1, "area": 1600, **same},
        {"id": 2, "category_id": 1, "bbox": [10, 30, 40, 30], "score": 0.8, "area": 1200, **same},
    ]
    picture = Image.open("new/out.png")
    assert picture.getpixel((10, 59)) == class_colour(1)
    assert picture.getpixel((109, 79)) == class_colour(2)
    assert "1 image: green 1\n" in detect("a.png", "--output", "b.json", "--threshold", "0.9")
    assert sorted(os.listdir()) == ["a.png", "b.json", "new"]


def test_pycocotools_evaluates_the_results_of_files_named_as_in_coco(detect):
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{x}") for x in ("coco", "cocoeval"))
    save_scenes("in/000000000139.png", "in/000000000285.png")
    detect("in", "--output", "out.json")
    truth = coco.COCO("out.json")
    assert truth.getImgIds() == [139, 285]
    evaluation = cocoeval.COCOeval(truth, truth.loadRes(load("out.json")["annotations"]), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("network", [Patches, ListOfPatches])
def test_files_without_a_record(detect, network, device):
    torch.jit.script(network()).save("plain.pt")
    save_scenes("a.png")
    words = "a.png", "--output", "out.json"
    assert "class 2 1, class 1 1\n" in detect(*words, model="plain.pt", device=device)
    assert [x["bbox"] for x in load("out.json")["annotations"]] == [
        [70, 40, 40, 40],
        [10, 30, 40, 30],
    ]
    Path("names.txt").write_bytes("\ufeff\r\nrot\r\ngrün \r\n".encode())
    assert "grün 1, rot 1\n" in detect(*words, "--classes", "names.txt", model="plain.pt")


def test_a_folder_is_in_natural_order_and_replaces_only_earlier_results(detect):
    odd = os.fsdecode(b"in/x 50%:\xff.PNG")
    save_scenes("in/2.png", "in/10.png", odd, "out/2.png")
    detect("in", "--output", "out")
    results = load("out/detections.json")
    assert [x["file_name"] for x in results["images"]] == ["2.png", "10.png", odd[3:]]
    assert [x["bbox"][0] for x in results["annotations"]] == [70, 10, 71, 11, 72, 12]
    assert len(os.listdir("out")) == 5
    detect("in/10.png", "--output", "out")
    assert sorted(os.listdir("out")) == ["10.boxes.jpg", "2.png", "detections.json"]


def test_a_series_never_replaces_a_users_picture(detect):
    save_scenes("in/1.png", "in/2.png", "IMG_20240101.png")
    assert "may be your own file" in detect("in", "--output", "IMG.png", status=1)
    assert [x.name for x in Path().glob("IMG*")] == ["IMG_20240101.png"]


def test_inputs_of_one_name_get_a_picture_each(detect):
    save_scenes("a/1.png", "b/1.png")
    detect("a", "b", "--output", "out")
    assert [x["file_name"] for x in load("out/detections.json")["images"]] == ["a/1.png", "b/1.png"]
    assert len(list(Path("out").glob("*.jpg"))) == 2
    detect("a", "b", "--output", "series/%02d.png")
    assert sorted(os.listdir("series")) == ["00.png", "01.png", "detections.json"]


def test_a_video_out_and_in(detect):
    av = pytest.importorskip("av")
    save_scenes(*(f"in/{i}.png" for i in range(6)))
    detect("in", "--output", "clip.mp4", "--fps", "10", "--threshold", "1")
    detect("clip.mp4", "--output", "again.mkv")
    with av.open("again.mkv") as video:
        assert [frame.time for frame in video.decode()] == pytest.approx(np.arange(6) / 10)
    images = load("again.json")["images"]
    assert [(x["frame"], x["time"]) for x in images] == [(i, i / 10) for i in range(6)]


def test_what_precedes_a_bad_image_is_kept(detect):
    save_scenes(*(f"in/{i}.png" for i in range(9)))
    detect("in", "--output", "out")
    Path("in/3.png").write_bytes(Path("in/3.png").read_bytes()[:80])
    assert "in/3.png: cannot decode" in detect("in", "--output", "out", status=1)
    results = load("out/detections.json")
    assert not results["info"]["complete"]
    assert (len(results["images"]), len(results["annotations"])) == (3, 6)
    assert sorted(os.listdir("out")) == [*(f"{i}.boxes.jpg" for i in range(3)), "detections.json"]
    detect("in/3.png", "--output", "out", status=1)  # With no result, nothing is replaced.
    assert load("out/detections.json") == results
    assert len(os.listdir("out")) == 4


def test_what_precedes_an_interruption_is_kept(detect, monkeypatch):
    save_scenes(*(f"in/{i}.png" for i in range(5)))
    calls, in_image = iter(range(5)), Detector.in_image

    def interrupted(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return in_image(*arguments)

    monkeypatch.setattr(Detector, "in_image", interrupted)
    detect("in", "--output", "out.png", status=130)
    assert (len(load("out.json")["images"]), load("out.json")["info"]["complete"]) == (2, False)
    assert Image.open("out_000001.png").size == (128, 96)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.png --output a.png", "a.png is an input"),
        ("a.png --output b.png --json a.png", "a.png is an input"),
        ("a.png --output b.png --json b.png", "is the name of a picture too"),
        ("a.png --output a.jpg", "a.json: holds something else"),
        ("a.png --output a.json --classes a.json", "a.json is an input"),
        ("a.png --output b.gif", "b.gif: expected .json, .png"),
        ("a.png --output a.png/", "Not a directory"),
        ("a.png --output b.png --threshold 50", "from 0 to 1"),
        ("a.png --output b.png --columns 4", "are for .bin"),
        ("a.png a.bin --output b.png", "a.bin is a sweep and a.png is not"),
        ("a.bin --output b.png", "a.bin: the model failed on this sweep"),
        ("b.png --output c.png", "b.png: No such file"),
    ],
)
def test_mistakes_change_no_file(detect, words, message):
    save_scenes("a.png")
    Path("a.json").write_text("{}")
    np.float32([1, 2, 3, 0.5]).tofile("a.bin")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in detect(*words.split(), status=1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_model_that_is_no_detector_or_gives_nan(detect):
    class Overflowing(Patches):
        def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            return torch.zeros(1, 4), torch.zeros(1) / 0, torch.zeros(1).long()

    save_scenes("a.png")
    for network, message in (nn.ReLU(), "return boxes of 4"), (Overflowing(), "NaN"):
        torch.jit.script(network).save("other.pt")
        assert message in detect("a.png", "--output", "b.png", model="other.pt", status=1)


def test_sweeps_need_trained_weights(detect):
    np.float32([1, 2, 3, 0.5]).tofile("a.bin")
    assert "--weights" in detect("a.bin", "--output", "b.png", model=None, status=1)
    assert os.listdir() == ["a.bin"]


@pytest.mark.usefixtures("no_tf32", "no_grad")
def test_sweeps_give_the_models_boxes(detect, device):
    network, points = lidar.seeded_model(False, **lidar.SMALL), lidar.small_cloud(600)
    torch.jit.script(network).save("pillars.pt")
    Path("in").mkdir()
    rings = torch.arange(600.0)[:, None] % 32
    torch.cat([points * torch.tensor([1, 1, 1, 255]), rings], 1).numpy().tofile("in/1.bin")
    Path("in/2.bin").touch()
    np.save("in/10.npy", torch.cat([points, points * torch.nan]))
    detect("in", "--output", "out", "--classes", "kitti", model="pillars.pt", device=device)

    first, empty, last = load("out/detections.json")["sweeps"]
    assert (empty["file_name"], empty["points"], empty["detections"]) == ("2.bin", 0, [])
    assert (first["max_intensity"], last["max_intensity"]) == (255, 1)
    boxes, scores, labels, _ = (x[0] for x in network(points))
    order = scores.argsort(descending=True, stable=True)[: (scores >= 0.3).sum()]
    assert len(order) > 3
    for sweep in first, last:
        assert sweep["points"] == 600
        found = {key: [x[key] for x in sweep["detections"]] for key in ("box", "score", "class")}
        np.testing.assert_allclose(found["box"], boxes[order], atol=1e-3, rtol=1e-3)
        np.testing.assert_allclose(found["score"], scores[order], atol=1e-4)
        assert found["class"] == [PointPillars.CLASSES[label] for label in labels[order]]
    picture = np.asarray(Image.open("out/1.boxes.png"))
    assert (picture == class_colour(labels[order[0]])).all(2).any()
