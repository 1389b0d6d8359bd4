"""Builds a torchvision detector by its name, with COCO's weights or a user's."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..checkpoint import load_weights
from ..rcnn import FasterRCNN
from ..retinanet import RetinaNet
from ..retinanet.batch_norms import infer_epsilon, set_epsilon
from ..retinanet.builders import import_detection
from ..torchvision_parts import fetch_network

Weights = Mapping[str, Tensor]

NAMES = (
    "fasterrcnn_mobilenet_v3_large_320_fpn",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn_v2",
    "fcos_resnet50_fpn",
    "keypointrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn_v2",
    "retinanet_resnet50_fpn",
    "retinanet_resnet50_fpn_v2",
    "ssd300_vgg16",
    "ssdlite320_mobilenet_v3_large",
)

# For each family, the bias that has a value for every class, and the anchors that it serves.
_CLASS_BIASES = {
    "rcnn": ("roi_heads.box_predictor.cls_score.bias", 1),
    "fcos": ("head.classification_head.cls_logits.bias", 1),
    "retinanet": ("head.classification_head.cls_logits.bias", 9),
    "ssd300": ("head.classification_head.module_list.0.bias", 4),
    "ssdlite320": ("head.classification_head.module_list.0.1.bias", 6),
}
_COCO_CLASSES, _COCO_KEYPOINTS = 91, 17


def family(name: str) -> str:
    """Returns "rcnn", "fcos", "retinanet", "ssd300" or "ssdlite320"."""
    return "rcnn" if "rcnn_" in name else name.partition("_")[0]


def build_detector(
    name: str,
    weights: Weights | None = None,
    resize: tuple[int, int] | None = None,
    epsilon: float | None = None,
    progress: bool = True,
) -> nn.Module:
    """Builds one of `NAMES` in eval mode, with the `forward` of `RetinaNet` and with `CLASSES`.

    A Mask R-CNN also returns masks, as `FasterRCNN` does with `masks="box"`.

    Args:
        name: The name of torchvision's builder.
        weights: A state dict of that builder's network, with any number of classes. With None,
            torchvision fetches its COCO weights.
        resize: The `min_size` and `max_size` of the images, in place of the builder's.
        epsilon: That of the backbone's batch norms. With None it follows the weights.
        progress: Whether a download shows its progress.

    Raises:
        ValueError: The weights do not fit, or leave the epsilon open.
        OSError: The download failed.
        ModuleNotFoundError: torchvision is not installed.
    """
    import_detection(name)
    from torchvision.models import get_model_weights

    coco = get_model_weights(name).DEFAULT
    if weights is None:
        network, classes = fetch_network(name, progress), coco.meta["categories"]
    else:
        network, classes = _load(name, weights), class_names(name, weights)
        # These alone were trained with an epsilon of 0.
        if epsilon is None and name.endswith("resnet50_fpn") and family(name) != "fcos":
            epsilon = infer_epsilon(weights, "", _has_cocos_head(name, weights))
    if epsilon is not None:
        set_epsilon(network.backbone, epsilon)
    model: Any = _wrap(name, network, resize)
    model.CLASSES = list(classes)
    return model


def build_untrained(name: str, resize: tuple[int, int] | None = None) -> nn.Module:
    """Builds one of `NAMES` as `build_detector` does, but with random weights and no `CLASSES`."""
    return _wrap(name, getattr(import_detection(name), name)(weights_backbone=None), resize)


def _wrap(name: str, network: Any, resize: tuple[int, int] | None) -> nn.Module:
    from . import tv

    if resize is not None:
        network.transform.min_size, network.transform.max_size = resize[:1], resize[1]
    # Masks of the image's size would be gigabytes for a large photo.
    rcnn = functools.partial(FasterRCNN, masks="box")
    wrappers: dict[str, Any] = {"rcnn": rcnn, "fcos": tv.FCOS, "retinanet": RetinaNet}
    return wrappers.get(family(name), tv.SSD)(network).eval()


def class_names(name: str, weights: Weights) -> list[str]:
    """Returns COCO's names if the weights have its classes, and otherwise the labels' numbers."""
    if not _has_cocos_head(name, weights):
        return [str(label) for label in range(_count_classes(name, weights))]
    from torchvision.models import get_model_weights

    return list(get_model_weights(name).DEFAULT.meta["categories"])


def _count_classes(name: str, weights: Weights) -> int:
    key, anchors = _CLASS_BIASES[family(name)]
    if key not in weights:
        raise ValueError(f"does not fit {name}: it lacks {key}")
    return max(weights[key].numel() // anchors, 1)


def _has_cocos_head(name: str, weights: Weights) -> bool:
    if not name.startswith("keypoint"):
        return _count_classes(name, weights) == _COCO_CLASSES
    biases = weights.get("roi_heads.keypoint_predictor.kps_score_lowres.bias", ())
    return (_count_classes(name, weights), len(biases)) == (2, _COCO_KEYPOINTS)


def _load(name: str, weights: Weights) -> Any:
    classes = _count_classes(name, weights)
    network = getattr(import_detection(name), name)(weights_backbone=None, num_classes=classes)
    if family(name) == "ssdlite320":
        _fit_tail(network, weights, classes)
    if name.startswith("keypoint"):  # No box depends on these layers, whose size may be any.
        network.roi_heads.keypoint_head = network.roi_heads.keypoint_predictor = None
        weights = {k: x for k, x in weights.items() if not k.startswith("roi_heads.keypoint_")}
    return load_weights(network, weights)


def _fit_tail(network: Any, weights: Weights, classes: int) -> None:
    """Widens an SSDlite if the weights began as ImageNet's, whose last stage is twice COCO's."""
    from torchvision.models import mobilenet_v3_large
    from torchvision.models.detection import ssdlite

    key = "backbone.features.1.3.0.weight"
    if key not in weights or weights[key].shape == network.get_parameter(key).shape:
        return
    norm = functools.partial(nn.BatchNorm2d, eps=0.001)
    layers = mobilenet_v3_large(norm_layer=norm).features
    last_stage = len(network.backbone.features[0]) - 1
    network.backbone = ssdlite.SSDLiteFeatureExtractorMobileNet(layers, last_stage, norm)
    with torch.no_grad():
        widths = [x.size(1) for x in network.backbone.eval()(torch.zeros(1, 3, 64, 64)).values()]
    anchors = network.anchor_generator.num_anchors_per_location()
    network.head = ssdlite.SSDLiteHead(widths, anchors, classes, norm)
