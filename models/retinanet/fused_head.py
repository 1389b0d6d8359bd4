"""torchvision's RetinaNet head, on fused convolutions.

On a GPU a convolution takes as long for the smallest level as for one ten times its size. So the
levels after the first lie side by side in one map, and the zeros between them are their padding.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops._convolution import FusedConv2d


class FusedHead(nn.Module):
    """Gives maps of logits and of box deltas, channels-last and in `dtype`.

    The maps may have further channels at their end, and lack the last layers' biases: adding those
    would take a pass over every logit.

    Args:
        head: A head that `stock.is_stock_head` accepts.
        dtype: That of the convolutions.

    Raises:
        ValueError: Some weights do not fit `dtype`.
    """

    def __init__(self, head: Any, dtype: torch.dtype) -> None:
        super().__init__()
        classes, boxes = head.classification_head, head.regression_head
        self.classes, self.dtype = int(classes.num_classes), dtype
        self.logits = Tower(classes.conv, classes.cls_logits, dtype)
        self.deltas = Tower(boxes.conv, boxes.bbox_reg, dtype)

    def forward(self, features: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Returns each level's map of logits and of deltas. `head_regions` says where it lies."""
        first, rest = features[:1], features[1:]
        logits, deltas = [self.logits(first[0], first, None)], [self.deltas(first[0], first, None)]
        if len(rest) > 0:
            packed, gaps = pack(rest)
            logits += [self.logits(packed, rest, gaps)] * len(rest)
            deltas += [self.deltas(packed, rest, gaps)] * len(rest)
        return logits, deltas


class Tower(nn.Module):
    """`blocks`, and then the convolution `last` without its bias, which is kept in `bias`."""

    bias: Tensor

    def __init__(self, blocks: Any, last: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            (_GroupNormBlock if isinstance(x[1], nn.GroupNorm) else _Block)(x, dtype)
            for x in blocks
        )
        outputs = len(last.weight)
        # Both cuDNN and the selection load eight channels at once.
        self.last = FusedConv2d(last, dtype=dtype, out_channels=outputs + -outputs % 8)
        bias = last.weight.new_zeros(outputs) if last.bias is None else last.bias
        self.register_buffer("bias", widen(F.pad(bias, (0, self.last.out_channels - outputs))))

    def forward(self, x: Tensor, levels: list[Tensor], gaps: Tensor | None) -> Tensor:
        """Takes one level, or the map and the gaps that `pack` made of `levels`."""
        for block in self.blocks:
            x = block(x, levels, gaps)
        return self.last.product(x)


class _Block(nn.Module):
    """A convolution, any batch norm, and a ReLU."""

    def __init__(self, block: nn.Sequential, dtype: torch.dtype) -> None:
        super().__init__()
        conv: Any = block[0]
        norm = block[1] if len(block) == 3 else None
        self.conv = FusedConv2d(conv, norm, dtype=dtype, negative_slope=0.0)

    def forward(self, x: Tensor, levels: list[Tensor], gaps: Tensor | None) -> Tensor:
        return self.conv(x, gaps)


class _GroupNormBlock(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        conv, norm, _ = block
        self.conv = FusedConv2d(conv, dtype=dtype)
        self.groups, self.epsilon = norm.num_groups, float(norm.eps)
        self.register_buffer("weight", widen(norm.weight))
        self.register_buffer("bias", widen(norm.bias))

    def forward(self, x: Tensor, levels: list[Tensor], gaps: Tensor | None) -> Tensor:
        return _group_norm(self.conv(x), levels, self.groups, self.weight, self.bias, self.epsilon)


def widen(tensor: Tensor) -> Tensor:
    """Returns a copy in float32 at least, in which the detection operators take their numbers."""
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32), copy=True)


def head_regions(features: list[Tensor]) -> list[int]:
    """Returns the top, left, height and width of each level in its maps from a `FusedHead`."""
    return _regions(features[:1]) + _regions(features[1:])


def _regions(levels: list[Tensor]) -> list[int]:
    """The top, left, height and width of each level. The later ones stand beside the first."""
    regions: list[int] = []
    top, left = 0, 0
    for index, level in enumerate(levels):
        regions += [top, left, level.size(2), level.size(3)]
        if index == 0:
            left = level.size(3) + 1
        else:
            top = top + level.size(2) + 1
    return regions


# Tracing scripts these, so that a traced head reads the sizes of the levels at run time.


@torch.jit.script_if_tracing
def pack(levels: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Returns the packed map, and a residual with which a ReLU restores the zeros in its gaps."""
    return torch.ops.sceneops._pack_maps(levels, _regions(levels))


@torch.jit.script_if_tracing
def _group_norm(
    x: Tensor, levels: list[Tensor], groups: int, weight: Tensor, bias: Tensor, epsilon: float
) -> Tensor:
    regions = _regions(levels)
    return torch.ops.sceneops._group_norm_regions(x, regions, groups, weight, bias, epsilon)
