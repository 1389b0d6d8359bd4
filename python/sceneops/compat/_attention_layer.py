"""What the attention layers of Deformable-DETR and mmcv have in common."""

import math

import torch
from torch import Tensor, nn

from sceneops._attention import deformable_attention
from sceneops.compat._arguments import on_device_of


class AttentionLayer(nn.Module):
    """The four linear layers around `deformable_attention`, under the names in checkpoints."""

    def __init__(self, width: int, value_width: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        if min(width, value_width, heads, levels, points) < 1:
            raise ValueError(
                "the numbers of channels, value channels, heads, levels and points must be "
                f"positive, but got {width}, {value_width}, {heads}, {levels} and {points}"
            )
        for channels in width, value_width:
            if channels % heads != 0:
                raise ValueError(f"{channels} channels cannot be divided among {heads} heads")
        self._sizes = heads, levels, points
        # In the originals' order, so that a seed gives their weights.
        self.sampling_offsets = nn.Linear(width, heads * levels * points * 2)
        self.attention_weights = nn.Linear(width, heads * levels * points)
        self.value_proj = nn.Linear(width, value_width)
        self.output_proj = nn.Linear(value_width, width)

    @torch.no_grad()
    def _reset_parameters(self) -> None:
        """Points each head in a direction of its own, with point i on a square of radius i + 1."""
        heads, levels, points = self._sizes
        angles = torch.arange(heads, dtype=torch.float32) * (2 * math.pi / heads)
        directions = torch.stack([angles.cos(), angles.sin()], 1)
        directions /= directions.abs().amax(1, keepdim=True)
        offsets = directions[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.sampling_offsets.bias.copy_(offsets.expand(-1, levels, -1, -1).flatten())
        for parameter in self.sampling_offsets.weight, *self.attention_weights.parameters():
            parameter.zero_()
        for projection in self.value_proj, self.output_proj:
            nn.init.xavier_uniform_(projection.weight)
            projection.bias.zero_()

    def _attend(
        self,
        query: Tensor,
        references: Tensor,
        features: Tensor,
        shapes: Tensor,
        starts: Tensor | None,
        is_padding: Tensor | None,
    ) -> Tensor:
        """Gives (B, Q, C) results for (B, Q, C) queries and (B, S, C) features."""
        if not isinstance(shapes, Tensor) or not (starts is None or isinstance(starts, Tensor)):
            raise TypeError("the levels' shapes and start indices must be integer tensors")
        heads, levels, points = self._sizes
        value = self.value_proj(features)
        if is_padding is not None:
            value = value.masked_fill(is_padding[..., None], 0.0)
        offsets = self.sampling_offsets(query).unflatten(-1, [heads, levels, points, 2])
        weights = self.attention_weights(query).unflatten(-1, [heads, levels * points]).softmax(-1)
        result = deformable_attention(
            value.unflatten(-1, [heads, -1]),
            shapes,
            _locate(references, offsets, shapes, points),
            weights.unflatten(-1, [levels, points]),
            starts=starts,
        )
        return self.output_proj(result)


def _locate(references: Tensor, offsets: Tensor, shapes: Tensor, points: int) -> Tensor:
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript needs a separate `if`.
        if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():  # It takes no scripted cast.
            return _locations.__wrapped__(references, offsets, shapes, points)
    return _locations(references, offsets, shapes, points)


@torch.jit.script_if_tracing
def _locations(references: Tensor, offsets: Tensor, shapes: Tensor, points: int) -> Tensor:
    """Adds (B, Q, M, L, P, 2) offsets to (B, Q, L, 2) points or (B, Q, L, 4) centres and sizes."""
    levels = offsets.size(3)
    if shapes.dim() != 2 or shapes.size(0) != levels or shapes.size(1) != 2:
        raise ValueError(
            f"spatial_shapes must have shape (L, 2) for the layer's {levels} levels, "
            f"but got {list(shapes.shape)}"
        )
    if (
        references.dim() != 4
        or references.size(2) not in [1, levels]
        or references.size(3) not in [2, 4]
    ):
        raise ValueError(
            f"reference_points must have shape (B, Q, L, 2 or 4) for the layer's {levels} levels, "
            f"but got {list(references.shape)}"
        )
    # float16 would move a location in steps of a tenth of a pixel, and bfloat16 of most of one.
    dtype = torch.promote_types(offsets.dtype, torch.float32)
    references, offsets = references[:, :, None, :, None].to(dtype), offsets.to(dtype)
    if references.size(5) == 2:
        return references + offsets / on_device_of(offsets, shapes).flip(1)[:, None]
    return references[..., :2] + offsets * (references[..., 2:] * (0.5 / points))
