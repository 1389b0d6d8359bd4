"""Light torchvision detectors with seeded weights, a photo for them, and a check of detections.

Each builder imports torchvision, or skips the test without it.
"""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

CLASSES = 7
_WIDTH = 32
_SIZES = {"min_size": 128, "max_size": 224}


@functools.cache
def _astronaut():
    pixels = torch.from_numpy(pytest.importorskip("skimage.data").astronaut())
    return pixels.permute(2, 0, 1).contiguous() / 255


def photo(height, width):
    """A (3,H,W) picture of an astronaut, with values in 0..1."""
    return F.interpolate(_astronaut()[None], (height, width), mode="area")[0]


def photos(count, height=120, width=160):
    """A batch of up to three different pictures."""
    image = photo(height, width)
    return torch.stack([image, image.flip(1), 1 - image.flip(2)][:count])


def _models():
    return pytest.importorskip("torchvision").models


def _backbone(dense):
    torch.manual_seed(0)
    models, pyramid = _models(), pytest.importorskip("torchvision.ops.feature_pyramid_network")
    layers = range(2 if dense else 1, 5)
    return models.detection.backbone_utils.BackboneWithFPN(
        models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1]),
        {f"layer{layer}": str(index) for index, layer in enumerate(layers)},
        [32 << layer for layer in layers],
        _WIDTH,
        pyramid.LastLevelP6P7(_WIDTH, _WIDTH) if dense else None,
    )


def enliven(model):
    """Makes an untrained model's scores depend on the picture; as built, nearly all of them tie."""
    for name, layer in model.named_modules():
        # Box regressors keep their small weights, so that boxes stay in the picture and overlap.
        if isinstance(layer, nn.Conv2d | nn.Linear) and not name.endswith(("_reg", "bbox_pred")):
            nn.init.kaiming_normal_(layer.weight, a=0.5)
    model.eval()
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    with torch.no_grad():
        model(list(photos(3)))
    for norm in norms:
        norm.running_var += 0.1  # A channel that is all but constant would magnify rounding.
    return model.eval()


def retinanet(**options):
    return _build_retinanet(**options) if options else copy.deepcopy(_plain_retinanet())


@functools.cache
def _plain_retinanet():
    """Most tests take this one. Whichever builds it keeps its own random numbers."""
    with torch.random.fork_rng(devices=[]):
        return _build_retinanet()


def _build_retinanet(**options):
    options = {**_SIZES, "score_thresh": 0.015, "detections_per_img": 100, **options}
    return enliven(_models().detection.RetinaNet(_backbone(dense=True), CLASSES, **options))


def fcos():
    model = _models().detection.FCOS(_backbone(dense=True), CLASSES, score_thresh=0.1, **_SIZES)
    nn.init.constant_(model.head.regression_head.bbox_reg.bias, 3.0)  # At 0, boxes are points.
    return enliven(model)


def ssdlite():
    torch.manual_seed(0)
    build = _models().detection.ssdlite320_mobilenet_v3_large
    return enliven(build(weights_backbone=None, num_classes=CLASSES, detections_per_img=100))


def faster_rcnn():
    build = _models().detection.FasterRCNN
    return enliven(build(_backbone(dense=False), CLASSES, rpn_post_nms_top_n_test=100, **_SIZES))


def mask_rcnn():
    backbone, parts = _backbone(dense=False), _models().detection.mask_rcnn
    model = parts.MaskRCNN(
        backbone,
        box_predictor=_models().detection.faster_rcnn.FastRCNNPredictor(1024, CLASSES),
        mask_head=parts.MaskRCNNHeads(_WIDTH, [_WIDTH], 1),
        mask_predictor=parts.MaskRCNNPredictor(_WIDTH, _WIDTH, CLASSES),
        rpn_post_nms_top_n_test=100,
        **_SIZES,
    )
    return enliven(model)


def assert_same_detections(actual, expected):
    """Two dicts hold the same boxes, scores, labels and any masks, by falling score.

    Rows are paired by content, since rounding may swap scores that nearly tie. On CUDA,
    torchvision's kernels round unlike ours and its own on the CPU, which can tip an overlap across
    the threshold or a box across a cut-off. So if `expected` is from there, one row in 25 on
    either side may lack a partner.
    """
    spare = len(expected["scores"]) // 25 if expected["scores"].is_cuda else 0
    actual, expected = (
        {name: torch.as_tensor(value).detach().cpu() for name, value in side.items()}
        for side in (actual, expected)
    )
    assert len(expected["scores"]) >= 10, "the reference detects too little to compare"
    assert actual.keys() == expected.keys()
    assert (actual["scores"].diff() <= 0).all()
    assert abs(len(actual["scores"]) - len(expected["scores"])) <= spare

    def gaps(name):
        rows = [side[name].reshape(len(side[name]), -1).double() for side in (actual, expected)]
        return torch.cdist(*rows, p=torch.inf)

    partners = (gaps("labels") == 0) & (gaps("scores") < 1e-4) & (gaps("boxes") < 0.05)
    if "masks" in expected:
        partners &= gaps("masks") < 1e-2
    assert (~partners.any(dim=0)).sum() <= spare, "detections are missing"
    assert (~partners.any(dim=1)).sum() <= spare, "detections are spurious"


def assert_padded_detections(outputs, expected):
    """The serving RetinaNet's outputs hold torchvision's list of detections, and then padding."""
    for boxes, scores, labels, count, image in zip(*outputs, expected, strict=True):
        rows = {"boxes": boxes, "scores": scores, "labels": labels}
        assert_same_detections({name: value[:count] for name, value in rows.items()}, image)
        assert not boxes[count:].any()
        assert not scores[count:].any()
        assert (labels[count:] == -1).all()
