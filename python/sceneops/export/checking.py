"""Runs a module or a saved file beside the eager model, and raises if their results differ."""

import errno
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

import sceneops
from sceneops.convert import convert_file

from .calls import Call, flatten_results
from .comparison import compare
from .reference import repeatable
from .subject import Subject
from .traits import to_frames

_CALLS_WITH_STATE = 3


def check_module(subject: Subject, module: Callable[..., Any], call: Call) -> None:
    """Raises `Mismatch` unless a first call of `module` gives the eager model's results."""
    with repeatable(subject.reference.device):
        actual = list(flatten_results(module(*call.copies())).values())
    compare([actual], subject.reference, [call], subject.rounding, subject.output_names)


def finish_file(
    subject: Subject, content: bytes, suffix: str, others: Iterable[Call]
) -> tuple[bytes, list[str]]:
    """Makes a file independent of torchvision, and checks it. Returns it, and what to warn of.

    The check runs the example, and the first of the `others` that the file takes, with uint8 frames
    for its images. A model with state runs the example several times instead.
    """
    notes = []
    with tempfile.TemporaryDirectory() as folder:
        file, converted = (Path(folder, name + suffix) for name in ("model", "converted"))
        try:
            file.write_bytes(content)
            if "torchvision" in sys.modules:  # Otherwise the model cannot have called it.
                conversion = convert_file(file, converted)
                if conversion.replaced:
                    file, content = converted, converted.read_bytes()
                if conversion.remaining:
                    notes.append(f"needs torchvision for {', '.join(conversion.remaining)}")
        except OSError as error:
            cause = f"{error.strerror} in {tempfile.gettempdir()}, where the file is checked"
            raise OSError(error.errno or errno.EIO, cause) from None
        predictor = sceneops.Predictor(file, device=subject.reference.device)
    _check_predictor(subject, predictor, others)
    return content, notes


def _check_predictor(
    subject: Subject, predictor: sceneops.Predictor, others: Iterable[Call]
) -> None:
    reference = subject.reference

    def as_frames(name: str, x: Tensor) -> Tensor:
        traits = subject.traits[name]
        is_ambiguous = x.dim() == 4 and x.size(2) == 3
        return (
            to_frames(x, traits.channels == "BGR")
            if traits.takes_frames and not is_ambiguous
            else x
        )

    calls = [subject.example] * (_CALLS_WITH_STATE if reference.has_state else 1)
    with repeatable(reference.device):
        actual = [predictor.run(*call.copies()) for call in calls]
        for call in () if reference.has_state else others:
            try:
                actual.append(predictor.run(*call.map(as_frames).copies()))
            except (RuntimeError, ValueError) as error:
                if "the package was compiled for" not in str(error):  # A limit that it knows of.
                    raise
            else:
                calls.append(call)
                break
    compare(actual, reference, calls, subject.rounding, subject.output_names)
