"""Drop-in replacements for the `correlation` module of sniklaus' PWC-Net and LiteFlowNet."""

import torch
from torch import Tensor, nn

from sceneops._correlation import cost_volume

__all__ = ["FunctionCorrelation", "ModuleCorrelation"]


def FunctionCorrelation(
    tenOne: Tensor | None = None,
    tenTwo: Tensor | None = None,
    intStride: int | None = None,
    tenFirst: Tensor | None = None,
    tenSecond: Tensor | None = None,
    tensorFirst: Tensor | None = None,
    tensorSecond: Tensor | None = None,
) -> Tensor:
    """Returns the mean product over the channels of two (N, C, H, W) maps, for each shift.

    Args:
        tenOne: The first map.
        tenTwo: The second.
        intStride: With None, PWC-Net's 9x9 shifts. Otherwise LiteFlowNet's 7x7, with this step
            both between shifts and between the result's pixels.
        tenFirst: An earlier name for `tenOne`.
        tenSecond: An earlier name for `tenTwo`.
        tensorFirst: The earliest name for `tenOne`.
        tensorSecond: The earliest name for `tenTwo`.
    """
    first = _only([tenOne, tenFirst, tensorFirst], "tenOne")
    second = _only([tenTwo, tenSecond, tensorSecond], "tenTwo")
    if intStride is None:
        return cost_volume(first, second, 4)
    if intStride < 1:
        raise ValueError(f"intStride must be positive, but got {intStride}")
    if not torch.jit.is_tracing() and first.shape != second.shape:
        raise ValueError(
            f"the maps must have one shape, but got {list(first.shape)} and {list(second.shape)}"
        )
    return cost_volume(
        first[..., ::intStride, ::intStride], second[..., ::intStride, ::intStride], 3
    )


def _only(spellings: list[Tensor | None], name: str) -> Tensor:
    given: list[Tensor] = []
    for each in spellings:
        if each is not None:
            given.append(each)
    if len(given) != 1:
        raise TypeError(f"FunctionCorrelation needs {name} once, under any of its names")
    return given[0]


class ModuleCorrelation(nn.Module):
    """`FunctionCorrelation` as a module."""

    def forward(self, tenOne: Tensor, tenTwo: Tensor, intStride: int | None = None) -> Tensor:
        """Returns `FunctionCorrelation(tenOne, tenTwo, intStride)`."""
        return FunctionCorrelation(tenOne, tenTwo, intStride)
