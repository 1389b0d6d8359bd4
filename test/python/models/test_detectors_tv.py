"""torchvision's detectors by name, with seeded weights, against torchvision's own detections."""

import copy
import sys
import urllib.error
from pathlib import Path

import pytest
import torch
from sceneops.models import FasterRCNN
from sceneops.models.detectors.tv_loading import NAMES

import sceneops
from sceneops import jit
from sceneops.cli import main
from sceneops.export import open_model, read_record, save_model
from sceneops.export.bundled import build_model
from support import detectors
from support.runner import slow

torchvision = pytest.importorskip("torchvision")
tv = pytest.importorskip("sceneops.models.detectors.tv")

SIZES = {"min_size": 96, "max_size": 128}


@pytest.fixture(autouse=True)
def _offline_in_a_new_folder(monkeypatch, tmp_path):
    def refuse(*_, **__):
        raise urllib.error.URLError("no route to host")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)


def seeded(name, **options):
    sizes = {} if name.startswith("ssd") else SIZES
    network = torchvision.models.get_model(name, weights_backbone=None, **sizes, **options)
    if name.startswith("fcos"):
        torch.nn.init.constant_(network.head.regression_head.bbox_reg.bias, 3.0)
    if name.startswith(("fcos", "retinanet")):
        torch.nn.init.constant_(network.head.classification_head.cls_logits.bias, -2.0)
    detectors.enliven(network)
    if "rcnn" in name:  # Among 91 even classes, none would reach the threshold.
        network.roi_heads.box_predictor.cls_score.bias.data[1:5] = 3
    if name == "ssd300_vgg16":  # It takes values up to 128, which would make all scores tie at 1.
        network.backbone.features[0].weight.data /= 64
    return network


def as_frozen(network):
    return {k: x for k, x in network.state_dict().items() if "num_batches_tracked" not in k}


def place_as_coco(name):
    """Puts seeded weights where torchvision looks for COCO's, and returns what it makes of them."""
    weights = as_frozen(seeded(name))
    if "backbone.body.bn1.weight" in weights:  # With so small a variance the epsilon matters.
        weights["backbone.body.conv1.weight"] *= 1e-2
        weights["backbone.body.bn1.running_mean"] *= 1e-2
        weights["backbone.body.bn1.running_var"] *= 1e-4
    coco = torchvision.models.get_model_weights(name).DEFAULT
    file = Path(torch.hub.get_dir(), "checkpoints", coco.url.rpartition("/")[2])
    file.parent.mkdir(parents=True, exist_ok=True)
    torch.save(weights, file)
    sizes = {} if name.startswith("ssd") else SIZES
    return torchvision.models.get_model(name, weights=coco, **sizes).eval(), file


@torch.no_grad()
def assert_same(model, network, frames):
    expected = network(list(frames.permute(0, 3, 1, 2) / 255))
    fields = [{key: x[key] for key in ("boxes", "scores", "labels")} for x in expected]
    detectors.assert_padded_detections(model(frames)[:4], fields)


def frames(count, height, width):
    return (255 * detectors.photos(count, height, width)).byte().permute(0, 2, 3, 1)


@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize(
    ("build", "wrap"),
    [
        pytest.param(detectors.faster_rcnn, FasterRCNN, marks=slow),
        pytest.param(detectors.fcos, tv.FCOS, marks=slow),
        pytest.param(detectors.ssdlite, tv.SSD, marks=slow),
    ],
)
def test_a_file_gives_torchvisions_detections(build, wrap, runner, device):
    network = build()
    model = wrap(copy.deepcopy(network)).to(device)
    save_model(model, detectors.photos(1).to(device), "a.pt", dynamic={"images": [0, 2, 3]})

    def run(pixels):
        return [torch.from_numpy(x) for x in runner("a.pt", pixels.cpu(), "--device", device)]

    assert_same(run, network.to(device), frames(2, 187, 111).to(device))


@pytest.mark.parametrize(
    ("build", "wrap"), [(detectors.faster_rcnn, FasterRCNN), (detectors.fcos, tv.FCOS)]
)
def test_a_scripted_detector_gives_torchvisions_detections(build, wrap):
    network = build()
    model = jit.script(wrap(copy.deepcopy(network)).eval())
    model(frames(1, 12, 200))  # It would give torchvision's pooler the wrong scales for good.
    assert_same(model, network, frames(2, 187, 111))


@slow
@pytest.mark.parametrize("name", NAMES)
def test_each_name_is_exported_with_the_weights_that_torchvision_finds(name):
    network, _ = place_as_coco(name)
    resize = [] if name.startswith("ssd") else ["--resize", "96", "128"]
    assert main(["export", name, "a.pt", *resize]) == 0
    record = read_record("a.pt")
    assert (record["classes"][1], "untrained" in record) == ("person", False)
    run, images = sceneops.Predictor("a.pt").run, frames(1, 150, 111)
    assert_same(run, network, images)
    assert [x.shape for x in run(images)[4:]] == [(1, 100, 28, 28)] * name.startswith("mask")


@slow
def test_cocos_weights_keep_their_epsilon_of_zero():
    name = "retinanet_resnet50_fpn"
    network, file = place_as_coco(name)
    model = build_model(name, None, (96, 128))
    assert_same(model, network, frames(1, 150, 111))
    assert (model.CLASSES[17], model.backbone.body.bn1.eps) == ("cat", 0)
    assert build_model(name, file).backbone.body.bn1.eps == 0


@slow
@pytest.mark.parametrize("name", ["maskrcnn_resnet50_fpn", "keypointrcnn_resnet50_fpn"])
def test_frozen_weights_for_other_classes_need_an_epsilon(name):
    network = seeded(name, num_classes=3)
    torch.save({"model": as_frozen(network), "epoch": 3}, "tuned.pth")
    with pytest.raises(ValueError, match=r"^tuned\.pth: .*--epsilon 0"):
        build_model(name, "tuned.pth")
    assert_same(build_model(name, "tuned.pth", (96, 128), 1e-5), network, frames(1, 150, 111))


def test_torchvision_fetches_cocos_weights_once(monkeypatch, capfd):
    name, fetched = "ssdlite320_mobilenet_v3_large", []
    network, file = place_as_coco(name)
    file.rename("served.pth")

    def download(url, path, *_, **__):
        fetched.append(url)
        Path("served.pth").rename(path)

    monkeypatch.setattr(torch.hub, "download_url_to_file", download)
    model = build_model(name, None)
    assert_same(model, network, frames(1, 150, 111))
    assert (model.CLASSES[17], len(fetched), capfd.readouterr().out) == ("cat", 1, "")

    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(ValueError, match=r"\.pth: is damaged; delete it"):
        build_model(name, None)


@slow
def test_an_ssdlite_that_began_with_imagenets_wider_backbone_loads(monkeypatch):
    backbone = torchvision.models.mobilenet_v3_large().state_dict()
    imagenet = torchvision.models.MobileNet_V3_Large_Weights
    monkeypatch.setattr(imagenet, "get_state_dict", lambda *_, **__: backbone)
    name = "ssdlite320_mobilenet_v3_large"
    network = detectors.enliven(torchvision.models.get_model(name, num_classes=3))
    torch.save({"state_dict": {f"net.{k}": x for k, x in network.state_dict().items()}}, "a.ckpt")
    model = build_model(name, "a.ckpt")
    assert model.CLASSES == ["0", "1", "2"]
    assert_same(model, network, frames(1, 150, 111))


@pytest.mark.cuda
@pytest.mark.parametrize(
    "name",
    [
        "retinanet_resnet50_fpn_v2",
        "fcos_resnet50_fpn",
        "ssdlite320_mobilenet_v3_large",
        "fasterrcnn_mobilenet_v3_large_320_fpn",
        "maskrcnn_resnet50_fpn_v2",
    ],
)
def test_a_gpu_replays_one_graph(name):
    place_as_coco(name)
    predictor, _ = open_model(name, device="cuda")
    for _ in range(5):
        count = predictor.run(frames(1, 150, 111))[3]
    statistics = predictor.statistics()
    assert (statistics.graphs, statistics.plain_because, count.item() > 0) == (1, "", True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.pt", "cannot download https://download.pytorch.org/models/ssdlite320_mobilenet_v3_"),
        ("a.pt2", "a package of ssdlite320_mobilenet_v3_large needs --size"),
        ("a.pt --resize 9 9", "ssdlite320_mobilenet_v3_large has no resize option"),
        ("a.pt --weights other.pth", "other.pth: does not fit ssdlite320_mobilenet_v3_large: it"),
    ],
)
def test_a_failure_gets_one_line(words, message, capfd):
    torch.save({"fc.weight": torch.ones(2)}, "other.pth")
    assert main(["export", "ssdlite320_mobilenet_v3_large", *words.split()]) == 1
    output, errors = capfd.readouterr()
    assert (output, len(errors.splitlines()), Path("a.pt").exists()) == ("", 1, False)
    assert errors.startswith(f"sceneops export: {message}")


def test_without_torchvision_the_remedy_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    assert main(["export", "fcos_resnet50_fpn", "a.pt"]) == 1
    assert "missing packages: pip install torchvision torch==" in capsys.readouterr().err


def test_the_names_are_torchvisions():
    assert list(NAMES) == torchvision.models.list_models(torchvision.models.detection)
