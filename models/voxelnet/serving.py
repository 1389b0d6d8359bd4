"""SECOND and CenterPoint for inference only, in steps of fixed shape that fit one CUDA graph."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops import voxelize_padded
from sceneops._convolution import FusedConv2d, aligned_channels, scale_and_shift, with_weight
from sceneops._layers import is_as_built
from sceneops.compat import spconv

from ..pointpillars.encoders import as_batch, without_bad_points
from ..pointpillars.serving import FusedTrunk
from .center_boxes import BOX_MAPS, CenterDetector, pick
from .encoders import STRIDE, MeanEncoder


def has_own_layers(model: Any) -> bool:
    """Returns whether a SECOND or a CenterPoint is float32, and has no changed layer or hook."""
    layers = {name: x for name, x in model.named_children() if not isinstance(x, MeanEncoder)}
    return (
        bool(model._padded_inputs)  # It is no subclass, and its own steps see the points.
        and "head_maps" not in vars(model)
        and is_as_built(nn.ModuleDict(layers), lambda: nn.ModuleDict(model._new_layers()))
        and all(x.dtype == torch.float32 for x in model.parameters())
    )


@torch.jit.script_if_tracing
def _sites(cells: Tensor) -> Tensor:
    """Returns rows of b, z, y, x for (B, V, 3) cells."""
    rows = cells.flatten(0, 1)
    clouds = torch.arange(rows.size(0), dtype=rows.dtype, device=rows.device) // cells.size(1)
    return torch.cat([clouds[:, None], rows], dim=1)


class FusedEncoder(nn.Module):
    """A `MeanEncoder` and a `SparseEncoder`, which give a channels-last canvas in `dtype`."""

    def __init__(self, grid: Any, encoder: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.name, self.point_columns = grid.name, grid.point_columns
        self.voxel_size, self.point_range = grid.voxel_size, grid.point_range
        self.max_points, self.max_voxels = grid.max_points, grid.max_voxels[1]
        layers = spconv.SparseSequential(
            encoder.conv_input, encoder.encoder_layers, encoder.conv_out
        )
        self.backbone = spconv.FusedBackbone(
            layers.eval(), grid.point_columns, encoder.sparse_shape, dtype=dtype
        )

    def forward(self, points: Tensor) -> Tensor:
        """Returns the canvas."""
        clouds = without_bad_points(as_batch(self.name, points, self.point_columns))
        voxels, cells, num_points, _, _ = voxelize_padded(
            clouds, self.voxel_size, self.point_range, self.max_points, self.max_voxels
        )
        counts = num_points.flatten()
        means = voxels.flatten(0, 1).sum(dim=1) / counts[:, None]  # NaN in the masked rows.
        return self.backbone(means, _sites(cells), clouds.size(0), counts > 0)


def _first_layers(branches: list[Any], dtype: torch.dtype) -> FusedConv2d:
    """Returns the first layers of the head's `branches` side by side."""
    layers = [branch[0] for branch in branches]
    conv = with_weight(layers[0].conv, torch.cat([x.conv.weight for x in layers]))
    scales, shifts = zip(*(scale_and_shift(x.bn) for x in layers), strict=True)
    return FusedConv2d(conv, (torch.cat(scales), torch.cat(shifts)), dtype=dtype, negative_slope=0)


class FusedHeatmaps(nn.Module):
    """All tasks' heat maps in two convolutions, of which the second is block-diagonal."""

    def __init__(self, heads: list[Any], dtype: torch.dtype) -> None:
        super().__init__()
        lasts = [head.heatmap[1] for head in heads]
        self.tasks, self.classes = len(heads), max(len(x.weight) for x in lasts)
        filters = lasts[0].weight
        weight = filters.new_zeros(self.tasks, self.classes, self.tasks, *filters.shape[1:])
        bias = weight.new_full((self.tasks, self.classes, 1, 1), -math.inf)
        for task, last in enumerate(lasts):
            weight[task, : len(last.weight), task] = last.weight
            bias[task, : len(last.weight), 0, 0] = last.bias
        self.first = _first_layers([head.heatmap for head in heads], dtype)
        self.second = FusedConv2d(
            with_weight(lasts[0], weight.flatten(2, 3).flatten(0, 1)),
            dtype=dtype,
            out_channels=aligned_channels(self.tasks * self.classes, dtype),
        )
        self.bias = nn.Buffer(bias.detach().flatten(0, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Returns float32 logits, as `stack_heatmaps` lays them out."""
        products = self.second(self.first(features))[:, : self.tasks * self.classes]
        return (products + self.bias).unflatten(1, (self.tasks, self.classes)).contiguous()


class FusedBoxBranches(nn.Module):
    """All tasks' other branches, which detection needs only at the picked cells."""

    def __init__(self, heads: list[Any], dtype: torch.dtype) -> None:
        super().__init__()
        self.names = [name for name in BOX_MAPS if hasattr(heads[0], name)]
        branches = [getattr(head, name) for head in heads for name in self.names]
        self.sizes = [len(x[1].weight) for x in branches[: len(self.names)]]
        first: Any = _first_layers(branches, dtype)

        def by_task(tensor: Tensor) -> Any:
            channels_last = tensor.detach().movedim(1, -1) if tensor.dim() > 1 else tensor.detach()
            return nn.Buffer(channels_last.contiguous().unflatten(0, (len(heads), -1)))

        self.first_weight, self.first_bias = by_task(first.weight), by_task(first.bias.float())
        self.second_weight = by_task(torch.cat([x[1].weight for x in branches]))
        self.second_bias = by_task(torch.cat([x[1].bias for x in branches]))

    def forward(self, features: Tensor, picks: Tensor, classes: int) -> Tensor:
        """Returns float32 values, as `gather_values` lays them out."""
        first, second = (self.first_weight, self.first_bias), (self.second_weight, self.second_bias)
        return torch.ops.sceneops._center_branches(
            features, picks, classes, *first, *second, self.sizes
        )

    def maps(self, features: Tensor, task: int) -> dict[str, Tensor]:
        """Returns a task's whole maps, in float32."""

        def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            return F.conv2d(x.float(), weight.movedim(-1, 1).float(), bias, padding=1)

        hidden = convolve(features, self.first_weight[task], self.first_bias[task]).relu()
        seconds = (x[task].split(self.sizes) for x in (self.second_weight, self.second_bias))
        maps = map(convolve, hidden.chunk(len(self.sizes), dim=1), *seconds)
        return dict(zip(self.names, maps, strict=True))


class ServedCenterPoint(CenterDetector):
    """What `optimize` makes of a `CenterPoint` that has its own layers.

    Args:
        model: That model, in eval mode.
        dtype: That of the convolutions and the maps between them. Points, sums and the results stay
            float32.
    """

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        super().__init__()
        for name in ("_padded_inputs", "_output_names", *CenterDetector.__annotations__):
            setattr(self, name, getattr(model, name))
        self.encoder = FusedEncoder(model.pts_voxel_encoder, model.pts_middle_encoder, dtype)
        self.trunk = FusedTrunk(model.pts_backbone, model.pts_neck, dtype)
        shared, heads = model.pts_bbox_head.shared_conv, list(model.pts_bbox_head.task_heads)
        self.shared = FusedConv2d(shared.conv, shared.bn, dtype=dtype, negative_slope=0)
        self.heatmaps, self.branches = FusedHeatmaps(heads, dtype), FusedBoxBranches(heads, dtype)
        # The branches run for spare picks too, so there are no more than a map can give.
        columns, rows, _ = model.pts_voxel_encoder.grid_size
        pairs = rows * columns // STRIDE**2 * self.heatmaps.classes
        self.candidates = min(model.candidates, pairs)

    def head_maps(self, points: Tensor) -> list[dict[str, Tensor]]:
        """As `CenterPoint.head_maps`."""
        features = self._features(points)
        heatmaps = self.heatmaps(features)
        return [
            self.branches.maps(features, task) | {"heatmap": heatmaps[:, task, :size]}
            for task, size in enumerate(self.task_sizes)
        ]

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """As `CenterPoint.forward`."""
        features = self._features(points)
        heatmaps = self.heatmaps(features)
        picks = pick(heatmaps, self.candidates)
        return self._detect(heatmaps, picks, self.branches(features, picks, self.heatmaps.classes))

    def _features(self, points: Tensor) -> Tensor:
        return self.shared(self.trunk(self.encoder(points)))
