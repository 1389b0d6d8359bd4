"""Multi-scale deformable attention."""

import torch
from torch import Tensor

import sceneops._library  # noqa: F401 - It defines the operators.
from sceneops._numbers import has_onnx_form
from sceneops.onnx import _sampling as forms

__all__ = ["deformable_attention"]


@has_onnx_form(forms.deformable_attention)
def _attend(
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    sizes: list[int] | None,
    shapes: Tensor | None,
    starts: Tensor | None,
    points: list[int] | None,
    discrete: bool,
) -> Tensor:
    output: Tensor = torch.ops.sceneops._deformable_attention(
        value, locations, weights, sizes, shapes, starts, points, discrete
    )
    return output


def deformable_attention(
    value: Tensor,
    shapes: Tensor | list[tuple[int, int]],
    locations: Tensor,
    weights: Tensor,
    points: list[int] | None = None,
    starts: Tensor | None = None,
    discrete: bool = False,
) -> Tensor:
    """Samples several levels of features bilinearly, and sums the samples with their weights.

    Args:
        value: (B, S, M, D) features for M heads: the levels one after another, each row by row.
        shapes: Each level's height and width, as pairs or as an (L, 2) integer tensor. Their areas
            must add up to S. A CUDA tensor synchronises, but only the first time that it is seen.
        locations: (B, Q, M, L, P, 2) x and y, where 0 and 1 are a level's outer edges. What lies
            outside counts as zero. Keep them float32 beside half values.
        weights: (B, Q, M, L, P) weights, which are used as they are.
        points: Each level's own number of points. One axis of their sum then stands for L and P.
        starts: (L,) each level's first row in `value`. It is only checked.
        discrete: Whether to read one pixel, as D-FINE's method of that name does.

    Returns:
        (B, Q, M * D) sums in the dtype of `value`, differentiable in `value`, `locations` and
        `weights`.
    """
    if isinstance(shapes, Tensor):
        return _attend(value, locations, weights, None, shapes, starts, points, discrete)
    sizes: list[int] = []
    for height, width in shapes:
        sizes.extend([height, width])
    return _attend(value, locations, weights, sizes, None, starts, points, discrete)
