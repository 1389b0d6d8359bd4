"""`sceneops demo`: the options of the demo."""

import argparse
from pathlib import Path


def add_parser(commands: argparse._SubParsersAction) -> None:
    """Adds the subcommand and its options."""
    summary = "trace PWC-Net, run it from C++ on two frames and draw the flow"
    parser = commands.add_parser("demo", help=summary, description=summary)
    parser.add_argument(
        "frames",
        nargs="*",
        type=Path,
        metavar="FRAME",
        help="two images of one size (default: scikit-image's motorcycle pair)",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("demo-output"),
        metavar="DIR",
        help="the folder for the picture, the .flo file and the model (default: %(default)s)",
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda where it works")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    if len(options.frames) not in (0, 2):
        raise ValueError(f"expected two frames or none, got {len(options.frames)}")
    from sceneops.demo import run_demo  # Late, because its dependencies are optional.

    run_demo(options.frames, options.output, options.device)
    return 0
