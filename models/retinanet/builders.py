"""Gets the torchvision network that `RetinaNet` wraps. Only this file imports torchvision."""

from typing import Any

import torch
from torch import nn

_NAMES = ("resnet50_fpn", "resnet50_fpn_v2")
_DEFAULT_EPSILON = 1e-5


def build_network(name: str, options: dict[str, Any]) -> nn.Module:
    if name not in _NAMES:
        raise ValueError(f"RetinaNet: expected network to be one of {_NAMES}, got {name!r}")
    # Left to itself, the first version's builder downloads weights for its backbone.
    network = getattr(_detection(), f"retinanet_{name}")(**{"weights_backbone": None, **options})
    if name == "resnet50_fpn" and options.get("weights_backbone") is None:
        network.backbone.register_load_state_dict_pre_hook(_match_batch_norms)
    return network


def check_network(network: nn.Module) -> None:
    if not isinstance(network, _detection().RetinaNet):
        raise TypeError(
            "RetinaNet: expected network to be a name or a torchvision RetinaNet, "
            f"got {type(network).__name__}"
        )
    _check_methods(network)


def _check_methods(network: Any) -> None:
    """`RetinaNet` does these steps its own way, so it would pass over any change to them."""
    detection = _detection()
    transform_steps = "forward", "normalize", "resize", "batch_images", "postprocess"
    for part, original, names in (
        (network, detection.RetinaNet, ("forward", "postprocess_detections")),
        (network.transform, detection.transform.GeneralizedRCNNTransform, transform_steps),
        (network.anchor_generator, detection.rpn.AnchorGenerator, ("forward", "grid_anchors")),
        (network.box_coder, detection._utils.BoxCoder, ("decode_single",)),
    ):
        for name in names:
            if getattr(getattr(part, name, None), "__func__", None) is not getattr(original, name):
                raise ValueError(
                    f"RetinaNet: expected torchvision's own {original.__name__}.{name}, but "
                    f"{type(part).__name__} replaces it; script the network and convert the file"
                )


def _match_batch_norms(
    backbone: nn.Module, weights: dict[str, Any], prefix: str, *_: object
) -> None:
    """Gives each batch norm the epsilon that its weights go with, which a state dict omits.

    Those of torchvision's COCO weights, and of what is tuned from them, are frozen with an epsilon
    of 0. Frozen layers count no batches.
    """
    from torchvision.ops import FrozenBatchNorm2d

    norms = {
        name: layer
        for name, layer in backbone.named_modules()
        if isinstance(layer, nn.BatchNorm2d | FrozenBatchNorm2d)
        and f"{prefix}{name}.running_var" in weights
    }
    # Nothing can have been trained with a variance and an epsilon that are both 0.
    is_coco = all(
        f"{prefix}{name}.num_batches_tracked" not in weights
        and weights[f"{prefix}{name}.running_var"].min() > 0
        for name in norms
    )
    for name, layer in norms.items():
        if is_coco and isinstance(layer, nn.BatchNorm2d):
            # So that this model's own state dict counts none either.
            frozen = FrozenBatchNorm2d(layer.num_features).to(layer.weight)
            frozen.load_state_dict(layer.state_dict())
            backbone.set_submodule(name, frozen)
            layer = frozen
        layer.eps = 0.0 if is_coco else _DEFAULT_EPSILON


def _detection() -> Any:
    try:
        import torchvision
    except ModuleNotFoundError as error:
        if error.name != "torchvision":
            raise
        # Unless torch is held, pip replaces it to suit the newest torchvision.
        command = f"pip install torchvision torch=={torch.__version__.partition('+')[0]}"
        raise ModuleNotFoundError(
            f"RetinaNet: building one needs torchvision: {command}", name=error.name
        ) from None
    return torchvision.models.detection
