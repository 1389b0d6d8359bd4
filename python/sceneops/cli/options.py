"""The options that subcommands share."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    """Adds --weights, --device, --precision, --fps, --quiet and --profile."""
    parser.add_argument("--weights", metavar="FILE", help="a checkpoint for the named model")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda where it works")
    parser.add_argument(
        "--precision",
        choices=("float32", "half", "bfloat16"),
        help="that of a named model's layers (default: half on a GPU, float32 on the CPU)",
    )
    parser.add_argument(
        "--fps",
        type=_frame_rate,
        metavar="RATE",
        help="the frame rate of a video that is made from separate files (default: 25)",
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_argument("--profile", action="store_true", help="report where the time went")


def output_name(text: str) -> str:
    """Refuses the empty name of an unset shell variable, which would mean the current folder."""
    if not text:
        raise argparse.ArgumentTypeError("expected a name, got an empty one")
    return text


def _frame_rate(text: str) -> Fraction:
    try:
        if Fraction(1, 100) <= (rate := Fraction(text)) <= 1000:
            return rate
    except (ValueError, ZeroDivisionError):
        pass
    raise argparse.ArgumentTypeError(f"expected 0.01 to 1000, such as 30 or 30000/1001, got {text}")


def read_classes(name: str) -> Sequence[str]:
    """Returns the names that --classes gives: "coco", "kitti", "nuscenes", or a file's lines."""
    if name in ("kitti", "nuscenes"):
        from sceneops.models import CenterPoint, PointPillars

        return PointPillars.CLASSES if name == "kitti" else CenterPoint.CLASSES
    if name == "coco":
        from torchvision.models.detection import RetinaNet_ResNet50_FPN_Weights as Weights

        return Weights.COCO_V1.meta["categories"]
    with suppress(UnicodeDecodeError):
        if lines := Path(name).read_text("utf-8-sig").rstrip().splitlines():
            return [line.strip() for line in lines]
    raise ValueError(f"{name}: expected UTF-8 text, with a class name on each line")
