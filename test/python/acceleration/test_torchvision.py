"""`accelerate` on torchvision's detectors and layers, against the same models without it."""

import copy
import pickle

import pytest
import torch
from sceneops.models import FasterRCNN, RetinaNet
from torch import nn

import sceneops
from acceleration.watching import watch
from support import detectors
from support.runner import slow

torchvision = pytest.importorskip("torchvision")
ops = torchvision.ops

TWO_STAGE = {
    "rpn": "batched_nms",
    "roi_heads": "batched_nms",
    "roi_heads.box_roi_pool": "multiscale_roi_align",
}


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = ops.DeformConv2d(4, 6, 3, stride=2, padding=1, groups=2)
        self.pool = ops.RoIAlign((2, 3), 0.5, -1, aligned=True)
        self.pyramid = ops.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=40)

    def forward(self, x, offset, mask, boxes):
        y = self.conv(x, offset, mask)
        maps = {"a": y, "unused": x, "b": y[:, :, ::2, ::2]}
        return self.pool(y, [boxes]), self.pyramid(maps, [boxes], [(64, 64)])


def layer_inputs(device="cpu"):
    boxes = torch.tensor([[2.0, 3, 12, 14], [1, 2, 60, 55], [20, 9, 50, 30]])
    tensors = torch.randn(1, 4, 16, 16), torch.randn(1, 18, 8, 8), torch.rand(1, 9, 8, 8), boxes
    return [x.to(device) for x in tensors]


@pytest.mark.usefixtures("no_tf32", "no_grad")
@pytest.mark.parametrize(
    ("build", "replaced"),
    [
        (detectors.retinanet, {"": "batched_nms"}),
        pytest.param(detectors.fcos, {"": "batched_nms"}, marks=slow),
        pytest.param(detectors.ssdlite, {"": "batched_nms"}, marks=slow),
        (detectors.faster_rcnn, TWO_STAGE),
        pytest.param(
            detectors.mask_rcnn,
            TWO_STAGE | {"roi_heads.mask_roi_pool": "multiscale_roi_align"},
            marks=slow,
        ),
    ],
)
def test_detectors_give_the_same_detections_with_none_of_their_operators(build, replaced, device):
    model, images = build().to(device), list(detectors.photos(2).to(device))
    other = copy.deepcopy(model)
    assert sceneops.accelerate(model) == sceneops.AccelerationReport(replaced, {})
    (results, ours), (expected, theirs) = watch(model, images), watch(other, images)
    assert ours.count("torchvision") == theirs.count("sceneops") == 0
    for pair in zip(results, expected, strict=True):
        detectors.assert_same_detections(*pair)


@slow
def test_training_gives_the_same_losses_and_gradients():
    theirs = detectors.faster_rcnn().double().train()
    ours, sides = copy.deepcopy(theirs), []
    sceneops.accelerate(ours)
    target = {"boxes": torch.tensor([[20.0, 10, 90, 110]]).double(), "labels": torch.tensor([2])}
    for model in ours, theirs:
        torch.manual_seed(0)
        losses = model(list(detectors.photos(2).double()), [target] * 2)
        sum(losses.values()).backward()
        sides.append((losses, [x.grad for x in model.parameters()]))
    torch.testing.assert_close(*sides)


@slow
@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("build", [detectors.faster_rcnn, detectors.retinanet])
def test_a_scripted_detector_needs_no_torchvision(build, tmp_path):
    model, images = build(), list(detectors.photos(1))
    before = torch.jit.script(copy.deepcopy(model))
    sceneops.accelerate(model)
    torch.jit.script(model).save(tmp_path / "model.pt")
    saved = torch.jit.load(tmp_path / "model.pt")
    assert "torchvision::" not in str(saved.inlined_graph)
    detectors.assert_same_detections(saved(images)[1][0], before(images)[1][0])


@slow
@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize(
    ("build", "serve"), [(detectors.retinanet, RetinaNet), (detectors.faster_rcnn, FasterRCNN)]
)
def test_the_serving_detectors_take_an_accelerated_network(build, serve):
    model, images = build(), detectors.photos(1)
    expected = model(list(images))
    sceneops.accelerate(model)
    detectors.assert_padded_detections(serve(model)(images), expected)


@pytest.mark.usefixtures("no_tf32")
def test_layers_and_their_gradients(device):
    ours, inputs = Layers().to(device), layer_inputs(device)
    theirs, sides = copy.deepcopy(ours), []
    report = sceneops.accelerate(ours)
    assert [*report.replaced.values()] == ["deform_conv2d", "roi_align", "multiscale_roi_align"]
    for model in ours, theirs:
        leaves = [*(x.requires_grad_() for x in inputs[:3]), *model.parameters()]
        results = model(*inputs)
        sides.append((results, torch.autograd.grad(sum(x.sin().sum() for x in results), leaves)))
    torch.testing.assert_close(*sides, atol=1e-4, rtol=1e-4)


@pytest.mark.usefixtures("no_grad")
def test_layers_under_autocast(device):
    model, inputs = Layers().to(device), layer_inputs(device)
    expected = model(*inputs)
    sceneops.accelerate(model)
    with torch.autocast(device, torch.float16):
        results = model(*inputs)
    torch.testing.assert_close(results, expected, atol=0.02, rtol=0, check_dtype=False)


@pytest.mark.usefixtures("no_grad", "fresh_compiler")
@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: pickle.loads(pickle.dumps(model, 0)),
        torch.jit.script,
        lambda model: torch.jit.trace(model, layer_inputs()),
        lambda model: torch.export.export(model, tuple(layer_inputs())).module(),
    ],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_copied_and_saved_layers_keep_our_operators(change):
    model, inputs = Layers(), layer_inputs()
    expected = model(*inputs)
    sceneops.accelerate(model)
    results, operators = watch(change(model), *inputs)
    assert operators.count("torchvision") == 0
    torch.testing.assert_close(results, expected)


@pytest.mark.usefixtures("no_grad")
def test_fx_still_traces_the_poolers():
    model, (x, _, _, boxes) = Layers(), layer_inputs()
    calls = {model.pool: (x, [boxes]), model.pyramid: ({"a": x}, [boxes], [(64, 64)])}
    expected = [copy.deepcopy(layer)(*arguments) for layer, arguments in calls.items()]
    sceneops.accelerate(model)
    results = [torch.fx.symbolic_trace(layer)(*arguments) for layer, arguments in calls.items()]
    torch.testing.assert_close(results, expected)


def test_a_subclass_is_left_alone_and_reported():
    class Doubled(ops.RoIAlign):
        def forward(self, input, rois):
            return 2 * super().forward(input, rois)

    model = nn.ModuleDict({"own": Doubled(2, 1.0, 2), "stock": ops.RoIAlign(2, 1.0, 2)})
    report = sceneops.accelerate(model)
    assert str(report) == "Replaced 1 x roi_align\nSkipped own: Doubled is a subclass of RoIAlign"
    assert type(model["own"]) is Doubled


@pytest.mark.parametrize("name", ["batched_nms", "nms"])
def test_a_patched_nms_is_kept(name, monkeypatch):
    monkeypatch.setattr(ops.boxes, name, lambda boxes, *_: torch.arange(len(boxes)))
    report = sceneops.accelerate(detectors.retinanet())
    assert not report.replaced
    assert f"Skipped the model: box_ops.{name} is patched" in str(report)


@pytest.mark.usefixtures("no_grad")
def test_a_users_choice_of_levels_is_kept():
    model, inputs = Layers(), layer_inputs()
    model(*inputs)
    model.pyramid.map_levels = lambda boxes: torch.tensor([1, 0, 1])
    expected = model(*inputs)
    sceneops.accelerate(model)
    torch.testing.assert_close(model(*inputs), expected)


@pytest.mark.usefixtures("no_grad")
def test_a_layer_can_be_parametrized_afterwards():
    model, inputs = Layers(), layer_inputs()
    expected = model(*inputs)
    sceneops.accelerate(model)
    nn.utils.parametrizations.weight_norm(model.conv)
    assert sceneops.accelerate(model) == sceneops.AccelerationReport({}, {})
    torch.testing.assert_close(copy.deepcopy(model)(*inputs), expected)
