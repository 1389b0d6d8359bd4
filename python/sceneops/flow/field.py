"""Flow fields with unknown pixels, and the error between two of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

Flow = NDArray[np.float32]
FlowLike = ArrayLike | Tensor

UNKNOWN = 1e10
"""The value that marks a pixel as having no known flow."""

LARGEST_KNOWN = 1e9

# KITTI's outliers are wrong by more than both of these.
_OUTLIER_PIXELS = 3
_OUTLIER_SHARE = 0.05


class Errors(NamedTuple):
    """Totals over the pixels whose true flow is known. Those of several flows can be added up."""

    pixels: int
    distance: float
    outliers: int


def as_flow(values: FlowLike, name: str) -> Flow:
    """Converts to an (H, W, 2) float32 array. `name` is the argument's, for the error."""
    if isinstance(values, Tensor):
        values = values.float().numpy(force=True)
    flow = np.asarray(values, dtype=np.float32)
    shape = flow.shape
    if flow.ndim == 4 and shape[:2] == (1, 2):
        flow = flow[0].transpose(1, 2, 0)
    if flow.ndim != 3 or flow.shape[2] != 2 or flow.size == 0:
        raise ValueError(
            f"expected {name} of non-empty shape (1, 2, H, W) or (H, W, 2), got {shape}"
        )
    return flow


def is_known(flow: FlowLike) -> NDArray[np.bool_]:
    """Returns an (H, W) mask that is False where a component is NaN or above 1e9 in magnitude."""
    known = np.abs(as_flow(flow, "flow")) <= LARGEST_KNOWN
    return known[..., 0] & known[..., 1]


def end_point_error(flow: FlowLike, truth: FlowLike) -> float:
    """Returns the mean Euclidean distance, in pixels, between two flows, where `truth` is known.

    Raises:
        ValueError: The shapes are wrong or differ, or `truth` has no known pixel.
    """
    errors = _some_errors(flow, truth)
    return errors.distance / errors.pixels


def outlier_rate(flow: FlowLike, truth: FlowLike) -> float:
    """Returns KITTI's Fl, from 0 to 1: the share of the known pixels that are outliers.

    An outlier is wrong by more than 3 pixels, and by more than 5% of the true length.

    Raises:
        ValueError: As for `end_point_error`.
    """
    errors = _some_errors(flow, truth)
    return errors.outliers / errors.pixels


def sum_errors(flow: FlowLike, truth: FlowLike) -> Errors:
    """Compares two flows of one size. An estimate that is not known is an outlier."""
    estimated, true = as_flow(flow, "flow"), as_flow(truth, "truth")
    if estimated.shape != true.shape:
        raise ValueError(
            f"expected flow and truth of one shape, got {estimated.shape} and {true.shape}"
        )
    known = is_known(true)
    u, v = (true[..., axis][known].astype(np.float64) for axis in range(2))
    distance = np.hypot(estimated[..., 0][known] - u, estimated[..., 1][known] - v)
    is_close = distance <= np.maximum(_OUTLIER_PIXELS, _OUTLIER_SHARE * np.hypot(u, v))
    return Errors(distance.size, float(distance.sum()), int(np.count_nonzero(~is_close)))


def _some_errors(flow: FlowLike, truth: FlowLike) -> Errors:
    errors = sum_errors(flow, truth)
    if not errors.pixels:
        raise ValueError("expected truth with at least one known pixel")
    return errors
