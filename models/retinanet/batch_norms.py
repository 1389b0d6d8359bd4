"""Gives a backbone's batch norms the epsilon that their weights were trained with."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_DEFAULT_EPSILON = 1e-5


class _FrozenBatchNorm(nn.BatchNorm2d):
    """A batch norm with fixed statistics, for an epsilon of 0, which `BatchNorm2d` refuses.

    Like torchvision's, its state dict has no `num_batches_tracked`, so the keys alone show that it
    is frozen.
    """

    _version = 1  # So that `BatchNorm2d` does not miss the count.

    def forward(self, x: Tensor) -> Tensor:
        return torch.batch_norm(
            x,
            self.weight,
            self.bias,
            self.running_mean,
            self.running_var,
            training=False,
            momentum=0.0,
            eps=self.eps,
            cudnn_enabled=torch.backends.cudnn.enabled,
        )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        state_dict.pop(f"{prefix}num_batches_tracked", None)
        nn.Module._load_from_state_dict(self, state_dict, prefix, *arguments)


def get_epsilon(backbone: nn.Module) -> float | None:
    """Returns the epsilon that all the batch norms share, if there is one."""
    epsilons = {layer.eps for layer in _batch_norms(backbone)}
    return epsilons.pop() if len(epsilons) == 1 else None


def set_epsilon(backbone: nn.Module, epsilon: float) -> None:
    """Sets the epsilon of every batch norm in place. With 0, their statistics are frozen too."""
    for layer in _batch_norms(backbone):
        layer.eps = epsilon
        if type(layer) in (nn.BatchNorm2d, _FrozenBatchNorm):
            # In place, because an optimizer or a hook may hold the layer.
            layer.__class__ = nn.BatchNorm2d if epsilon else _FrozenBatchNorm
            layer.register_buffer("num_batches_tracked", layer.num_batches_tracked, epsilon > 0)


def infer_epsilon(weights: Mapping[str, Any], prefix: str, is_coco: bool) -> float | None:
    """Infers the epsilon of torchvision's `resnet50_fpn` weights, or None without batch norms.

    Frozen layers have no `num_batches_tracked`. Their epsilon is 0 in the COCO weights but 1e-5 in
    an ImageNet backbone, so frozen weights raise `ValueError` unless their head `is_coco`'s.
    """
    layers = [
        key.removesuffix("running_var")
        for key in weights
        if key.startswith(f"{prefix}backbone.") and key.endswith(".running_var")
    ]
    if not layers:
        return None
    # Nothing can have been trained with a variance and an epsilon that are both 0.
    if any(
        f"{layer}num_batches_tracked" in weights or weights[f"{layer}running_var"].min() <= 0
        for layer in layers
    ):
        return _DEFAULT_EPSILON
    if is_coco:
        return 0.0
    raise ValueError(
        "the weights have frozen batch norms, whose epsilon they do not record; give "
        "epsilon=0 (--epsilon 0 to sceneops export) if they were tuned from torchvision's COCO "
        "weights, or 1e-5 if they were trained from an ImageNet backbone"
    )


def _batch_norms(backbone: nn.Module) -> list[Any]:
    return [x for x in backbone.modules() if hasattr(x, "running_var") and hasattr(x, "eps")]
