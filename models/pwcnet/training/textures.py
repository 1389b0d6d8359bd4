"""A mosaic of scikit-image's sample photos and of drawn patterns, for the layers' textures."""

import math
from importlib.resources import files

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .sampling import Sampler

# Photos in the wheel and their shares of the tiles. The motorcycle pair is test data: never add it.
PHOTO_TILES = {
    "astronaut.png": 24,
    "coffee.png": 20,
    "chelsea.png": 14,
    "camera.png": 14,
    "rocket.jpg": 12,
    "ihc.png": 8,
    "brick.png": 8,
    "coins.png": 8,
    "gravel.png": 8,
    "grass.png": 6,
    "text.png": 5,
    "page.png": 5,
    "hubble_deep_field.jpg": 4,
    "retina.jpg": 4,
    "moon.png": 4,
}
_TILE_SIDE = 256
_LEAVES = 96


def make_mosaic(draw: Sampler, tiles_per_side: int) -> Tensor:
    """Returns a square (3, S, S) picture with values around 0.

    One picture lets one kernel texture a whole batch, and its seams show the network that an edge
    need not be a motion boundary.
    """
    count = tiles_per_side**2
    shares = torch.tensor(list(PHOTO_TILES.values()), dtype=torch.float)
    names = [list(PHOTO_TILES)[i] for i in shares.multinomial(count, replacement=True).tolist()]
    photos = {name: _read_photo(name).to(draw.device) for name in set(names)}
    tiles = torch.stack([_recolour(_random_tile(photos[name]), draw) for name in names])
    drawn = tiles[: count * 2 // 5]
    drawn.mul_(draw.log_uniform(0.05, 0.7, len(drawn), 1, 1, 1)).add_(_leaves(draw, len(drawn)))
    woven = torch.randperm(count)[: count // 10]
    tiles[woven] = tiles[woven] * draw.log_uniform(0.1, 1.0, len(woven), 1, 1, 1) + _weaves(
        draw, len(woven)
    )
    # Some tiles hold four others, for the fine detail of distant things.
    quarters = F.avg_pool2d(tiles, 2)[torch.randint(count, (2, 2, count // 3))]
    tiles[torch.randperm(count)[: count // 3]] = torch.cat(list(torch.cat(list(quarters), -1)), -2)
    rows = torch.cat(list(tiles[torch.randperm(count)]), dim=2).chunk(tiles_per_side, dim=2)
    return torch.cat(rows, dim=1)


def make_highlights(mosaic: Tensor) -> Tensor:
    """Returns the mosaic's bright parts, blurred: a (1, s, s) picture for surfaces to reflect."""
    return (F.avg_pool2d(mosaic.mean(0, keepdim=True), 4) * 3 - 0.2).clamp(0, 1)


def _weaves(draw: Sampler, count: int) -> Tensor:
    """Sums of three fine waves, like cloth, which match at many shifts and vanish when shrunk."""
    waves = draw.direction(count, 3) * math.tau / draw.log_uniform(4, 24, count, 3, 1)
    phases = (waves[..., None, None] * _pixels(draw)).sum(2)
    return (phases.sin() * draw.log_uniform(0.02, 0.15, count, 3, 1, 1)).sum(1, keepdim=True)


def _pixels(draw: Sampler) -> Tensor:
    axis = torch.arange(_TILE_SIDE, device=draw.device) - _TILE_SIDE / 2
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy"))


def _leaves(draw: Sampler, count: int) -> Tensor:
    """Piles up shaded ellipses, boxes and lines, some in rows, as the photos show few buildings."""
    pixels = _pixels(draw)
    tiles = draw.normal(0.15, count, 1, 1, 1).repeat(1, 3, _TILE_SIDE, _TILE_SIDE)
    main_direction, chroma = draw.direction(count), draw.log_uniform(0.01, 0.15, count, 1, 1, 1)
    clutter = draw.uniform(0.15, 1.0, count, 1, 1, 1)
    for leaf in range(_LEAVES):
        direction = torch.where(draw.chance(0.6, count, 1), main_direction, draw.direction(count))
        cos, sin = direction[..., None, None].unbind(1)
        x, y = (pixels - draw.uniform(-0.55, 0.55, count, 2, 1, 1) * _TILE_SIDE).unbind(1)
        place = torch.stack([cos * x + sin * y, cos * y - sin * x], dim=1)
        # Large ones come first.
        radii = 80 * (leaf + 1) ** -0.6 * draw.log_uniform(0.2, 2.5, count, 2, 1, 1)
        period = radii * draw.uniform(2.6, 6.0, count, 2, 1, 1)
        copies = draw.chance(0.12, count, 2, 1, 1) * draw.uniform(1, 5, count, 2, 1, 1).floor()
        place = (place - period * (place / period).round().clamp(-copies, copies)) / radii
        reach = place.norm(dim=1, keepdim=True)
        ellipse = (1 - reach) * reach / (place / radii).norm(dim=1, keepdim=True).clamp(min=1e-6)
        box = ((1 - place.abs()) * radii).amin(1, keepdim=True)
        distance = torch.where(draw.chance(0.6, count, 1, 1, 1), box, ellipse)
        opacity = (distance / draw.log_uniform(1.2, 4.0, count, 1, 1, 1) + 0.5).clamp(0, 1)
        colour = draw.uniform(-0.42, 0.42, count, 1, 1, 1) + chroma * draw.normal(1, count, 3, 1, 1)
        shading = (place.clamp(-1, 1) * draw.normal(0.05, count, 2, 1, 1)).sum(1, keepdim=True)
        tiles.lerp_(colour + shading, opacity * (draw.uniform(0, 1, count, 1, 1, 1) < clutter))
    return tiles


def _read_photo(name: str) -> Tensor:
    with (files("skimage") / "data" / name).open("rb") as file:
        pixels = np.array(Image.open(file).convert("RGB"))
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous() / 255


def _random_tile(photo: Tensor) -> Tensor:
    """A random square of the photo. Shrinking happens here, where it can be filtered."""
    _, height, width = photo.shape
    largest = min(height, width)
    side = int(torch.randint(min(_TILE_SIDE, largest), largest + 1, ()))
    top, left = (int(torch.randint(extent - side + 1, ())) for extent in (height, width))
    square = photo[None, :, top : top + side, left : left + side]
    return F.interpolate(square, (_TILE_SIDE, _TILE_SIDE), mode="bilinear", antialias=True)[0]


def _recolour(tile: Tensor, draw: Sampler) -> Tensor:
    """Shuffles the channels and tints by brightness, which gives the grey photos colour too."""
    tile = tile[torch.randperm(3).tolist()]
    wave = torch.sin(tile.mean(0) * draw.uniform(2, 9, 3, 1, 1) + draw.uniform(0, 7, 3, 1, 1))
    tile = tile + wave * draw.uniform(0.0, 0.12, 1)
    return tile - 0.5 * (tile.mean() + 0.5)
