"""Builds, checks and measures the torchvision network that `FasterRCNN` wraps."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from sceneops.compat.torchvision import MultiScaleRoIAlign

from ..retinanet.builders import call_builder, check_methods, import_detection

_NAMES = (
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn_v2",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
    "maskrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn_v2",
)
# A multiple of every usual stride.
_PROBE_SIDE = 128


def build_network(name: str, options: dict[str, Any]) -> nn.Module:
    """Calls torchvision's builder, by default with no weights to download."""
    full_name = name if name in _NAMES else f"fasterrcnn_{name}"
    if full_name not in _NAMES:
        raise ValueError(f"FasterRCNN: expected network to be one of {_NAMES}, got {name!r}")
    detection = import_detection("FasterRCNN")
    kind = detection.MaskRCNN if full_name.startswith("mask") else detection.FasterRCNN
    return call_builder("FasterRCNN", full_name, kind, options)


def check_network(network: Any) -> None:
    """Raises unless `network` is a torchvision R-CNN with torchvision's own inference steps."""
    detection = import_detection("FasterRCNN")
    if not isinstance(network, detection.FasterRCNN):
        raise TypeError(
            "FasterRCNN: expected network to be a name or a torchvision FasterRCNN or MaskRCNN, "
            f"got {type(network).__name__}"
        )
    rpn, heads = network.rpn, network.roi_heads
    steps = [
        (network, detection.FasterRCNN, ("forward",)),
        (rpn, detection.rpn.RegionProposalNetwork, ("forward", "filter_proposals")),
        (heads, detection.roi_heads.RoIHeads, ("forward", "postprocess_detections")),
        (heads.box_coder, detection._utils.BoxCoder, ("decode_single",)),
    ]
    for pooler in filter(None, (heads.box_roi_pool, heads.mask_roi_pool)):
        if type(pooler) is not MultiScaleRoIAlign:
            steps.append((pooler, detection.faster_rcnn.MultiScaleRoIAlign, ("forward",)))
    check_methods("FasterRCNN", network.transform, rpn, steps)


@torch.no_grad()
def measure_scales(network: Any) -> dict[str, float]:
    """Returns the scale of each of the backbone's maps, and puts the backbone in eval mode.

    torchvision guesses them from its first image, and a thin one misleads it for good.
    """
    width, height = network.transform.fixed_size or (_PROBE_SIDE, _PROBE_SIDE)
    maps = network.backbone.eval()(next(network.parameters()).new_zeros(1, 3, height, width))
    maps = {"0": maps} if isinstance(maps, Tensor) else maps
    return {name: 2.0 ** round(math.log2(x.size(2) / height)) for name, x in maps.items()}
