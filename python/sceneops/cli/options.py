"""The options that `sceneops flow` and `sceneops detect` share."""

import argparse
from fractions import Fraction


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
