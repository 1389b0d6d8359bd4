"""`sceneops export`: saves a model for serving."""

import argparse

from .options import read_classes


def add_parser(commands: argparse._SubParsersAction) -> None:
    """Adds the subcommand and its options."""
    summary = "write a named model as TorchScript or as an AOTInductor package"
    parser = commands.add_parser("export", help=summary, description=summary)
    parser.add_argument(
        "model",
        metavar="NAME",
        help="pwcnet, raft_large, raft_small, pointpillars, second, centerpoint, retinanet, a "
        "torchvision detector such as fcos_resnet50_fpn, or hf: and a folder or a Hub name, such "
        "as hf:facebook/detr-resnet-50",
    )
    parser.add_argument(
        "target",
        nargs="?",
        metavar="OUT",
        help="the file to write or replace, which ends in .pt or .pt2; optional with --triton",
    )
    parser.add_argument(
        "--precision",
        choices=("float32", "half", "bfloat16"),
        default="float32",
        help="that of the layers; inputs and results stay float32 (default: %(default)s)",
    )
    parser.add_argument(
        "--weights",
        metavar="FILE",
        help="a checkpoint (default: the shipped weights for pwcnet, torchvision's for its "
        "networks, random ones for retinanet and the LiDAR models)",
    )
    parser.add_argument(
        "--device",
        choices=("cpu", "cuda"),
        default="cpu",
        help="a .pt2 package runs only there (default: %(default)s)",
    )
    parser.add_argument(
        "--size",
        nargs=2,
        type=int,
        metavar=("H", "W"),
        help="the only image size that a .pt2 package takes (default: any)",
    )
    parser.add_argument(
        "--batch",
        type=int,
        metavar="B",
        help="the only number of images or clouds that a .pt2 package takes (default: any)",
    )
    parser.add_argument(
        "--resize",
        nargs=2,
        type=int,
        metavar=("SHORT", "LONG"),
        help="a torchvision detector scales images to fit these sides (default: its own)",
    )
    parser.add_argument(
        "--epsilon",
        type=float,
        metavar="E",
        help="the epsilon of its batch norms (default: that of the weights)",
    )
    parser.add_argument(
        "--classes",
        metavar="NAMES",
        help="coco, kitti, nuscenes, or a file with a name on each line (default: the model's own)",
    )
    parser.add_argument(
        "--triton",
        metavar="DIR",
        help="also write a model repository for Triton, in the format of OUT (default: .pt)",
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    # Late, because only this command needs the models.
    from sceneops.export.bundled import export_model, has_weights

    export_model(
        options.model,
        options.target,
        weights=options.weights,
        device=options.device,
        size=options.size and tuple(options.size),
        batch=options.batch,
        resize=options.resize and tuple(options.resize),
        epsilon=options.epsilon,
        classes=None if options.classes is None else read_classes(options.classes),
        precision=options.precision,
        triton=options.triton,
        progress=not options.quiet,
    )
    is_untrained = options.weights is None and not has_weights(options.model)
    note = ", with random weights; --weights takes trained ones" if is_untrained else ""
    written = " and ".join(x for x in (options.target, options.triton) if x is not None)
    print(f"Wrote {written}{note}")
    return 0
