"""The serving RetinaNet gives the detections of the torchvision network that it wraps."""

import math

import pytest
import torch
from sceneops.models import RetinaNet, load_checkpoint
from torch import nn

from sceneops.cli import main
from sceneops.export.bundled import build_model
from sceneops.export.weights import build_retinanet
from support import detectors
from support.running import run_python

pytestmark = pytest.mark.usefixtures("no_tf32", "no_grad")
torchvision = pytest.importorskip("torchvision")


def assert_matches(model, network, images):
    detectors.assert_padded_detections(model(images), network(list(images)))


# 98 * (128 / 98) rounds to below 128, and the widest size is held by max_size.
@pytest.mark.parametrize("size", [(128, 192), (201, 150), (98, 131), (60, 250)])
def test_any_size_of_image(device, size):
    network = detectors.retinanet().to(device)
    assert_matches(RetinaNet(network), network, detectors.photos(2, *size).to(device))


@pytest.mark.parametrize(
    "options",
    [
        {"topk_candidates": 12},
        {"topk_candidates": 100, "detections_per_img": 500, "nms_thresh": 0.3},
        {"score_thresh": 0.1, "detections_per_img": 2000},
        {"fixed_size": (150, 100), "size_divisible": 64},
        {"min_size": (64, 96), "image_mean": [0.1, 0.5, 0.9], "image_std": [1.0, 0.3, 0.2]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_networks_settings_are_kept(device, options):
    network = detectors.retinanet(**options).to(device)
    assert_matches(RetinaNet(network), network, detectors.photos(2).to(device))


def test_no_limit_sends_every_anchor_to_nms(device):
    network = detectors.retinanet(topk_candidates=5).to(device)
    model = RetinaNet(network, topk_candidates=None)
    assert network.topk_candidates == 5
    network.topk_candidates = 10**9
    assert_matches(model, network, detectors.photos(2).to(device))


def test_a_backbone_of_one_map():
    backbone = nn.Conv2d(3, 8, 8, stride=8)
    backbone.out_channels = 8
    anchors = torchvision.models.detection.anchor_utils.AnchorGenerator([(16, 40)], [(0.5, 1.0)])
    anchors.cell_anchors[0] += 0.25
    network = torchvision.models.detection.RetinaNet(
        backbone, 3, 64, anchor_generator=anchors, score_thresh=0.0, detections_per_img=20
    )
    detectors.enliven(network)
    assert_matches(RetinaNet(network), network, detectors.photos(1))
    assert_matches(torch.jit.script(RetinaNet(network)), network, detectors.photos(1))
    free = [dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)]
    program = torch.export.export(RetinaNet(network), (detectors.photos(2),), dynamic_shapes=free)
    assert_matches(program.module(), network, detectors.photos(3, 90, 70))


def test_nan_scores_take_no_candidates_place():
    network = detectors.retinanet(topk_candidates=20)
    network.head.classification_head.cls_logits.bias[: detectors.CLASSES] = math.nan
    assert_matches(RetinaNet(network), network, detectors.photos(1))


def test_nothing_detected(device):
    model = RetinaNet(detectors.retinanet(), score_thresh=1, detections_per_img=3).to(device)
    boxes, scores, labels, count = model(detectors.photos(2).to(device))
    assert count.tolist() == [0, 0]
    assert boxes.tolist() == [[[0] * 4] * 3] * 2
    assert (scores.tolist(), labels.tolist()) == ([[0] * 3] * 2, [[-1] * 3] * 2)


@pytest.mark.parametrize("autocast", [False, True])
def test_a_half_network_gives_float32_boxes(device, autocast):
    model = RetinaNet(detectors.retinanet(min_size=64)).to(device)
    images, anchors = detectors.photos(1).to(device), model.cell_anchors.clone()
    expected = model(images)[1]
    if not autocast:
        model.bfloat16()
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        boxes, scores, _, _ = model(images)
    assert (boxes.dtype, scores.dtype) == (torch.float32, torch.float32)
    assert model.cell_anchors.equal(anchors)
    torch.testing.assert_close(scores[:, :10], expected[:, :10], rtol=0.2, atol=0)


@pytest.mark.parametrize("name", ["resnet50_fpn", "resnet50_fpn_v2"])
def test_a_name_builds_torchvisions_network_and_downloads_nothing(name, monkeypatch):
    monkeypatch.delattr(torchvision.models.WeightsEnum, "get_state_dict")
    model = RetinaNet(name, num_classes=3, min_size=64, topk_candidates=None)
    with torch.device("meta"):
        build = getattr(torchvision.models.detection, f"retinanet_{name}")
        weights = build(weights_backbone=None, num_classes=3).state_dict()

    shapes = {key: value.shape for key, value in model.state_dict().items()}
    assert shapes == {key: value.shape for key, value in weights.items()}
    assert (model.training, model.min_size, model.topk_candidates) == (False, 64, None)


def test_torchvision_is_imported_only_to_build():
    code = """
import sys
sys.modules["torchvision"] = None
from sceneops.models import RetinaNet
try:
    RetinaNet()
except ImportError as error:
    print(error)
"""
    command = f"pip install torchvision torch=={torch.__version__.partition('+')[0]}"
    assert run_python(code) == f"RetinaNet: building one needs torchvision: {command}"


def test_bad_arguments():
    network = detectors.retinanet()
    with pytest.raises(ValueError, match=r"one of .*, got 'resnet18'"):
        RetinaNet("resnet18")
    with pytest.raises(TypeError, match="a torchvision RetinaNet, got ReLU"):
        RetinaNet(nn.ReLU())
    with pytest.raises(TypeError, match=r"with a built network, got \['weights'\]"):
        RetinaNet(network, weights="DEFAULT")
    with pytest.raises(ValueError, match="topk_candidates to be a positive integer, got 0"):
        RetinaNet(network, topk_candidates=0)
    network.box_coder.weights = (10, 10, 5, 5)
    with pytest.raises(ValueError, match="box coder weights of 1"):
        RetinaNet(network)


@pytest.mark.parametrize("name", ["resnet50_fpn", "resnet50_fpn_v2"])
def test_an_option_that_the_builder_would_ignore_is_refused(name):
    with pytest.raises(TypeError, match=rf"options of retinanet_{name}, got \['score_threshold'\]"):
        RetinaNet(name, score_threshold=0.5, nms_thresh=0.5, size_divisible=64, progress=False)


def test_bad_images():
    model = RetinaNet(detectors.retinanet())
    for shape in [(3, 8, 8), (1, 8, 8, 3), (0, 3, 8, 8)]:
        with pytest.raises(ValueError, match=r"non-empty shape \(B, 3, H, W\), got"):
            model(torch.zeros(shape))
    with pytest.raises(TypeError, match=r"use torch\.stack"):
        model([torch.zeros(3, 8, 8)])
    with pytest.raises(TypeError, match=r"images must be floating point .* uint8, but got int64"):
        model(torch.zeros(1, 3, 8, 8, dtype=torch.int64))


def frozen_network(epsilon, classes=3):
    """As torchvision builds it for trained weights, with variances for which epsilon matters."""
    detection = torchvision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet50",
        weights=None,
        returned_layers=[2, 3, 4],
        extra_blocks=torchvision.ops.feature_pyramid_network.LastLevelP6P7(256, 256),
    )
    for layer in backbone.modules():
        if isinstance(layer, torchvision.ops.FrozenBatchNorm2d):
            layer.eps = epsilon
            layer.running_var.fill_(1e-4)
            layer.weight.fill_(5e-3)
    return detection.RetinaNet(backbone, classes).eval()


def epsilons(model):
    return {layer.eps for layer in model.modules() if hasattr(layer, "running_var")}


def test_coco_weights_get_the_epsilon_that_they_were_trained_with(device):
    network, images = frozen_network(0.0, classes=91), detectors.photos(1, 64, 64)
    exported = build_retinanet(network.state_dict(), resize=None).to(device)
    assert exported.state_dict().keys() == network.state_dict().keys()
    expected, images = network.backbone(images), images.to(device)
    program = torch.export.export(exported.backbone, (images,)).module()
    for backbone in (exported.backbone, torch.jit.script(exported).backbone, program):
        features = backbone(images)
        torch.testing.assert_close(features, expected, rtol=1e-4, atol=1e-4, check_device=False)


def test_loading_sets_the_epsilon_in_place_and_only_on_success():
    model, weights = RetinaNet(), frozen_network(0.0, classes=91).state_dict()
    trainable, parts = dict(model.state_dict()), [*model.modules(), *model.parameters()]
    with pytest.raises(RuntimeError, match="Unexpected key"):
        model.load_state_dict({**weights, "x": torch.ones(1)})
    assert epsilons(model) == {1e-5}
    model.load_state_dict(weights)
    assert epsilons(model) == {0}
    assert list(map(id, parts)) == list(map(id, [*model.modules(), *model.parameters()]))
    model.load_state_dict(trainable)
    assert epsilons(model) == {1e-5}
    assert model.state_dict().keys() == trainable.keys()
    weights["backbone.body.bn1.running_var"][0] = 0
    model.load_state_dict(weights)
    assert epsilons(model) == {1e-5}


def test_other_frozen_weights_need_their_epsilon(tmp_path, capsys):
    network, images = frozen_network(1e-5), detectors.photos(1, 64, 64)
    model, given = RetinaNet(num_classes=3), RetinaNet(num_classes=3, epsilon=0)
    with pytest.raises(ValueError, match=r"frozen batch norms.*epsilon=0"):
        model.load_state_dict(network.state_dict())
    for weights in (model.state_dict(), network.state_dict()):
        given.load_state_dict(weights)
    torch.save({"model": given.state_dict()}, tmp_path / "own.pth")
    assert epsilons(load_checkpoint(model, tmp_path / "own.pth")) == {0}
    with pytest.raises(ValueError, match="expected epsilon to be 0 or more"):
        RetinaNet(epsilon=-1)

    torch.save(network.state_dict(), tmp_path / "theirs.pth")
    words = ["export", "retinanet", f"{tmp_path}/out.pt", "--weights", f"{tmp_path}/theirs.pth"]
    assert main(words) == 1
    assert "--epsilon" in capsys.readouterr().err
    assert main([*words, "--epsilon", "1e-5", "--resize", "32", "32"]) == 0
    exported = build_model("retinanet", tmp_path / "theirs.pth", epsilon=1e-5)
    torch.testing.assert_close(exported.backbone(images), network.backbone(images))


def test_a_given_network_keeps_its_epsilon():
    model = RetinaNet(frozen_network(epsilon=1e-5))
    model.load_state_dict(model.state_dict())
    assert epsilons(model) == {1e-5}


@pytest.mark.parametrize(
    ("part", "method"),
    [
        ("", "postprocess_detections"),
        ("transform", "normalize"),
        ("anchor_generator", "grid_anchors"),
    ],
)
def test_a_step_that_a_subclass_overrides_is_not_passed_over(part, method):
    network = detectors.retinanet()
    module = network.get_submodule(part)
    module.__class__ = type("Custom", (type(module),), {"compute_loss": lambda *_: None})
    RetinaNet(network)
    setattr(type(module), method, lambda *_: None)
    with pytest.raises(ValueError, match=f"{method}, but Custom replaces it"):
        RetinaNet(network)
