"""`sceneops flow`: the options for optical flow."""

import argparse
import math
from pathlib import Path

from .options import add_shared_options, output_name
from .signals import unwinding_on_signals


def add_parser(commands: argparse._SubParsersAction) -> None:
    """Adds the subcommand and its options."""
    summary = "estimate the optical flow of two images, a folder of frames or a video"
    parser = commands.add_parser(
        "flow",
        help=summary,
        description=summary,
        epilog="A sequence gives numbered files: NAME_000000.flo and so on for NAME.flo. "
        "To place the number yourself, write %06d in the name.",
    )
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="images, a folder of them, or a video"
    )
    parser.add_argument(
        "--output",
        "-o",
        action="append",
        default=[],
        type=output_name,
        metavar="OUT",
        help="pictures (NAME.png, NAME.jpg or a folder), a video (NAME.mp4), NAME.flo, or KITTI's "
        "16-bit PNG (NAME.kitti.png); may be repeated",
    )
    parser.add_argument(
        "--truth",
        type=Path,
        metavar="PATH",
        help="the true flow (.flo, KITTI PNG or PFM), or a folder of them; prints the errors",
    )
    parser.add_argument(
        "--max-length",
        type=_length,
        metavar="PX",
        help="the motion that gets full colour (default: chosen from the first pairs)",
    )
    parser.add_argument(
        "--model",
        default="pwcnet",
        help="pwcnet, raft_large, raft_small, or a saved .pt or .pt2 file (default: %(default)s)",
    )
    add_shared_options(parser)
    parser.set_defaults(run=_run)


def _length(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number of pixels, got {text}")


@unwinding_on_signals()
def _run(options: argparse.Namespace) -> int:
    if not options.output and options.truth is None:
        raise ValueError("expected --output, such as flow.png, flow.mp4 or flow.flo, or --truth")
    from sceneops.flow.command import run_flow  # Late, because its dependencies are optional.

    run_flow(
        options.inputs,
        options.output,
        truth=options.truth,
        model=options.model,
        weights=options.weights,
        device=options.device,
        precision=options.precision,
        max_length=options.max_length,
        rate=options.fps,
        is_quiet=options.quiet,
        is_profiled=options.profile,
    )
    return 0
