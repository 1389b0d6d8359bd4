"""Runs a module or a saved file beside the eager model, and raises if their results differ."""

import errno
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import sceneops
from sceneops.convert import convert_file

from .calls import Call, flatten_results
from .comparison import Mismatch, compare
from .reference import repeatable
from .resizing import varied_call
from .subject import Subject
from .traits import to_frames

_CALLS_WITH_STATE = 3
_CALLS_TO_FILL_A_QUEUE = 33
# How a file says that it cannot take an input. That is no wrong result.
_REFUSALS = ("the package was compiled for", "would take another path")


class LostState(ValueError):
    """The model keeps state in Python attributes, which a trace or a package cannot do."""

    def __init__(self, names: list[str], sign: str = "") -> None:
        listed = ", ".join(map(repr, names[:3]))
        super().__init__(
            f"it keeps state in {listed}, which only a scripted .pt file can assign to; "
            "register a buffer, and update it in place" + (sign and f" ({sign})")
        )


@contextmanager
def without_assignments(subject: Subject, keeps_buffers: bool) -> Iterator[None]:
    """A context for making a file that drops assignments to attributes. Raises if they matter.

    With `keeps_buffers`, the file does keep those to registered buffers.
    """
    reference = subject.reference
    buffers = dict(reference.model.named_buffers()) if keeps_buffers else {}
    dropped = [name for name in reference.assigned if name not in buffers]
    if reference.counters:
        raise LostState(reference.counters)
    if dropped and dropped == reference.assigned and _remembers(subject):
        raise LostState(dropped)
    try:
        yield
    except Mismatch as error:
        if dropped and error.is_after_first_call:
            raise LostState(dropped, str(error)) from None
        raise


def _remembers(subject: Subject) -> bool:
    """Whether assignments alone let one eager call affect the next, however slightly."""
    reference, example = subject.reference, subject.example
    other = varied_call(example, subject.traits, seed=1)
    if reference.writes_tensors or reference.is_random:
        return False
    if not (reference.takes(other) and reference.takes(other, after=[example])):
        return False
    second = list(reference.series([example, other])[1].values())
    try:
        compare([second], reference, [other], torch.float32, subject.output_names)
    except Mismatch:
        return True
    return False


def check_module(subject: Subject, module: Callable[..., Any], call: Call) -> None:
    """Raises `Mismatch` unless a first call of `module` gives the eager model's results."""
    with repeatable(subject.reference.device):
        actual = list(flatten_results(module(*call.copies())).values())
    compare([actual], subject.reference, [call], subject.rounding, subject.output_names)


def finish_file(
    subject: Subject, content: bytes, suffix: str, others: Iterable[Call]
) -> tuple[bytes, list[str]]:
    """Makes a file independent of torchvision, and checks it. Returns it, and what to warn of.

    The check runs the example, then other values if the model has state, and then the first of the
    `others` that the file takes, or other values if there is none. Images go in as uint8 frames.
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
    reference, example, traits = subject.reference, subject.example, subject.traits

    def as_frames(name: str, x: Tensor) -> Tensor:
        if not traits[name].takes_frames or x.size(2) == 3:  # That would count as channels.
            return x
        return to_frames(x, traits[name].channels == "BGR")

    calls: list[Call] = []
    actual: list[list[Tensor]] = []

    def attempt(call: Call) -> bool:
        try:
            actual.append(predictor.run(*call.map(as_frames).copies()))
        except (RuntimeError, ValueError) as error:
            if not any(words in str(error) for words in _REFUSALS):
                raise
            return False
        calls.append(call)
        return True

    def attempt_first(candidates: Iterable[Call]) -> bool:
        return any(reference.takes(call, calls) and attempt(call) for call in candidates)

    with repeatable(reference.device):
        actual.append(predictor.run(*example.copies()))
        calls.append(example)
        if reference.has_state:
            count = _CALLS_TO_FILL_A_QUEUE if reference.is_growing else _CALLS_WITH_STATE
            varied = [varied_call(example, traits, seed) for seed in range(count)]
            if not (
                reference.takes(varied[-1], [example, *varied[:-1]]) and all(map(attempt, varied))
            ):
                actual.append(predictor.run(*example.copies()))
                calls.append(example)
        # Resizing a uniform example, such as zeros, gives no other values.
        is_uniform = any(
            x.numel() > 1 and (x == x.flatten()[0]).all() for x in example.tensors.values()
        )
        if (not attempt_first(others) or is_uniform) and not reference.has_state:
            attempt_first([varied_call(example, traits, seed=0)])
    compare(actual, reference, calls, subject.rounding, subject.output_names)
