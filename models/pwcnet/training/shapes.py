"""Random outlines for the layers: solid, perforated, and made of thin bars or curves.

A shape is a map of signed distances to its edge, positive inside, so that it can be drawn at any
size and any sub-pixel position with a smooth edge.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .sampling import Sampler

SHAPE_SIDE = 192
_FAR = 8.0  # Distances only matter near the edge.


def make_shapes(draw: Sampler) -> Tensor:
    """Returns (N, 1, S, S) signed distance maps, negative along their borders."""
    count = 32  # Of each kind.
    kinds = [
        _polygons(draw, count),
        _boxes(draw, count),
        _polygons(draw, count) + _noise(draw, count, cells=4) * draw.uniform(4, 20, count, 1, 1),
        _polygons(draw, count) + _noise(draw, count, cells=7) * draw.uniform(2, 14, count, 1, 1),
        torch.minimum(_polygons(draw, count), _blobs(draw, count, cells=5)),
        torch.minimum(_polygons(draw, count), _blobs(draw, count, cells=10, level=-0.6)),
        torch.minimum(_polygons(draw, count), _bars(draw, count)),
        torch.minimum(_polygons(draw, count), _curves(draw, count)),
    ]
    inside_border = SHAPE_SIDE / 2 - _FAR - _positions(draw).abs().amax(-1)
    return torch.minimum(torch.cat(kinds), inside_border).clamp(-_FAR, _FAR)[:, None]


def make_half_plane(draw: Sampler) -> Tensor:
    """Returns the (1, 1, S, S) map that is positive on its right half, borders included."""
    return _positions(draw)[None, None, :, :, 0]


def _positions(draw: Sampler) -> Tensor:
    axis = torch.arange(SHAPE_SIDE, device=draw.device) - (SHAPE_SIDE - 1) / 2
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy"), dim=-1)


def _lines(draw: Sampler, count: int, lines: int, nearest: float, farthest: float) -> Tensor:
    """Signed distances (count, lines, S, S) to lines, positive on the centre's side."""
    along_normal = torch.einsum("nlc,yxc->nlyx", draw.direction(count, lines), _positions(draw))
    return draw.uniform(nearest, farthest, count, lines, 1, 1) - along_normal


def _noise(draw: Sampler, count: int, cells: int) -> Tensor:
    coarse = draw.normal(1.0, count, 1, cells, cells)
    return F.interpolate(coarse, (SHAPE_SIDE, SHAPE_SIDE), mode="bicubic", align_corners=True)[:, 0]


def _polygons(draw: Sampler, count: int) -> Tensor:
    return _lines(draw, count, lines=7, nearest=30, farthest=80).amin(1)


def _boxes(draw: Sampler, count: int) -> Tensor:
    """Rectangles, with corners from sharp to fully round."""
    half_sides = draw.uniform(30, 85, count, 1, 1, 2)
    radius = half_sides.amin(-1, keepdim=True) * draw.uniform(0, 1, count, 1, 1, 1).square()
    beyond = _positions(draw).abs() - half_sides + radius
    return radius[..., 0] - beyond.clamp(min=0).norm(dim=-1) - beyond.amax(-1).clamp(max=0)


def _blobs(draw: Sampler, count: int, cells: int, level: float = 0.0) -> Tensor:
    height = _noise(draw, count, cells) - level
    slope = torch.hypot(*torch.gradient(height, dim=(1, 2)))
    return height / slope.clamp(min=1e-3)


def _bars(draw: Sampler, count: int) -> Tensor:
    half_width = draw.log_uniform(0.8, 7.0, count, 5, 1, 1)
    return (half_width - _lines(draw, count, lines=5, nearest=0, farthest=50).abs()).amax(1)


def _curves(draw: Sampler, count: int) -> Tensor:
    return draw.log_uniform(1.0, 7.0, count, 1, 1) - _blobs(draw, count, cells=5).abs()
