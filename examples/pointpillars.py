"""Draws a KITTI sweep's pillars and PointPillars' boxes from above."""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from sceneops.models import PointPillars, load_checkpoint
from torch import Tensor

import sceneops
from sceneops._files import would_replace

PIXELS_PER_PILLAR = 3
CLASS_COLOURS = ("#ff5d8f", "#ffd23f", "#3ddc84")
# A pillar's colour runs from the first to the second with the height of its highest point.
LOW_COLOUR, HIGH_COLOUR = (30, 70, 150), (235, 245, 255)
KITTI_COLUMNS = 4
# In metres, the range in which the far coordinates of any sweep lie.
LEAST_REACH, MOST_REACH = 1e-2, 1e7


def read_sweep(path: Path, columns: int | None) -> Tensor:
    """Reads the first four columns of a raw float32 file, which does not record its row length.

    With `columns=None` the rows must look like KITTI's, of four values.
    """
    content = path.read_bytes()
    values = np.frombuffer(content, "<f4", count=len(content) // 4)
    width = columns or apparent_columns(values)
    rows = values[: values.size // width * width].reshape(-1, width)
    if content.startswith(np.lib.format.MAGIC_PREFIX) or not are_coordinates(rows[:, :3]):
        raise ValueError(f"{path}: is not raw float32; save it with .astype('float32').tofile()")
    if columns is None and width != KITTI_COLUMNS:
        raise ValueError(
            f"{path}: seems to have {width} columns, not KITTI's x, y, z and reflectance; "
            "give their number with --columns"
        )
    if len(content) % (4 * width):
        raise ValueError(f"{path}: is not made of float32 rows of {width}")
    return torch.from_numpy(rows[:, :KITTI_COLUMNS].copy())


def are_coordinates(values: NDArray[np.float32]) -> bool:
    """Returns whether the values have a LiDAR sweep's extent, ignoring outliers and no-returns."""
    sizes = np.abs(values)
    sizes = sizes[(sizes > 0) & (sizes < np.finfo(np.float32).max)]
    return (
        not sizes.size
        or LEAST_REACH <= float(np.quantile(sizes, 0.99, method="lower")) <= MOST_REACH
    )


def apparent_columns(values: NDArray[np.float32]) -> int:
    """Guesses a file's row length, and prefers KITTI's unless another fits clearly better.

    With the right length the columns have different means. With a wrong one, each column is the
    same mixture of the true ones.
    """
    if values.size < 100:  # Too few to tell.
        return KITTI_COLUMNS
    sizes = np.abs(np.nan_to_num(values))
    ranks = np.searchsorted(np.sort(sizes), sizes)  # Ranks are robust to units and outliers.
    spreads = {
        columns: ranks[: ranks.size // columns * columns].reshape(-1, columns).mean(0).var()
        for columns in range(3, 9)
    }
    widest = max(spreads.values())
    by_chance = 30 * ranks.var() / ranks.size
    if spreads[KITTI_COLUMNS] >= 0.9 * widest - by_chance:
        return KITTI_COLUMNS
    return min(columns for columns, spread in spreads.items() if spread >= 0.9 * widest)


def load_model(checkpoint: Path | None, dynamic: bool) -> PointPillars:
    """Builds PointPillars with a checkpoint's weights, or with seeded random ones for None."""
    torch.manual_seed(0)
    model = PointPillars(dynamic)
    if checkpoint is None:
        # The default weights shrink their input at each layer, until no point affects a score.
        for layer in [*model.backbone.modules(), *model.neck.modules()]:
            if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
                torch.nn.init.kaiming_normal_(layer.weight)
        return model
    return load_checkpoint(model, checkpoint)


def draw_pillars(points: Tensor, model: PointPillars) -> tuple[Image.Image, int]:
    """Returns a picture of the pillars from above, with x right and y up, and their number."""
    cells = sceneops.voxelize_dynamic(points, model.voxel_size, model.point_range)
    tops, pillars, _, _ = sceneops.dynamic_scatter(points[:, 2:3], cells, "max")
    heights = (tops - model.point_range[2]) / model.voxel_size[2]
    colours = torch.tensor(LOW_COLOUR).float().lerp(torch.tensor(HIGH_COLOUR).float(), heights)
    canvas = sceneops.scatter_pillars(colours[None], pillars[None], 1, model.rows, model.columns)
    picture = Image.fromarray(canvas[0].permute(1, 2, 0).flip(0).byte().numpy())
    size = PIXELS_PER_PILLAR * model.columns, PIXELS_PER_PILLAR * model.rows
    return picture.resize(size, Image.Resampling.NEAREST), len(pillars)


def draw_box(picture: Image.Image, box: list[float], colour: str, model: PointPillars) -> None:
    """Draws a box's outline on the picture, with a line from its centre to its front."""
    x, y, _, length, width, _, yaw = box

    def pixel(ahead: float, left: float) -> tuple[float, float]:
        east = x + ahead * length * math.cos(yaw) - left * width * math.sin(yaw)
        north = y + ahead * length * math.sin(yaw) + left * width * math.cos(yaw)
        return (
            PIXELS_PER_PILLAR * (east - model.point_range[0]) / model.voxel_size[0],
            PIXELS_PER_PILLAR * (model.point_range[4] - north) / model.voxel_size[1],
        )

    # From the centre to the front, and then around.
    path = [(0, 0), (0.5, 0), (0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5), (0.5, 0)]
    ImageDraw.Draw(picture).line([pixel(*corner) for corner in path], colour, width=2)


def run(options: argparse.Namespace) -> None:
    """Detects objects in the sweep, and saves the picture."""
    for path in filter(None, (options.sweep, options.checkpoint)):
        if would_replace(options.output, path):
            raise ValueError(f"{options.output}: is an input; name another file for the picture")
    if options.columns is not None and options.columns < KITTI_COLUMNS:
        raise ValueError(f"expected --columns of 4 or more, got {options.columns}")
    points = read_sweep(options.sweep, options.columns)
    model = load_model(options.checkpoint, options.dynamic)
    with torch.inference_mode():
        boxes, _, labels, count = (result[0] for result in model(points))

    picture, pillars = draw_pillars(points, model)
    for box, label in zip(boxes[:count].tolist(), labels[:count].tolist(), strict=True):
        draw_box(picture, box, CLASS_COLOURS[label], model)
    legend = list(zip(model.CLASSES, CLASS_COLOURS, strict=True))
    if options.checkpoint is None:
        legend.append(("Random weights: the boxes are not real objects", "white"))
    for line, (text, colour) in enumerate(legend):
        ImageDraw.Draw(picture).text((16, 16 + 28 * line), text, colour, font_size=22)
    picture.save(options.output)
    print(f"{len(points):,} points, {pillars:,} pillars, {int(count)} boxes: {options.output}")


def main() -> None:
    """Parses the command line, and reports bad input in one line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="a .bin file of float32 x, y, z, reflectance")
    parser.add_argument("--columns", type=int, help="the values in a row: 5 for nuScenes")
    parser.add_argument("--checkpoint", type=Path, help="weights in mmdetection3d's KITTI layout")
    parser.add_argument("--dynamic", action="store_true", help="use the dynamic encoder")
    parser.add_argument("--output", type=Path, default=Path("pillars.png"), help="the picture")
    try:
        run(parser.parse_args())
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
