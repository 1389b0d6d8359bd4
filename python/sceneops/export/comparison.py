"""Tells a broken file from one that only rounds differently than the eager model.

No fixed tolerance can: a near-tie reorders a detector's rows or changes their number. So where a
result is outside the tolerance, the eager model is run with as much rounding, and the file may
differ from it by twice what that changes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .calls import Call
from .record import dtype_name
from .reference import Reference, Results

# The relative error that always passes, and the most that rounding excuses in a model that makes no
# discrete choice. Beyond that the precision is too low for the model.
_TOLERANCES = {torch.float32: (1e-4, 0.01), torch.float16: (5e-3, 0.1), torch.bfloat16: (0.04, 0.3)}
_TRIALS = 9
_TRIALS_IF_RANDOM = 33
_MOST_COLUMNS = 16
_QUANTILES = 256


class Mismatch(ValueError):
    """A result differs from the eager model's. The message says which, and by how much."""

    def __init__(self, message: str, turn: int) -> None:
        super().__init__(message)
        self.is_after_first_call = turn > 0


class _Error(NamedTuple):
    in_place: float  # Element by element. Infinite if the shapes differ.
    in_any_order: float  # Between the sorted values, so that it outlasts a reordering.


def compare(
    actual: Sequence[Sequence[Tensor]],
    reference: Reference,
    calls: Sequence[Call],
    dtype: torch.dtype,
    names: Sequence[str],
) -> None:
    """Raises `Mismatch` unless `actual` holds the results of `calls`, as computed in `dtype`.

    `names` are those of the results, for the message.
    """
    expected = reference.series(calls)
    tolerance, limit = _TOLERANCES[dtype]
    suspects = {}
    for turn, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if len(ours) != len(theirs):
            raise Mismatch(f"expected {len(theirs)} results, got {len(ours)}", turn)
        for index, (x, (key, wanted)) in enumerate(zip(ours, theirs.items(), strict=True)):
            name = names[index] if len(names) == len(theirs) else key
            subject = f"'{name}'{_describe_call(calls, turn)}"
            if fault := _find_gross_fault(x, wanted):
                raise Mismatch(f"{subject} {fault}", turn)
            if (error := _measure(x, wanted)).in_place > tolerance:
                suspects[turn, key] = subject, x, error

    allowed = dict.fromkeys(suspects, _Error(tolerance, tolerance))
    for trial in range(_TRIALS_IF_RANDOM if reference.is_random else _TRIALS):
        if not suspects:
            return
        try:
            rounded, has_chosen = reference.rounded_series(calls, dtype, trial)
        except Exception:  # The model may check its own values.
            continue
        for (turn, key), (_, _, error) in list(suspects.items()):
            wanted = expected[turn][key]
            most = math.inf if has_chosen or reference.is_random else _ceiling(wanted, limit)
            spread = _spread(rounded[turn], key, wanted)
            bounds = zip(allowed[turn, key], spread, strict=True)
            bound = _Error(*(max(old, min(tolerance + 2 * new, most)) for old, new in bounds))
            allowed[turn, key] = bound
            if error.in_place <= bound.in_place and error.in_any_order <= bound.in_any_order:
                del suspects[turn, key]
    for (turn, key), (subject, x, error) in suspects.items():
        raise Mismatch(_explain(subject, x, expected[turn][key], error, allowed[turn, key]), turn)


def _describe_call(calls: Sequence[Call], turn: int) -> str:
    first, shapes = ([tuple(x.shape) for x in calls[i].tensors.values()] for i in (0, turn))
    if shapes == first:
        return f" of call {turn + 1}" if turn else ""
    return " for inputs of " + ", ".join(map(str, shapes))


def _find_gross_fault(actual: Tensor, expected: Tensor) -> str | None:
    # A Python number has no dtype of its own.
    is_number = expected.dim() == 0 and expected.dtype in (torch.float64, torch.int64)
    if actual.dim() != expected.dim() or (actual.dtype != expected.dtype and not is_number):
        ours, theirs = (f"{dtype_name(x.dtype)} {tuple(x.shape)}" for x in (actual, expected))
        return f"is {ours}, but the eager model's is {theirs}"
    if expected.isfinite().all() and (count := int((~actual.isfinite()).sum())):
        places = f"{count} of {actual.numel()} places"
        return f"is infinite or NaN in {places}, but the eager model's is finite"
    return None


def _spread(rounded: Results, key: str, expected: Tensor) -> _Error:
    return _measure(rounded[key], expected) if key in rounded else _Error(math.inf, math.inf)


def _ceiling(expected: Tensor, limit: float) -> float:
    """A result near zero is often a difference, whose relative error says nothing."""
    return limit / min(max(_root_mean_square(_finite(_real(expected))), 1e-30), 1)


def _measure(actual: Tensor, expected: Tensor) -> _Error:
    ours, theirs = _real(actual), _real(expected)
    if ours.shape != theirs.shape:
        in_place = math.inf
    elif expected.is_floating_point() or expected.is_complex():
        in_place = _relative_error(ours, theirs)
    else:
        in_place = int((actual.cpu() != expected.cpu()).sum()) / max(expected.numel(), 1)
    if in_place == 0:
        return _Error(0, 0)
    if ours.numel() == 0 or theirs.numel() == 0:
        return _Error(in_place, math.inf)
    # A short last axis holds fields, such as a box's coordinates.
    width = theirs.size(-1) if theirs.dim() > 1 and ours.shape[-1:] == theirs.shape[-1:] else 1
    columns = (_quantiles(x, width if width <= _MOST_COLUMNS else 1) for x in (ours, theirs))
    return _Error(in_place, _relative_error(*columns))


def _real(x: Tensor) -> Tensor:
    return (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).cpu().double()


def _finite(x: Tensor) -> Tensor:
    return x.nan_to_num(0, 0, 0)


def _root_mean_square(x: Tensor) -> float:
    return float(x.norm()) / math.sqrt(max(x.numel(), 1))


def _differences(actual: Tensor, expected: Tensor) -> Tensor:
    are_same = (actual == expected) | (actual.isnan() & expected.isnan())
    return (actual - expected).masked_fill(are_same, 0).abs().nan_to_num(math.inf, math.inf)


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    error = _root_mean_square(_differences(actual, expected))
    return error / max(_root_mean_square(_finite(expected)), 1e-30)


def _quantiles(x: Tensor, width: int) -> Tensor:
    ordered = _finite(x).reshape(-1, width).sort(dim=0).values
    return ordered[(2 * torch.arange(_QUANTILES) + 1) * len(ordered) // (2 * _QUANTILES)]


def _explain(subject: str, actual: Tensor, expected: Tensor, error: _Error, allowed: _Error) -> str:
    if actual.shape != expected.shape and allowed.in_place < math.inf:
        shapes = [tuple(x.shape) for x in (actual, expected)]
        return f"{subject} has the shape {shapes[0]}, but the eager model's has {shapes[1]}"
    if error.in_place > allowed.in_place:
        largest = float(_differences(_real(actual), _real(expected)).max())
        amount, bound = f"{100 * error.in_place:.3g}% (up to {largest:.3g})", allowed.in_place
    else:
        amount, bound = f"{100 * error.in_any_order:.3g}% in any order", allowed.in_any_order
    return (
        f"{subject} differs from the eager model's by {amount}, "
        f"where {100 * bound:.3g}% is allowed for rounding"
    )
