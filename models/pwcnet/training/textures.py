"""A mosaic of scikit-image's sample photos, from which layers take their texture."""

from importlib.resources import files

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .sampling import Sampler

# Photos in the wheel and their numbers of tiles. The motorcycle pair is test data: never add it.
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
_TILES_PER_SIDE = 12
_TILE_SIDE = 256


def make_mosaic(draw: Sampler) -> Tensor:
    """Returns a square (3, S, S) picture with values around 0.

    One picture lets one kernel texture a whole batch, and its seams show the network that an edge
    need not be a motion boundary.
    """
    tiles = []
    for name, count in PHOTO_TILES.items():
        photo = _read_photo(name).to(draw.device)
        tiles += [_recolour(_random_tile(photo), draw) for _ in range(count)]
    shuffled = [tiles[index] for index in torch.randperm(len(tiles)).tolist()]
    rows = torch.cat(shuffled, dim=2).chunk(_TILES_PER_SIDE, dim=2)
    return torch.cat(rows, dim=1)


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
