"""Builds the variant of each bundled model that a state dict belongs to."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from sceneops.models import RAFT, SECOND, CenterPoint, NarrowPWCNet, PointPillars, PWCNet, RetinaNet
from sceneops.models.checkpoint import load_weights
from sceneops.models.detectors.tv_loading import class_names
from sceneops.models.pwcnet import checkpoints
from sceneops.models.torchvision_parts import fetch_network

Weights = Mapping[str, Tensor]

_RETINANET_ANCHORS_PER_CELL = 9


def build_pwcnet(weights: Weights | None) -> nn.Module:
    """Builds the narrow or the full-width PWC-Net. With None, it has the shipped weights."""
    if weights is None:
        return PWCNet.pretrained()
    model = NarrowPWCNet() if checkpoints.is_narrow(weights) else PWCNet()
    return load_weights(model, weights).eval()


def build_raft(name: str, weights: Weights | None, progress: bool) -> RAFT:
    """Builds "raft_large" or "raft_small". With None, torchvision fetches its default weights."""
    if weights is None:
        return RAFT(fetch_network(name, progress))
    return load_weights(RAFT(name), weights)


def build_retinanet(
    weights: Weights | None, resize: tuple[int, int] | None, epsilon: float | None = None
) -> RetinaNet:
    """Builds the RetinaNet whose version and classes match the weights, or a random one for None.

    `resize` and `epsilon` are those of `export_model`.
    """
    options: dict[str, Any] = {"epsilon": epsilon}
    if resize is not None:
        options["min_size"], options["max_size"] = resize
    if weights is None:
        return RetinaNet(**options)
    biases = weights.get("head.classification_head.cls_logits.bias")
    if biases is not None:
        options["num_classes"] = max(biases.numel() // _RETINANET_ANCHORS_PER_CELL, 1)
    has_group_norm = "head.classification_head.conv.0.1.weight" in weights
    name = "resnet50_fpn_v2" if has_group_norm else "resnet50_fpn"
    model: Any = load_weights(RetinaNet(name, **options), weights)
    model.CLASSES = class_names(f"retinanet_{name}", weights)
    return model


def build_pointpillars(weights: Weights | None) -> PointPillars:
    """Builds PointPillars with the encoder that matches the weights, or a random one for None."""
    if weights is None:
        return PointPillars()
    is_dynamic = "voxel_encoder.pfn_layers.0.0.weight" in weights
    return load_weights(PointPillars(is_dynamic), weights)


def build_voxel_detector(name: str, weights: Weights | None) -> nn.Module:
    """Builds "second" or "centerpoint" with these weights, or with random ones for None."""
    model = SECOND() if name == "second" else CenterPoint()
    return model if weights is None else load_weights(model, weights)
