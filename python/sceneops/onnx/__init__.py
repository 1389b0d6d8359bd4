"""The operators as standard ONNX ones, which `torch.onnx.export` records in their place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _boxes, _sampling

__all__ = ["decompositions"]

# Each takes the arguments of the operator of that name.
_FORMS: dict[str, Callable[..., Tensor]] = {
    "nms": _boxes.nms,
    "batched_nms": _boxes.batched_nms,
    "roi_align": _boxes.roi_align,
    "multiscale_roi_align": _boxes.multiscale_roi_align,
    "cost_volume": _sampling.cost_volume,
    "warp": _sampling.warp,
    "deform_conv2d": _sampling.deform_conv2d,
    "_deformable_attention": _sampling.deformable_attention,
}


def decompositions() -> dict[Any, Callable[..., Tensor]]:
    """Returns the table with which `ExportedProgram.run_decompositions` prepares for ONNX.

    A module needs none: `torch.onnx.export` finds the standard forms by itself.
    """
    return {getattr(torch.ops.sceneops, name).default: form for name, form in _FORMS.items()}
