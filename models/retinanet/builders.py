"""Builds and checks the torchvision network that `RetinaNet` wraps."""

import inspect
from typing import Any

from torch import nn

from ..torchvision_parts import import_torchvision

_NAMES = ("resnet50_fpn", "resnet50_fpn_v2")


def build_network(name: str, options: dict[str, Any]) -> nn.Module:
    """Calls torchvision's `retinanet_<name>(**options)`, by default with no weights to download."""
    if name not in _NAMES:
        raise ValueError(f"RetinaNet: expected network to be one of {_NAMES}, got {name!r}")
    return call_builder("RetinaNet", f"retinanet_{name}", import_detection().RetinaNet, options)


def call_builder(owner: str, name: str, kind: type, options: dict[str, Any]) -> nn.Module:
    """Calls torchvision's builder `name`, which makes a `kind`. `owner` starts an error message."""
    detection = import_detection(owner)
    build = getattr(detection, name)
    # torchvision hands unknown options down to its transform, which drops them in silence.
    takers = build, kind, detection.transform.GeneralizedRCNNTransform
    known = {option for taker in takers for option in inspect.signature(taker).parameters}
    if unknown := sorted(options.keys() - known - {"pretrained", "pretrained_backbone"}):
        raise TypeError(f"{owner}: expected only options of {name}, got {unknown}")
    # Left to themselves, some builders download weights for the backbone.
    return build(**{"weights_backbone": None, **options})


def check_network(network: nn.Module) -> None:
    """Raises unless `network` is a torchvision RetinaNet with torchvision's own inference steps."""
    if not isinstance(network, import_detection().RetinaNet):
        raise TypeError(
            "RetinaNet: expected network to be a name or a torchvision RetinaNet, "
            f"got {type(network).__name__}"
        )
    steps = (network, import_detection().RetinaNet, ("forward", "postprocess_detections"))
    check_methods("RetinaNet", network.transform, network, [steps])


def check_methods(
    owner: str, transform: Any, stage: Any, others: list[tuple[Any, type, tuple[str, ...]]]
) -> None:
    """Refuses overrides of the steps that a wrapper reimplements, since it would ignore them.

    Args:
        owner: The wrapper's name, which starts the message.
        transform: The network's transform.
        stage: The module that has the `anchor_generator` and its `box_coder`.
        others: Further parts, each with torchvision's class for it and the names of its steps.
    """
    detection = import_detection()
    transform_steps = "forward", "normalize", "resize", "batch_images", "postprocess"
    for part, original, names in (
        *others,
        (transform, detection.transform.GeneralizedRCNNTransform, transform_steps),
        (stage.anchor_generator, detection.rpn.AnchorGenerator, ("forward", "grid_anchors")),
        (stage.box_coder, detection._utils.BoxCoder, ("decode_single",)),
    ):
        for name in names:
            # By its code, of which `accelerate` makes an equal copy.
            code = getattr(getattr(part, name, None), "__code__", None)
            if code != getattr(original, name).__code__:
                raise ValueError(
                    f"{owner}: expected torchvision's own {original.__name__}.{name}, but "
                    f"{type(part).__name__} replaces it; script the network and convert the file"
                )
    if (weights := tuple(stage.box_coder.weights)) != (1, 1, 1, 1):
        raise ValueError(f"{owner}: expected box coder weights of 1, got {weights}")


def import_detection(name: str = "RetinaNet") -> Any:
    """Returns `torchvision.models.detection`, or raises an error that says how to install it."""
    return import_torchvision(name).models.detection
