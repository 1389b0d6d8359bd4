"""The `sceneops` command, with its subcommands `demo`, `convert`, `export` and `doctor`."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import sceneops
from sceneops.convert import convert_file
from sceneops.doctor import run_doctor

_DEMO_PACKAGES = ("PIL", "skimage", "tifffile")
_STILL_NEEDS_TORCHVISION = 3  # An exit status; argparse has taken 2.


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns its exit status.

    `argv` defaults to the process's arguments. Bad input prints one line instead of a traceback.
    """
    options = _parser().parse_args(argv)
    try:
        return options.run(options)
    except (OSError, ValueError) as error:
        print(f"sceneops {options.command}: {_describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sceneops", description=(sceneops.__doc__ or "").partition("\n")[0]
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {sceneops.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "trace PWC-Net, run it from C++ on two frames and draw the flow"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument(
        "frames",
        nargs="*",
        type=Path,
        metavar="FRAME",
        help="two images of one size (default: scikit-image's motorcycle pair)",
    )
    demo.add_argument(
        "--output",
        type=Path,
        default=Path("demo-output"),
        metavar="DIR",
        help="the folder for the picture, the .flo file and the model (default: %(default)s)",
    )
    demo.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda where it works")
    demo.set_defaults(run=_demo)

    summary = "make a saved model call sceneops for torchvision's nms and roi_align"
    convert = commands.add_parser(
        "convert",
        help=summary,
        description=summary,
        epilog=f"Exit status {_STILL_NEEDS_TORCHVISION} means that OUT was written, "
        "but calls other torchvision operators.",
    )
    kinds = "a file from torch.jit.save or torch.export.save, or an AOTInductor package"
    convert.add_argument("source", metavar="IN", help=f"{kinds}; only read")
    convert.add_argument("target", metavar="OUT", help="the file to write or replace")
    convert.set_defaults(run=_convert)

    summary = "write a bundled model as TorchScript or as an AOTInductor package"
    _add_export_options(commands.add_parser("export", help=summary, description=summary))

    summary = "compare the build with this machine, and run an operator of each family"
    doctor = commands.add_parser("doctor", help=summary, description=summary)
    doctor.set_defaults(run=lambda _: run_doctor())
    return parser


def _add_export_options(export: argparse.ArgumentParser) -> None:
    export.add_argument("model", choices=("pwcnet", "retinanet", "pointpillars"))
    export.add_argument(
        "target",
        nargs="?",
        metavar="OUT",
        help="the file to write or replace: NAME.pt or NAME.pt2; optional with --triton",
    )
    export.add_argument(
        "--precision",
        choices=("float32", "half", "bfloat16"),
        default="float32",
        help="that of the layers; inputs and results stay float32 (default: %(default)s)",
    )
    export.add_argument(
        "--weights",
        metavar="FILE",
        help="a checkpoint (default: the shipped weights for pwcnet, random ones for the others)",
    )
    export.add_argument(
        "--device",
        choices=("cpu", "cuda"),
        default="cpu",
        help="a .pt2 package runs only there (default: %(default)s)",
    )
    export.add_argument(
        "--size",
        nargs=2,
        type=int,
        metavar=("H", "W"),
        help="the only image size that a .pt2 package takes (default: any)",
    )
    export.add_argument(
        "--batch",
        type=int,
        metavar="B",
        help="the only number of images or clouds that a .pt2 package takes (default: any)",
    )
    export.add_argument(
        "--resize",
        nargs=2,
        type=int,
        metavar=("SHORT", "LONG"),
        help="retinanet scales images to fit these sides (default: 800 1333)",
    )
    export.add_argument(
        "--epsilon",
        type=float,
        metavar="E",
        help="the epsilon of retinanet's batch norms (default: that of the weights)",
    )
    export.add_argument(
        "--triton",
        metavar="DIR",
        help="also write a model repository for Triton, in the format of OUT (default: .pt)",
    )
    export.add_argument("--quiet", action="store_true", help="show no progress")
    export.set_defaults(run=_export)


def _demo(options: argparse.Namespace) -> int:
    if len(options.frames) not in (0, 2):
        raise ValueError(f"expected two frames or none, got {len(options.frames)}")
    try:
        from sceneops.demo import run_demo  # Late, because its dependencies are optional.
    except ModuleNotFoundError as error:
        if error.name not in _DEMO_PACKAGES:
            raise
        sys.exit("sceneops demo: missing packages: pip install pillow scikit-image")
    run_demo(options.frames, options.output, options.device)
    return 0


def _convert(options: argparse.Namespace) -> int:
    conversion = convert_file(options.source, options.target)
    for operator, count in conversion.replaced.items():
        print(f"replaced {count} {'call' if count == 1 else 'calls'} to {operator}")
    if not conversion.replaced:
        print("found no call to torchvision's nms or roi_align; the output is a copy")
    if conversion.remaining:
        operators = ", ".join(conversion.remaining)
        print(
            f"sceneops convert: the output still needs torchvision for {operators}", file=sys.stderr
        )
        return _STILL_NEEDS_TORCHVISION
    return 0


def _export(options: argparse.Namespace) -> int:
    from sceneops.export import export_model  # Late, because only this command needs the models.

    try:
        export_model(
            options.model,
            options.target,
            weights=options.weights,
            device=options.device,
            size=options.size and tuple(options.size),
            batch=options.batch,
            resize=options.resize and tuple(options.resize),
            epsilon=options.epsilon,
            precision=options.precision,
            triton=options.triton,
            progress=not options.quiet,
        )
    except ModuleNotFoundError as error:
        if error.name != "torchvision":
            raise
        raise ValueError(str(error)) from None
    is_untrained = options.weights is None and options.model != "pwcnet"
    note = ", with random weights; --weights takes trained ones" if is_untrained else ""
    written = " and ".join(x for x in (options.target, options.triton) if x is not None)
    print(f"Wrote {written}{note}")
    return 0


def _describe(error: Exception) -> str:
    text = str(error)
    if isinstance(error, OSError) and error.filename is not None:
        text = f"{error.filename}: {error.strerror}"
    return " ".join(text.splitlines())
