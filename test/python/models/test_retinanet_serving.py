"""RetinaNet's optimised copy gives torchvision's detections, in every form that it is saved in."""

import functools

import pytest
import torch
from sceneops.models import RetinaNet
from sceneops.models.retinanet.serving import ServingRetinaNet
from torch import nn
from torch.fx.experimental import _config as shapes_config

from sceneops.export.optimize import optimize
from support import cuda, detectors
from support.running import saved_and_loaded

pytestmark = [
    pytest.mark.usefixtures("no_tf32", "no_grad"),
    pytest.mark.filterwarnings("error::torch.jit.TracerWarning"),
]
detection = pytest.importorskip("torchvision").models.detection

NORMS = {"plain": None, "group": functools.partial(nn.GroupNorm, 4), "batch": nn.BatchNorm2d}


def network_with(norm):
    network = detectors.retinanet()
    network.head = detection.retinanet.RetinaNetHead(32, 9, detectors.CLASSES, NORMS[norm])
    for name, parameter in network.head.named_parameters():
        if parameter.dim() == 1:  # So that the zeros between the levels do not stay by chance.
            parameter += (0.02 if "regression" in name else 0.2) * torch.randn_like(parameter)
    detectors.enliven(network)
    for layer in network.head.modules():
        if isinstance(layer, nn.BatchNorm2d):  # The last level's variances would saturate scores.
            layer.running_var.uniform_(1, 2)
    return network


def assert_matches(served, network, images):
    detectors.assert_padded_detections(served(images), network(list(images)))


@pytest.mark.parametrize("norm", NORMS)
def test_each_head(device, norm):
    network = network_with(norm).to(device)
    served = optimize(RetinaNet(network))
    assert served.has_fused_stem
    assert_matches(served, network, detectors.photos(2, 201, 150).to(device))


@pytest.mark.parametrize("norm", ["plain", "group"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(device, norm, dtype):
    model, images = RetinaNet(network_with(norm)).to(device), detectors.photos(1).to(device)
    boxes, scores, _, _ = optimize(model, dtype)(images)
    assert (boxes.dtype, scores.dtype) == (torch.float32, torch.float32)
    tolerance = 30 * torch.finfo(dtype).eps
    torch.testing.assert_close(scores[:, :10], model(images)[1][:, :10], rtol=tolerance, atol=0)


def test_settings_and_channels_last_bytes(device):
    network = detectors.retinanet(fixed_size=(150, 100), topk_candidates=10**9).to(device)
    model = RetinaNet(network, topk_candidates=None)
    pixels = (255 * detectors.photos(2)).byte().to(device)
    expected = network(list(pixels / 255))
    for form in (model, optimize(model)):
        detectors.assert_padded_detections(form(pixels.permute(0, 2, 3, 1)), expected)


def test_a_backbone_of_ones_own():
    class Backbone(nn.Conv2d):
        def forward(self, x):
            return super().forward(x.view(-1).view_as(x))

    backbone = Backbone(3, 8, 8, stride=8)
    backbone.out_channels = 8
    anchors = detection.anchor_utils.AnchorGenerator([(16, 40)], [(0.5, 1.0)])
    network = detection.RetinaNet(backbone, 3, 64, anchor_generator=anchors, score_thresh=0.0)
    served = optimize(RetinaNet(detectors.enliven(network)))
    assert isinstance(served, ServingRetinaNet)
    assert_matches(served, network, detectors.photos(1))


@pytest.mark.parametrize("change", ["head_hook", "stem_hook", "dilation", "activation", "subclass"])
def test_changes_to_the_model_are_kept(change):
    model, images = RetinaNet(detectors.retinanet(min_size=64)), detectors.photos(1)
    block = model.head.classification_head.conv[1]
    if change == "head_hook":
        block.register_forward_hook(lambda _, __, x: x * 1.5)
    elif change == "stem_hook":
        model.backbone.body.conv1.register_forward_pre_hook(lambda _, x: x[0].flip(1))
    elif change == "dilation":
        block[0].dilation = block[0].padding = (2, 2)
    elif change == "activation":
        block[1] = nn.SiLU()
    else:
        model.__class__ = type("Unresized", (RetinaNet,), {"_resize": lambda _, x: x})
    boxes, scores, labels, count = (x[0] for x in model(images))
    expected = {"boxes": boxes[:count], "scores": scores[:count], "labels": labels[:count]}
    detectors.assert_padded_detections(optimize(model)(images), [expected])


def export(served, images):
    with shapes_config.patch(backed_size_oblivious=True):
        free = [dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)]
        return torch.export.export(served, (images,), dynamic_shapes=free).module()


SAVING = {
    "script": lambda served, _: saved_and_loaded(torch.jit.script(served)),
    "trace": lambda *arguments: saved_and_loaded(torch.jit.trace(*arguments, check_trace=False)),
    "export": export,
}


@pytest.mark.parametrize("way", ["script", "trace", pytest.param("export", marks=pytest.mark.long)])
def test_saved_forms_take_any_batch_and_size(way):
    network = network_with("group")
    saved = SAVING[way](optimize(RetinaNet(network)), detectors.photos(1))
    with torch.jit.optimized_execution(False):
        for shape in [(1, 20, 250), (2, 201, 150)]:
            assert_matches(saved, network, detectors.photos(*shape))


@pytest.mark.cuda
@pytest.mark.parametrize("norm", ["plain", "group"])
def test_a_cuda_graph_captures_it(norm):
    served = optimize(RetinaNet(network_with(norm)).cuda(), torch.float16)
    images = torch.rand(2, 3, 120, 160, device="cuda")
    graph, results = cuda.capture(served, images)
    images.copy_(detectors.photos(2))
    images[1] *= 255
    graph.replay()
    assert results[3][1] == -1
    torch.testing.assert_close(results, served(images), rtol=0, atol=0, equal_nan=True)
