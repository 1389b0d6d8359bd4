"""What the point-cloud examples beside this file share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

import sceneops

PANEL = 420
MARGIN = 50
FIT_COLOUR, TARGET_COLOUR = (220, 80, 40), (40, 100, 190)


def run_command(parser: argparse.ArgumentParser, run: Callable[[argparse.Namespace], None]) -> None:
    """Calls `run` with the command line's options, and reports bad input in one line."""
    try:
        run(parser.parse_args())
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


def default_device() -> str:
    """Returns "cuda" where sceneops can run there."""
    return "cuda" if sceneops.built_with_cuda() and torch.cuda.is_available() else "cpu"


def read_cloud(path: Path) -> Tensor:
    """Reads an (N, 3) cloud from a .npy file, as float64."""
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file)
    except ValueError:
        raise ValueError(f"{path}: is not a .npy file of numbers") from None
    is_cloud = array.dtype.kind in "fiu" and array.shape[1:] == (3,) and len(array) > 1
    if not is_cloud or not np.isfinite(array).all() or (array == array[0]).all():
        raise ValueError(f"{path}: must hold an (N, 3) array of different, finite points")
    return torch.from_numpy(array.astype(np.float64))


def draw_clouds(clouds: dict[tuple[int, int, int], Tensor], title: str) -> Image.Image:
    """Draws a cloud in each colour, as seen along z, with far points paler."""
    panel = Image.new("RGB", (PANEL, PANEL), "white")
    pen = ImageDraw.Draw(panel)
    dots = [(z, x, y, colour) for colour, cloud in clouds.items() for x, y, z in cloud.tolist()]
    for z, x, y, colour in sorted(dots):
        column, row = (PANEL / 2 + value * (PANEL / 2 - MARGIN) for value in (x, -y))
        shade = tuple(int(part + (255 - part) * min(max(0.4 - 0.4 * z, 0), 1)) for part in colour)
        pen.rectangle([column, row, column + 1, row + 1], shade)
    pen.text((PANEL / 2, MARGIN / 2), title, "black", anchor="mm", font_size=20)
    return panel
