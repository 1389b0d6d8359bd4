"""The form of a model from transformers that `sceneops.export.optimize` gives.

The general rewriting cannot follow transformers' decorators, so it is applied part by part.
"""

import functools
import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from sceneops.export.optimize import optimize
from sceneops.export.optimize.runtime import half_linear

# Layers that give or take coordinates and scores, and so stay in float32.
_PRECISE = re.compile("bbox|class|score|sampling_offsets|query_pos|query_scale|ref_|reference")
_LEAST_HALF_WIDTH = 64


def make_fast(model: Any, dtype: torch.dtype, is_padded: bool) -> None:
    """Fuses the model's convolutions, and puts its large products in `dtype`, in place."""
    # transformers builds no mask for an attention that it does not know. That saves waiting to
    # learn that the mask is all ones, and allows the fastest kernels.
    attention = f"sceneops_{dtype}".replace(".", "_")
    AttentionInterface.register(attention, functools.partial(_attention, dtype=dtype))
    for module in model.modules():
        if isinstance(module, PreTrainedModel):
            module.loss_type = "ForObjectDetection"  # Or it warns when the tracer looks it over.
            if not is_padded:
                module.config._attn_implementation = attention
    for module in list(model.modules()):
        for key, child in list(module.named_children()):
            if type(child).__name__ == "FeatureListNet" and not child.concat:
                setattr(module, key, _Stages(child))
    _convert_children(model, dtype, has_own_attention=not is_padded)


def _convert_children(parent: nn.Module, dtype: torch.dtype, has_own_attention: bool) -> None:
    # What goes straight on to another product need not pass through float32.
    has_float_activation = any(isinstance(x, nn.PReLU) for x in parent.children())
    inner = ["fc1"] * (hasattr(parent, "fc2") and not has_float_activation)
    inner += ["q_proj", "k_proj", "v_proj"] * (has_own_attention and hasattr(parent, "o_proj"))
    for name, child in list(parent.named_children()):
        if _PRECISE.match(name.removeprefix("enc_")):
            continue
        if type(child) is nn.Linear:
            if dtype != torch.float32 and min(child.weight.shape) >= _LEAST_HALF_WIDTH:
                setattr(parent, name, _HalfLinear(child, dtype, widens=name not in inner))
        elif _is_convolutional(child):
            setattr(parent, name, optimize(child, dtype))
        else:
            _convert_children(child, dtype, has_own_attention)


def _is_convolutional(module: nn.Module) -> bool:
    """Whether it can be called, has convolutions, and is none of transformers' large parts."""
    parts = list(module.modules())
    return (
        type(module).forward is not nn.Module.forward
        and any(isinstance(x, nn.Conv2d) for x in parts)
        and not any(isinstance(x, nn.Linear) or hasattr(x, "config") for x in parts)
    )


class _Stages(nn.Module):
    """timm's `FeatureListNet`, as code that `optimize` can follow from end to end."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.stages = nn.ModuleList(network.values())
        self.are_returned = tuple(name in network.return_layers for name in network)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage, is_returned in zip(self.stages, self.are_returned, strict=True):
            x = stage(x)
            if is_returned:
                maps.append(x)
        return maps


class _HalfLinear(nn.Module):
    """A linear layer in a half type. Its result is float32 if it `widens`."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, widens: bool) -> None:
        super().__init__()
        self.widens = widens
        self.register_buffer("weight", layer.weight.detach().to(dtype))
        self.register_buffer("bias", None if layer.bias is None else layer.bias.detach().to(dtype))

    def forward(self, x: Tensor) -> Tensor:
        y = half_linear(x.to(self.weight.dtype), self.weight, self.bias)
        return y.float() if self.widens else y


def _attention(
    _module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    dtype: torch.dtype,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Attention in `dtype`, as transformers calls it. The result has the dtype of `value`."""
    result = _attend(query.to(dtype), key.to(dtype), value.to(dtype), attention_mask, scaling)
    return result.transpose(1, 2).contiguous().to(value.dtype), None


@torch.jit.script_if_tracing
def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    if not query.is_cuda:  # Most processors have no arithmetic in half types.
        query, key, value = query.float(), key.float(), value.float()
    if mask is not None and mask.is_floating_point():
        mask = mask.to(query.dtype)
    return F.scaled_dot_product_attention(query, key, value, mask, scale=scale)
