"""Runs PointPillars eagerly on a LiDAR sweep, and draws the sweep and its boxes from above."""

import argparse
from pathlib import Path

import numpy as np
import torch
from clouds import run_command
from numpy.typing import NDArray
from PIL import Image
from sceneops.models import PointPillars, load_checkpoint

from sceneops._files import would_replace
from sceneops.detect import Detections, draw_sweep, read_sweep


def detect(points: NDArray[np.float32], checkpoint: Path, dynamic: bool) -> Detections:
    """Returns what PointPillars finds with the checkpoint's weights."""
    model = load_checkpoint(PointPillars(dynamic), checkpoint)
    with torch.inference_mode():
        boxes, scores, labels, count = (x[0].numpy() for x in model(torch.from_numpy(points)))
    return Detections(boxes[:count], scores[:count], labels[:count], model.CLASSES)


def run(options: argparse.Namespace) -> None:
    """Saves the picture, which has boxes only if there are trained weights."""
    for path in filter(None, (options.sweep, options.checkpoint)):
        if would_replace(options.output, path):
            raise ValueError(f"{options.output}: is an input; name another file for the picture")
    points = read_sweep(options.sweep, options.columns, options.max_intensity).points
    if options.checkpoint is None:
        found = Detections(np.empty((0, 7)), np.empty(0), np.empty(0, int))
        boxes = "no boxes without --checkpoint"
    else:
        found = detect(points, options.checkpoint, options.dynamic)
        boxes = f"{len(found.boxes)} boxes"
    Image.fromarray(draw_sweep(points, found)).save(options.output)
    print(f"{len(points):,} points, {boxes}: {options.output}")


def main() -> None:
    """Parses the command line, and reports bad input in one line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="a .bin, .npy, .pcd or .ply file")
    parser.add_argument("--columns", type=int, help="the values in a row of a .bin file")
    parser.add_argument("--max-intensity", type=float, help="the intensity that stands for 1")
    parser.add_argument("--checkpoint", type=Path, help="weights in mmdetection3d's KITTI layout")
    parser.add_argument("--dynamic", action="store_true", help="use the dynamic encoder")
    parser.add_argument("--output", type=Path, default=Path("pillars.png"), help="the picture")
    run_command(parser, run)


if __name__ == "__main__":
    main()
