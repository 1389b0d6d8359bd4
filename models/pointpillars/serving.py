"""PointPillars for inference only: folded batch norms, and fused channels-last layers.

The voxel detectors share all but the encoder.
"""

from typing import Any

import torch
from torch import Tensor, nn

from sceneops._convolution import FusedConv2d, join_channels, with_weight

from .boxes import detect
from .encoders import as_batch


def _fused(layers: Any, dtype: torch.dtype) -> list[FusedConv2d]:
    """Fuses each convolution of a sequence with the batch norm and the ReLU that follow it."""
    pairs = zip(layers[::3], layers[1::3], strict=True)
    return [FusedConv2d(conv, norm, dtype=dtype, negative_slope=0) for conv, norm in pairs]


class FoldedEncoder(nn.Module):
    """Maps points to the channels-last canvas in `dtype`, as the PointPillars `model` would."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        super().__init__()
        encoder, self.point_columns = model.voxel_encoder, model.point_columns
        weight, bias, self.max_points, self.max_pillars, self.legacy = encoder.folded()
        self.weight, self.bias = nn.Buffer(weight.detach()), nn.Buffer(bias.detach().to(dtype))
        self.voxel_size, self.point_range = encoder.voxel_size, encoder.point_range

    def forward(self, points: Tensor) -> Tensor:
        """Returns the canvas."""
        return torch.ops.sceneops._encode_pillars(
            as_batch("PointPillars", points, self.point_columns),
            self.weight,
            self.bias,
            self.voxel_size,
            self.point_range,
            self.max_points,
            self.max_pillars,
            self.legacy,
        )


class FusedTrunk(nn.Module):
    """A `Backbone` and its `Neck`, in `dtype`."""

    def __init__(self, backbone: Any, neck: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(*_fused(x, dtype)) for x in backbone.blocks)
        deblocks: list[Any] = [_fused(x, dtype)[0] for x in neck.deblocks]
        self.deblocks = nn.ModuleList(deblocks)
        self.upscales = [x.upscale for x in deblocks]
        shifts = [
            x.weight.new_zeros(x.out_channels) if x.bias is None else x.bias for x in deblocks
        ]
        self.neck_bias = nn.Buffer(torch.cat(shifts))

    def forward(self, maps: Tensor) -> Tensor:
        """Returns the neck's channels-last map for a canvas."""
        products = []
        for block, deblock in zip(self.blocks, self.deblocks):  # noqa: B905 - TorchScript
            maps = block(maps)
            products.append(deblock.product(maps))  # type: ignore[operator]
        # The neck's bias and ReLU need one pass, which also unfolds and joins its maps.
        return join_channels(products, maps.dtype, 1, self.neck_bias, 0.0, self.upscales)


class ServedAnchorDetector(nn.Module):
    """What `optimize` makes of a `PointPillars` or a `SECOND` that has its own layers.

    Args:
        model: That model, in eval mode.
        encoder: Maps points to the canvas.
        anchor_range: The range at whose cells' centres the anchors stand.
        dtype: That of the canvas and the convolutions. Points, the encoder's sums and the results
            stay float32.
    """

    def __init__(
        self, model: Any, encoder: nn.Module, anchor_range: list[float], dtype: torch.dtype
    ) -> None:
        super().__init__()
        self._padded_inputs, self._output_names = model._padded_inputs, model._output_names
        self.anchors, self.anchor_range = model.anchors, anchor_range
        self.class_count, self.candidates = model.class_count, model.candidates
        self.score_threshold = model.score_threshold
        self.nms_threshold = model.nms_threshold
        self.max_detections = model.max_detections

        self.encoder, self.trunk = encoder, FusedTrunk(model.backbone, model.neck, dtype)
        heads: list[Any] = list(model.bbox_head.children())
        joined = with_weight(heads[0], torch.cat([x.weight for x in heads]))
        self.head = FusedConv2d(joined, dtype=dtype)
        self.head_bias = nn.Buffer(torch.cat([x.bias.detach() for x in heads]))
        self.head_channels = [x.out_channels for x in heads]

    @torch.jit.export
    def head_maps(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As the model's `head_maps`."""
        maps = self._split(self._head_product(points) + self.head_bias[:, None, None])
        return maps[0].contiguous(), maps[1].contiguous(), maps[2].contiguous()

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """As the model's `forward`."""
        return detect(
            self._split(self._head_product(points)),
            self.anchors,
            self.class_count,
            self.anchor_range,
            self.candidates,
            self.score_threshold,
            self.nms_threshold,
            self.max_detections,
            self.head_bias,
        )

    def _head_product(self, points: Tensor) -> Tensor:
        return self.head(self.trunk(self.encoder(points)))

    def _split(self, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        parts = maps.split(self.head_channels, dim=1)
        return parts[0], parts[1], parts[2]
