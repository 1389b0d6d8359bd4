"""Drop-in replacements for Deformable-DETR's `models/ops`, and for its compiled extension.

`im2col_step` is ignored throughout: it only splits the batch in the original.
"""

import torch
from torch import Tensor

from sceneops._attention import deformable_attention
from sceneops.compat._attention_layer import AttentionLayer

__all__ = [
    "MSDeformAttn",
    "MSDeformAttnFunction",
    "ms_deform_attn_backward",
    "ms_deform_attn_core_pytorch",
    "ms_deform_attn_forward",
]


def ms_deform_attn_forward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    im2col_step: int = 64,
) -> Tensor:
    """Runs `sceneops.deformable_attention` with the extension's arguments.

    Args:
        value: (B, S, M, D) features of all levels, for M heads.
        spatial_shapes: (L, 2) heights and widths. If they are on a GPU, the call waits for it.
        level_start_index: (L,) first rows of the levels in `value`.
        sampling_loc: (B, Q, M, L, P, 2) x and y, where 0 and 1 are a level's outer edges.
        attn_weight: (B, Q, M, L, P) weights.
        im2col_step: Ignored.

    Returns:
        The (B, Q, M * D) weighted sums.
    """
    return deformable_attention(
        value, spatial_shapes, sampling_loc, attn_weight, starts=level_start_index
    )


def ms_deform_attn_backward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    grad_output: Tensor,
    im2col_step: int = 64,
) -> list[Tensor]:
    """Returns the gradients of `value`, `sampling_loc` and `attn_weight`, given the result's."""
    for_value, for_locations, for_weights = torch.ops.sceneops._deformable_attention_backward(
        grad_output,
        value,
        sampling_loc,
        attn_weight,
        None,
        spatial_shapes,
        None,
        False,
        [True, True],
    )
    return [for_value, for_locations, for_weights]


def ms_deform_attn_core_pytorch(
    value: Tensor,
    value_spatial_shapes: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """`ms_deform_attn_forward` without the levels' starts. The shapes may be a list of pairs."""
    return deformable_attention(value, value_spatial_shapes, sampling_locations, attention_weights)


class MSDeformAttnFunction:
    """Has the original's `apply`. It is no `autograd.Function`, as TorchScript cannot save one."""

    @staticmethod
    def apply(
        value: Tensor,
        value_spatial_shapes: Tensor,
        value_level_start_index: Tensor,
        sampling_locations: Tensor,
        attention_weights: Tensor,
        im2col_step: int = 64,
    ) -> Tensor:
        """Runs `ms_deform_attn_forward`, which is differentiable."""
        return ms_deform_attn_forward(
            value,
            value_spatial_shapes,
            value_level_start_index,
            sampling_locations,
            attention_weights,
        )


class MSDeformAttn(AttentionLayer):
    """Deformable-DETR's attention layer, with its initialisation and checkpoint keys.

    Args:
        d_model: The number of channels, C.
        n_levels: The number of feature maps, L.
        n_heads: The number of heads, which must divide `d_model`.
        n_points: The number of samples for each head and level.
    """

    def __init__(
        self, d_model: int = 256, n_levels: int = 4, n_heads: int = 8, n_points: int = 4
    ) -> None:
        super().__init__(d_model, d_model, n_heads, n_levels, n_points)
        self.im2col_step = 64
        self.d_model = d_model
        self.n_levels = n_levels
        self.n_heads = n_heads
        self.n_points = n_points
        self._reset_parameters()

    def forward(
        self,
        query: Tensor,
        reference_points: Tensor,
        input_flatten: Tensor,
        input_spatial_shapes: Tensor,
        input_level_start_index: Tensor,
        input_padding_mask: Tensor | None = None,
    ) -> Tensor:
        """Attends to the features around each query's reference point.

        Args:
            query: (B, Q, C) queries.
            reference_points: (B, Q, L, 2) x and y from 0 to 1, or (B, Q, L, 4) centres and sizes.
            input_flatten: (B, S, C) features of all levels.
            input_spatial_shapes: (L, 2) heights and widths.
            input_level_start_index: (L,) first rows of the levels.
            input_padding_mask: An optional (B, S) mask, which is true for padding.

        Returns:
            The (B, Q, C) results.
        """
        return self._attend(
            query,
            reference_points,
            input_flatten,
            input_spatial_shapes,
            input_level_start_index,
            input_padding_mask,
        )
