"""The `sceneops` command. Each subcommand is a module here, with an `add_parser(commands)`.

A subcommand imports what is optional or slow to load only when it runs.
"""

import argparse
import io
import signal
import sys
from collections.abc import Sequence

import torch

import sceneops

from . import convert, demo, detect, doctor, export, flow

_SUBCOMMANDS = (flow, detect, demo, convert, export, doctor)

# For each optional module, the packages of the extra that brings it.
_OPTIONAL_PACKAGES = {
    **dict.fromkeys(
        ("av", "cv2", "PIL", "tifffile", "tqdm"), "av opencv-python-headless pillow tifffile tqdm"
    ),
    **dict.fromkeys(("timm", "transformers"), "timm transformers"),
    **dict.fromkeys(("pypcd4", "plyfile"), "pypcd4 plyfile"),
    "skimage": "scikit-image",
    # Unless torch is held, pip replaces it to suit the newest torchvision.
    "torchvision": f"torchvision torch=={torch.__version__.partition('+')[0]}",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns its exit status.

    `argv` defaults to the process's arguments. Bad input prints one line instead of a traceback.
    """
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name need not be UTF-8.
    try:
        return options.run(options)
    except (OSError, ValueError) as error:
        print(f"sceneops {options.command}: {_describe(error)}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if error.name not in _OPTIONAL_PACKAGES:
            raise
        remedy = f"pip install {_OPTIONAL_PACKAGES[error.name]}"
        print(f"sceneops {options.command}: missing packages: {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sceneops", description=(sceneops.__doc__ or "").partition("\n")[0]
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {sceneops.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for subcommand in _SUBCOMMANDS:
        subcommand.add_parser(commands)
    return parser


def _describe(error: Exception) -> str:
    text = str(error)
    if isinstance(error, OSError) and error.filename is not None:
        text = f"{error.filename}: {error.strerror}"
    return " ".join(text.splitlines())
