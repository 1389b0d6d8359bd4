"""`sceneops convert`: replaces torchvision's operators in a saved model."""

import argparse
import sys

from sceneops.convert import convert_file

_STILL_NEEDS_TORCHVISION = 3  # An exit status; argparse has taken 2.


def add_parser(commands: argparse._SubParsersAction) -> None:
    """Adds the subcommand and its options."""
    summary = "make a saved model call sceneops for torchvision's nms, roi_align and deform_conv2d"
    parser = commands.add_parser(
        "convert",
        help=summary,
        description=summary,
        epilog=f"Exit status {_STILL_NEEDS_TORCHVISION} means that OUT was written, "
        "but calls other torchvision operators.",
    )
    kinds = "a file from torch.jit.save or torch.export.save, or an AOTInductor package"
    parser.add_argument("source", metavar="IN", help=f"{kinds}; only read")
    parser.add_argument("target", metavar="OUT", help="the file to write or replace")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    conversion = convert_file(options.source, options.target)
    for operator, count in conversion.replaced.items():
        print(f"replaced {count} {'call' if count == 1 else 'calls'} to {operator}")
    if not conversion.replaced:
        print(
            "found no call to torchvision's nms, roi_align or deform_conv2d; the output is a copy"
        )
    if conversion.remaining:
        operators = ", ".join(conversion.remaining)
        print(
            f"sceneops convert: the output still needs torchvision for {operators}", file=sys.stderr
        )
        return _STILL_NEEDS_TORCHVISION
    return 0
