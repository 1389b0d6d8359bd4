"""Builds the variant of each bundled model that a file of weights belongs to."""

import argparse
import os
import warnings
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sceneops.models import NarrowPWCNet, PointPillars, PWCNet, RetinaNet
from sceneops.models.pwcnet import checkpoints

Weights = Mapping[str, Any]
_Model = TypeVar("_Model", bound=nn.Module)

_RETINANET_ANCHORS_PER_CELL = 9


def read_weights(path: str | os.PathLike[str]) -> Weights:
    """Reads a state dict, or a checkpoint that holds one, without running any code in the file."""
    # Training scripts store their arguments beside the weights.
    allowed = torch.serialization.safe_globals([argparse.Namespace])
    with open(path, "rb") as file, allowed, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*looks like a TorchScript archive")
        try:
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
            if isinstance(checkpoint, Mapping) and isinstance(checkpoint.get("model"), Mapping):
                checkpoint = checkpoint["model"]  # As torchvision's training scripts save it.
            return checkpoints.unwrap(checkpoint)
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise ValueError(
                "is not a state dict that holds only tensors; save `model.state_dict()` alone"
            ) from error


def build_pwcnet(weights: Weights | None) -> nn.Module:
    if weights is None:
        return PWCNet.pretrained()
    return _load(NarrowPWCNet() if checkpoints.is_narrow(weights) else PWCNet(), weights)


def build_retinanet(weights: Weights | None, resize: tuple[int, int] | None) -> RetinaNet:
    options: dict[str, Any] = {}
    if resize is not None:
        options["min_size"], options["max_size"] = resize
    if weights is None:
        return RetinaNet(**options)
    biases = weights.get("head.classification_head.cls_logits.bias")
    if isinstance(biases, Tensor):
        options["num_classes"] = max(biases.numel() // _RETINANET_ANCHORS_PER_CELL, 1)
    has_group_norm = "head.classification_head.conv.0.1.weight" in weights
    name = "resnet50_fpn_v2" if has_group_norm else "resnet50_fpn"
    return _load(RetinaNet(name, **options), weights)


def build_pointpillars(weights: Weights | None) -> PointPillars:
    if weights is None:
        return PointPillars()
    return _load(PointPillars(dynamic="voxel_encoder.pfn_layers.0.0.weight" in weights), weights)


def _load(model: _Model, weights: Weights) -> _Model:
    """As strict loading, whose message would list hundreds of keys."""
    misfit = f"does not fit {type(model).__name__}"
    try:
        missing, unexpected = model.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise ValueError(f"{misfit}: {str(error).splitlines()[1].strip()}") from error
    for keys, verb in ((missing, "lacks"), (unexpected, "has the unknown key")):
        if keys:
            more = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
            raise ValueError(f"{misfit}: it {verb} {keys[0]}{more}")
    return model.eval()
