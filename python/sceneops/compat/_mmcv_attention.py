"""The deformable attention of `sceneops.compat.mmcv`."""

from typing import Any

from torch import Tensor, nn

from sceneops.compat._attention_layer import AttentionLayer
from sceneops.compat.deformable_detr import MSDeformAttnFunction, ms_deform_attn_core_pytorch

# mmcv took these two over with their arguments.
MultiScaleDeformableAttnFunction = MSDeformAttnFunction
multi_scale_deformable_attn_pytorch = ms_deform_attn_core_pytorch


class MultiScaleDeformableAttention(AttentionLayer):
    """mmcv's attention layer, with its initialisation and checkpoint keys. It cannot be scripted.

    Args:
        embed_dims: The number of channels, C.
        num_heads: The number of heads, which must divide `embed_dims`.
        num_levels: The number of feature maps, L.
        num_points: The number of samples for each head and level.
        im2col_step: Ignored: it only splits the batch in mmcv.
        dropout: The probability of dropout, which comes before the residual.
        batch_first: Whether queries and values are (B, N, C) instead of (N, B, C).
        norm_cfg: Stored and not used, as in mmcv.
        init_cfg: The same.
        value_proj_ratio: The number of value channels, as a multiple of C.
    """

    def __init__(
        self,
        embed_dims: int = 256,
        num_heads: int = 8,
        num_levels: int = 4,
        num_points: int = 4,
        im2col_step: int = 64,
        dropout: float = 0.1,
        batch_first: bool = False,
        norm_cfg: dict[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
        value_proj_ratio: float = 1.0,
    ) -> None:
        value_dims = int(embed_dims * value_proj_ratio)
        super().__init__(embed_dims, value_dims, num_heads, num_levels, num_points)
        self.embed_dims = embed_dims
        self.num_heads = num_heads
        self.num_levels = num_levels
        self.num_points = num_points
        self.im2col_step = im2col_step
        self.dropout = nn.Dropout(dropout)
        self.batch_first = batch_first
        self.norm_cfg = norm_cfg
        self.init_cfg = init_cfg
        self.init_weights()

    def init_weights(self) -> None:
        """Initialises the parameters as mmcv does."""
        self._reset_parameters()
        self.is_init = True  # Or a parent from mmengine would do it again, over loaded weights.

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        identity: Tensor | None = None,
        query_pos: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        reference_points: Tensor | None = None,
        spatial_shapes: Tensor | None = None,
        level_start_index: Tensor | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Attends to the values around each query's reference point, and adds the residual.

        Args:
            query: (Q, B, C) queries, or (B, Q, C) with `batch_first`.
            key: Ignored.
            value: The S features of all levels, laid out as `query`, which is their default.
            identity: The residual. By default it is `query`.
            query_pos: An optional encoding to add to `query`.
            key_padding_mask: An optional (B, S) mask, which is true for padding.
            reference_points: (B, Q, L, 2) x and y from 0 to 1, or (B, Q, L, 4) centres and sizes.
            spatial_shapes: (L, 2) heights and widths.
            level_start_index: Optional (L,) first rows of the levels.
            **kwargs: Ignored, but for `residual`, which is mmcv's older name for `identity`.

        Returns:
            A tensor of the shape of `query`.
        """
        if reference_points is None or spatial_shapes is None:
            raise TypeError("the attention needs reference_points and spatial_shapes")
        if identity is None:
            identity = kwargs.get("residual")
        elif "residual" in kwargs:
            raise TypeError("the attention takes identity or its older name, residual, not both")
        identity = query if identity is None else identity
        value = query if value is None else value
        query = query if query_pos is None else query + query_pos
        if not self.batch_first:
            query, value = query.transpose(0, 1), value.transpose(0, 1)
        result = self._attend(
            query, reference_points, value, spatial_shapes, level_start_index, key_padding_mask
        )
        return self.dropout(result if self.batch_first else result.transpose(0, 1)) + identity
