"""Trains the narrow PWC-Net on synthetic motion.

python -m sceneops.models.pwcnet.train --minutes 5 --output narrow.pt
torchrun --standalone --nproc-per-node 2 -m sceneops.models.pwcnet.train --output narrow.pt
"""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.distributed as dist

from .narrow import NarrowPWCNet
from .training.scenes import SceneRenderer
from .training.schedule import Budget, learning_rate
from .training.trainer import BatchShape, Trainer
from .training.validation import Validation

# The levels must learn what the matching stage leaves them at each size.
_BATCHES = (
    BatchShape(5, 384, 576),
    BatchShape(3, 512, 768),
    BatchShape(2, 576, 1024),
    BatchShape(1, 832, 1408),
    BatchShape(11, 256, 384),
    BatchShape(1, 1088, 1600),
)
_VALIDATION = BatchShape(24, 640, 896)
_PROGRESS_LINES = 50
_CHECKPOINTS = 10


def main(argv: Sequence[str] | None = None) -> None:
    """Trains and writes the weights. `argv` defaults to the process's arguments."""
    options = _parse(argv)
    device = torch.device(options.device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    _train(options, device)
    if dist.is_initialized():
        dist.barrier()  # A rank that exits while gloo still holds its last tensor can abort.
        dist.destroy_process_group()


def _train(options: argparse.Namespace, device: torch.device) -> None:
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    torch.manual_seed(options.seed)  # The same initial weights on every rank...
    model = (options.weights or NarrowPWCNet(matching=True)).train().to(device)
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    renderer = SceneRenderer(device, options.tiles)
    validation = Validation(renderer, options.validation)
    torch.manual_seed(options.seed + 1 + rank)  # ...and different scenes.

    if rank == 0:
        parameters = sum(parameter.numel() for parameter in model.parameters())
        print(f"training {parameters:,} parameters on {ranks} x {device.type}", flush=True)
    use_graphs = device.type == "cuda" and not options.no_graph
    trainer = Trainer(model, renderer, options.batches, options.extra_pairs, use_graphs)

    budget = Budget(options.minutes, options.steps, device)
    spent = 0.0
    while spent < 1:
        trainer.step(learning_rate(options.learning_rate, spent))
        before, spent = spent, min(budget.fraction_spent(trainer.steps), 1.0)
        if rank == 0 and int(spent * _PROGRESS_LINES) > int(before * _PROGRESS_LINES):
            print(
                f"{spent:4.0%}  step {trainer.steps:6}  loss {trainer.take_mean_loss():7.4f}  "
                f"{budget.elapsed_seconds():4.0f} s",
                flush=True,
            )
        if rank == 0 and int(spent * _CHECKPOINTS) > int(before * _CHECKPOINTS):
            model.save_weights(options.output)
            print(f"      {validation.report(model)}", flush=True)
    if rank == 0:
        print(f"wrote {options.output} after {trainer.steps} steps", flush=True)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m sceneops.models.pwcnet.train",
        description="Train the narrow PWC-Net on synthetic motion.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--output", type=Path, default=Path("narrow.pt"), help="the weights file to write")
    add("--weights", type=_network, metavar="FILE", help="weights to start from")
    length = parser.add_mutually_exclusive_group().add_argument
    length("--minutes", type=_positive(float), default=5.0, help="training time, after start-up")
    length("--steps", type=_positive(int), help="train for this many steps instead")
    add("--learning-rate", type=_positive(float), default=8e-4, help="AdamW's peak rate")
    add(
        "--batches",
        type=_batch_shape,
        nargs="+",
        default=_BATCHES,
        metavar="NxHxW",
        help="each rank's batch shapes, taken in turn",
    )
    add(
        "--validation",
        type=_batch_shape,
        default=_VALIDATION,
        metavar="NxHxW",
        help="the number and size of the validation pairs",
    )
    add(
        "--extra-pairs",
        type=_positive(int),
        default=12,
        help="the small pairs in each batch that only the matching stage sees",
    )
    add(
        "--tiles",
        type=_positive(int),
        default=24,
        help="the textures' mosaic has this many on a side",
    )
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    add("--device", choices=("cpu", "cuda"), default=default_device, help="where to train")
    add("--no-graph", action="store_true", help="launch kernels one by one, without CUDA graphs")
    add("--seed", type=int, default=0, help="for the initial weights and the scenes")
    options = parser.parse_args(argv)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: no CUDA device is available")
    if options.output.is_dir() or not options.output.parent.is_dir():
        parser.error(f"--output: expected a file in an existing folder, got {options.output}")
    return options


def _network(path: str) -> NarrowPWCNet:
    try:
        model = NarrowPWCNet.from_weights(path)
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not hasattr(model, "matcher"):
        raise argparse.ArgumentTypeError(f"{path} holds a network without a matching stage")
    return model


def _positive(convert: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (value := convert(text)) > 0:
            raise argparse.ArgumentTypeError(f"expected a positive number, got {text}")
        return value

    return number


def _batch_shape(text: str) -> BatchShape:
    if re.fullmatch(r"[1-9]\d*x[1-9]\d*x[1-9]\d*", text):
        shape = BatchShape(*map(int, text.split("x")))
        if shape.height % 64 == 0 and shape.width % 64 == 0:
            return shape
    raise argparse.ArgumentTypeError(f"expected NxHxW with H and W multiples of 64, got {text}")


if __name__ == "__main__":
    main()
