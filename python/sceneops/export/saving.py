"""`save_model`: optimises a model, writes it in either format, and checks the file."""

import itertools
import os
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sceneops import jit
from sceneops._files import write_whole

from .checking import LostState, check_module
from .comparison import Mismatch
from .formats import check_target, find_compilers
from .optimize import optimize
from .optimize.copying import copy_for_inference
from .package import make_package
from .progress import Progress
from .resizing import Axis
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
    classes: Sequence[str] | None = None,
    untrained: bool = False,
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
        classes: A detector's class names, indexed by label, for the record. The default is the
            model's `CLASSES`, if it has any.
        untrained: Whether the record calls the weights random, so that `open_model` refuses them.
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
    facts = {"precision": precision, "classes": _class_names(model, classes)}
    is_package = Path(path).suffix == ".pt2"
    if is_package:
        find_compilers(for_cuda=any(x.is_cuda for x in model.parameters()))
    with (
        Progress(os.path.basename(path), progress, is_slow=is_package) as report,
        jit.without_deprecation_warnings(),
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
            facts | {"untrained": untrained or None},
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


def _class_names(model: nn.Module, given: Sequence[str] | None) -> list[str] | None:
    names = getattr(model, "CLASSES", None) if given is None else given
    if isinstance(names, list | tuple) and all(isinstance(x, str) for x in names):
        return list(names)
    if given is not None:
        raise TypeError(f"classes: expected a list of strings, got {given!r}")
    return None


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
    choices = _fewer_axes(subject) if is_package and not subject.must_be_free else [subject.free]
    can_be_plain = subject.precision == "float32"
    failure = f"{path}: cannot be saved" + ("" if can_be_plain else f" in {subject.precision}")
    causes: list[Exception] = []
    for free, is_optimized in itertools.product(choices, [True, False] if can_be_plain else [True]):
        # A wrong result shows only after compiling, so then the choices between are skipped.
        if free and free != subject.free and any(isinstance(x, Mismatch) for x in causes):
            continue
        try:
            content, notes = make(
                subject, _prepare(subject, is_optimized, is_package, begin), free, begin
            )
        except OSError as error:
            if error.errno is None or error.filename is not None:
                raise
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        except LostState as error:
            raise ValueError(f"{path}: cannot be saved: {error}") from None
        except Exception as error:  # Torch's compilers raise errors of many types.
            causes.append(error)
            continue
        fixed = [f"{name}.size({axis})" for name, axis in subject.free if (name, axis) not in free]
        losses = ["without optimisations"] * (not is_optimized)
        losses += [f"with {', '.join(fixed) if free else 'all sizes'} fixed"] * bool(fixed)
        if losses:
            notes.append(f"saved {' and '.join(losses)}; otherwise {_summary(causes[0])}")
        return content, notes
    raise ValueError(f"{failure}: {_summary(causes[-1])}") from causes[-1]


def _fewer_axes(subject: Subject) -> list[list[Axis]]:
    """The sets of free axes to try, from all to none. A size of 1 may be there to broadcast."""
    tensors = subject.example.tensors
    batches = [(name, axis) for name, axis in subject.free if axis == 0 and tensors[name].dim() > 1]
    longer = [(name, axis) for name, axis in subject.free if tensors[name].size(axis) != 1]
    either = [x for x in subject.free if x in batches or x in longer]
    choices = subject.free, either, longer, batches
    return [*map(list, dict.fromkeys(tuple(x) for x in choices if x)), []]


def _prepare(
    subject: Subject, is_optimized: bool, is_package: bool, begin: Callable[[str], None]
) -> nn.Module:
    if not is_optimized:
        return copy_for_inference(subject.reference.model)
    begin("optimising")
    model = optimize(subject.reference.model, PRECISIONS[subject.precision])
    if is_package:  # Before minutes of compilation.
        check_module(subject, copy_for_inference(model), subject.example)
    return model


def _summary(error: Exception) -> str:
    """The line of a message that gives the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    line = lines[-1 if "Traceback of TorchScript" in str(error) else 0]
    if isinstance(error, ValueError):
        return line
    frames = traceback.extract_tb(error.__traceback__)
    libraries = tuple(os.path.dirname(x) + os.sep for x in (torch.__file__, __file__))
    places = [
        x for x in frames if x.name == "forward" and not x.filename.startswith((*libraries, "<"))
    ]
    place = f" at {os.path.basename(places[-1].filename)}:{places[-1].lineno}" if places else ""
    return f"{type(error).__name__}{place}: {line}"
