"""Tells torchvision's own heads and backbones from what users have made of them."""

from typing import Any

from torch import nn

from sceneops._layers import calls_only_forward, stock_class

_BATCH_NORMS = ("BatchNorm2d", "FrozenBatchNorm2d")
_PARTS = (
    *("TwoMLPHead", "FastRCNNConvFCHead", "MaskRCNNHeads", "Flatten", "Linear"),
    *("BackboneWithFPN", "IntermediateLayerGetter", "BasicBlock", "Bottleneck"),
    *("FeaturePyramidNetwork", "LastLevelP6P7", "LastLevelMaxPool", "Conv2dNormActivation"),
    *("Sequential", "ModuleList", "Conv2d", "ReLU", "MaxPool2d", "_FrozenBatchNorm"),
    *_BATCH_NORMS,
)


def is_stock_head(head: Any) -> bool:
    """Returns whether `FusedHead` computes what this head does."""
    return (
        stock_name(head) == "RetinaNetHead"
        and stock_name(classes := head.classification_head) == "RetinaNetClassificationHead"
        and stock_name(boxes := head.regression_head) == "RetinaNetRegressionHead"
        and is_tower(classes.conv, classes.cls_logits)
        and is_tower(boxes.conv, boxes.bbox_reg)
    )


def is_stock_resnet(backbone: Any) -> bool:
    """Returns whether this is a ResNet with an FPN, in which only `body.conv1` sees the images."""
    return (
        stock_name(backbone) == "BackboneWithFPN"
        and has_only_stock_parts(backbone)
        and stock_name(backbone.body) == "IntermediateLayerGetter"
        and next(iter(backbone.body)) == "conv1"
        and stock_name(backbone.body.conv1) == "Conv2d"
        and backbone.body.conv1.groups == 1
    )


def has_only_stock_parts(module: nn.Module) -> bool:
    """Returns whether it is made only of the parts of torchvision's ResNets and R-CNN heads."""
    return all(stock_name(x) in _PARTS for x in module.modules())


def is_tower(blocks: Any, last: Any) -> bool:
    """Returns whether a `Tower` computes what these layers do."""
    return stock_name(blocks) == "Sequential" and all(map(_is_block, blocks)) and _is_local(last)


def _is_block(block: Any) -> bool:
    if stock_name(block) != "Conv2dNormActivation" or len(block) not in (2, 3):
        return False
    conv, *norms, activation = block
    return _is_local(conv) and all(map(_is_norm, norms)) and stock_name(activation) == "ReLU"


def _is_local(conv: Any) -> bool:
    """Whether a layer keeps a map's size, and reads no further than one pixel of zeros past it."""
    return (
        stock_name(conv) == "Conv2d"
        and (conv.weight.shape[2:], conv.padding) in (((3, 3), (1, 1)), ((1, 1), (0, 0)))
        and conv.stride == conv.dilation == (1, 1)
        and (conv.groups, conv.padding_mode) == (1, "zeros")
    )


def _is_norm(norm: Any) -> bool:
    if stock_name(norm) == "GroupNorm":
        return norm.weight is not None and norm.bias is not None
    return stock_name(norm) in _BATCH_NORMS and norm.running_var is not None


def stock_name(module: nn.Module) -> str | None:
    """Returns the name of the module's class, unless a user has changed what a call does."""
    cls = type(module)
    if not calls_only_forward(module):
        return None
    if cls.__module__.startswith("torch.nn."):
        return getattr(stock_class(module), "__name__", None)
    return cls.__name__ if cls.__module__.startswith(("torchvision.", "sceneops.")) else None
