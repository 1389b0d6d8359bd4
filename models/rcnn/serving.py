"""The form of FasterRCNN that `sceneops.export.optimize` gives."""

import contextlib
import copy
from typing import Any

import torch
from torch import Tensor, nn

from sceneops._convolution import with_weight
from sceneops.export.optimize import optimize

from ..retinanet.fused_head import Tower, pack, widen
from ..retinanet.serving import is_wholly_fused, serving_backbone
from ..retinanet.stock import has_only_stock_parts, is_tower, stock_name


def serving_form(model: Any, dtype: torch.dtype) -> nn.Module:
    """Returns an inference-only `FasterRCNN` whose parts are optimised. `model` is not changed."""
    own_dtype = model.like.dtype
    if getattr(model, "_is_serving_form", False):
        return model
    backbone, channels, map_dtype = serving_backbone(model.backbone, dtype, own_dtype)
    heads = {}
    for name in ("box", "mask") if model.masks else ("box",):
        head, predictor = (getattr(model.roi_heads, f"{name}_{x}") for x in ("head", "predictor"))
        heads[f"{name}_head"] = _optimized(head, dtype, own_dtype)
        # The box predictor is small, and its deltas and scores are worth their precision.
        heads[f"{name}_predictor"] = _Cast(
            predictor if name == "box" else optimize(predictor, dtype), own_dtype
        )
    return _replaced(
        model,
        _is_serving_form=True,
        backbone=backbone,
        channels=channels,
        like=model.like.to(map_dtype),
        rpn=_serving_rpn(model.rpn, dtype, own_dtype),
        roi_heads=_replaced(model.roi_heads, **heads),
    )


def _serving_rpn(rpn: Any, dtype: torch.dtype, own_dtype: torch.dtype) -> nn.Module:
    head = rpn.head
    if _is_stock_head(head):
        # As in the general rewriting, weights that are not float32 keep their dtype.
        with contextlib.suppress(ValueError):
            fused = _FusedHead(head, dtype if own_dtype == torch.float32 else own_dtype)
            bias, cells = fused.tower.bias, widen(rpn.cell_anchors)
            biases = {"logit_bias": bias.clone(), "delta_bias": bias[fused.anchors :].clone()}
            return _replaced(rpn, head=fused, cell_anchors=cells, **biases)
    return _replaced(rpn, head=_CastEach(optimize(head, dtype), own_dtype))


def _is_stock_head(head: Any) -> bool:
    return stock_name(head) == "RPNHead" and all(
        is_tower(head.conv, last) and last.kernel_size == (1, 1) and last.bias is not None
        for last in (head.cls_logits, head.bbox_pred)
    )


class _FusedHead(nn.Module):
    """An `RPNHead` on packed levels, as `FusedHead` is. One layer gives logits and then deltas.

    Raises:
        ValueError: Some weights do not fit `dtype`.
    """

    def __init__(self, head: Any, dtype: torch.dtype) -> None:
        super().__init__()
        logits, deltas = head.cls_logits, head.bbox_pred
        self.anchors = len(logits.weight)
        weight = torch.cat([logits.weight, deltas.weight])
        last = with_weight(logits, weight, torch.cat([logits.bias, deltas.bias]))
        self.tower = Tower(head.conv, last, dtype)

    def forward(self, features: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        first, rest = features[:1], features[1:]
        logits = [self.tower(first[0], first, None)]
        deltas = [logits[0][:, self.anchors :]]
        if len(rest) > 0:
            packed, gaps = pack(rest)
            both = self.tower(packed, rest, gaps)
            logits += [both] * len(rest)
            deltas += [both[:, self.anchors :]] * len(rest)
        return logits, deltas


class _Cast(nn.Module):
    """Gives a module the dtype of its own weights, where the maps before it are in a half type."""

    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.module, self.dtype = module, dtype

    def forward(self, x: Tensor):  # type: ignore[no-untyped-def]
        return self.module(x.to(self.dtype))


class _CastEach(_Cast):
    def forward(self, x: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:  # type: ignore[override]
        return self.module([level.to(self.dtype).contiguous() for level in x])


def _optimized(head: nn.Module, dtype: torch.dtype, own_dtype: torch.dtype) -> nn.Module:
    fused = optimize(head, dtype)
    takes_any_dtype = has_only_stock_parts(head) and is_wholly_fused(fused)
    return fused if takes_any_dtype else _Cast(fused, own_dtype)


def _replaced(module: nn.Module, **attributes: Any) -> nn.Module:
    """A shallow copy with these attributes."""
    result = copy.copy(module)
    result._modules, result._buffers = dict(module._modules), dict(module._buffers)
    for name, value in attributes.items():
        setattr(result, name, value)
    return result
