"""`sceneops detect`: the options of object detection."""

import argparse
from pathlib import Path

from .options import add_shared_options, output_name
from .signals import unwinding_on_signals


def add_parser(commands: argparse._SubParsersAction) -> None:
    """Adds the subcommand and its options."""
    summary = "find objects in images, a video or LiDAR sweeps, and draw their boxes"
    parser = commands.add_parser("detect", help=summary, description=summary)
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="INPUT",
        help="images, sweeps (.bin, .npy, .pcd or .ply), folders of either, or one video",
    )
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=output_name,
        metavar="OUT",
        help="a picture, a video or a folder, each with a JSON file; or NAME.json for that alone",
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="the JSON file (default: named after OUT)"
    )
    parser.add_argument(
        "--model",
        help="a saved file, a torchvision detector, hf:NAME, pointpillars, second or centerpoint "
        "(default: retinanet_resnet50_fpn_v2, and for sweeps pointpillars, which needs --weights)",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="the lowest score that is kept (default: 0.5, and 0.3 for sweeps)",
    )
    parser.add_argument(
        "--classes",
        metavar="NAMES",
        help="coco, kitti, nuscenes, or a file with a name on each line (default: the model's own)",
    )
    parser.add_argument(
        "--columns",
        type=int,
        metavar="N",
        help="the float32 values in a row of a .bin sweep (default: inferred)",
    )
    parser.add_argument(
        "--max-intensity",
        type=float,
        metavar="VALUE",
        help="the intensity that stands for a reflectance of 1 (default: 1 or 255, inferred)",
    )
    add_shared_options(parser)
    parser.set_defaults(run=_run)


@unwinding_on_signals()
def _run(options: argparse.Namespace) -> int:
    from sceneops.detect.command import run_detect  # Late, because its dependencies are optional.

    run_detect(options)
    return 0
