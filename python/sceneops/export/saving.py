"""`save_model`: optimises a model, writes it in either format, and checks the file."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sceneops import _torchscript
from sceneops._files import write_whole

from .checking import check_module
from .formats import check_target, find_compilers
from .optimize import optimize
from .package import make_package
from .progress import Progress
from .reference import copy_model
from .subject import PRECISIONS, Subject
from .torchscript import make_torchscript


def save_model(
    model: nn.Module,
    examples: Any,
    path: str | os.PathLike[str],
    precision: str = "float32",
    *,
    dynamic: bool | Mapping[str, Sequence[int]] = True,
    images: Mapping[str, str] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    padded: Mapping[str, int] | None = None,
    output_names: Sequence[str] | None = None,
    progress: bool = True,
) -> None:
    """Writes an optimised copy of `model`, in eval mode, as TorchScript or as a package.

    The file replaces `path` only if its results agree with the eager model's, on the examples and
    at another size. `model` and its state are not changed. Calls to torchvision's operators go to
    sceneops' own, as after `sceneops convert`.

    Args:
        model: Any module, on the device where a package is to run.
        examples: A tuple of typical arguments, or a single one. They are tensors and numbers, in
            lists, tuples and dicts too. A package or a trace takes only the examples' numbers.
        path: A .pt file is scripted, or else traced. A .pt2 file is compiled with AOTInductor.
        precision: "float32", "half" or "bfloat16". Inputs and results keep their dtypes.
        dynamic: With True, the file takes any sizes that the model allows, and with False only the
            examples'. A dict gives the axes that must be free, such as `{"points": [0]}`.
        images: The channel order, "RGB" or "BGR", of each argument that is an (N, 3, H, W) image in
            0..1. The file then also takes it in uint8, and as uint8 (N, H, W, 3) RGB.
        ranges: The (low, high) of an input's values, for the record. An image with another range
            than 0..1 does not take uint8.
        padded: An axis of an input along which rows of NaN change no result. A Predictor may then
            pad it, so that inputs of different lengths share CUDA graphs.
        output_names: A name for each tensor of the result, depth first.
        progress: Whether to show the stages and the elapsed time on stderr.

    Raises:
        ValueError: An option is wrong, a compiler is missing, the model cannot be saved in this
            format or precision, or the file's results differ. The message says which and how much.
        TypeError: An argument or a result is of a type that a file cannot hold.
        OSError: The file cannot be written.

    Warns:
        UserWarning: The file lacks the optimisations or the free sizes, since they broke the model,
            or it is a trace that holds for only one outcome of a branch.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, got {type(model).__name__}")
    check_precision(precision)
    check_target(path)
    model = _unwrap(model)
    is_package = Path(path).suffix == ".pt2"
    if is_package:
        find_compilers(for_cuda=any(x.is_cuda for x in model.parameters()))
    with (
        Progress(os.path.basename(path), progress, is_slow=is_package) as report,
        _torchscript.without_deprecation_warnings(),
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        report.begin("running the eager model")
        subject = Subject(
            model,
            examples,
            precision,
            dynamic,
            images or {},
            ranges or {},
            padded or {},
            output_names,
        )
        content, notes = _make_file(subject, path, report.begin)
        write_whole(path, content)
        report.begin("done")
    for note in notes:
        warnings.warn(f"{path}: {note}", stacklevel=2)


def check_precision(precision: str) -> None:
    """Raises `ValueError` unless `precision` is one of `PRECISIONS`."""
    if precision not in PRECISIONS:
        raise ValueError(f"expected the precision {', '.join(PRECISIONS)}, got {precision!r}")


def _unwrap(model: Any) -> nn.Module:
    """Strips what only concerns how Python runs the model."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrap(model.module)
    return _unwrap(model._orig_mod) if hasattr(model, "_orig_mod") else model


def _make_file(
    subject: Subject, path: str | os.PathLike[str], begin: Callable[[str], None]
) -> tuple[bytes, list[str]]:
    """Returns the first file that passes its check, and what to warn of.

    What only makes a file faster or more general is given up before the file is. A lower precision
    is not, since it was asked for, and it comes with the optimisations.
    """
    is_package = Path(path).suffix == ".pt2"
    make = make_package if is_package else make_torchscript
    may_fix = is_package and subject.free and not subject.must_be_free
    can_be_plain = subject.precision == "float32"
    causes: list[Exception] = []
    for free in [subject.free, []] if may_fix else [subject.free]:
        for is_optimized in [True, False] if can_be_plain else [True]:
            try:
                if is_optimized:
                    begin("optimising")
                    model = optimize(subject.reference.model, PRECISIONS[subject.precision])
                    if is_package:  # Before minutes of compilation.
                        check_module(subject, copy_model(model), subject.example)
                else:
                    model = copy_model(subject.reference.model)
                content, notes = make(subject, model, free, begin)
            except OSError as error:
                if error.errno is None or error.filename is not None:
                    raise
                raise OSError(error.errno, error.strerror, os.fspath(path)) from None
            except Exception as error:  # Torch's compilers raise errors of many types.
                causes.append(error)
                continue
            lacks = ["optimisations"] * (not is_optimized) + ["free sizes"] * (free != subject.free)
            if lacks:
                notes.append(
                    f"saved without {' or '.join(lacks)}; with them, {_summary(causes[0])}"
                )
            return content, notes
    failure = "cannot be saved" if can_be_plain else f"cannot be saved in {subject.precision}"
    raise ValueError(f"{path}: {failure}: {_summary(causes[-1])}") from causes[-1]


def _summary(error: Exception) -> str:
    """The line of a message that gives the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    line = lines[-1 if "Traceback of TorchScript" in str(error) else 0]
    return line if isinstance(error, ValueError) else f"{type(error).__name__}: {line}"
