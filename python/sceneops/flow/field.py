"""Flow fields with unknown pixels, and the error between two of them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

UNKNOWN = 1e10
"""The value that marks a pixel as having no known flow."""

_LARGEST_KNOWN = 1e9


def as_flow(values: ArrayLike, name: str) -> NDArray[np.float32]:
    """Converts to a float32 array and checks its shape. `name` is the argument's, for the error."""
    flow = np.asarray(values, dtype=np.float32)
    if flow.ndim != 3 or flow.shape[2] != 2 or flow.size == 0:
        raise ValueError(f"expected {name} of non-empty shape (H, W, 2), got {flow.shape}")
    return flow


def is_known(flow: ArrayLike) -> NDArray[np.bool_]:
    """Returns an (H, W) mask that is False where a component is NaN or above 1e9 in magnitude."""
    return np.abs(as_flow(flow, "flow")).max(axis=2) <= _LARGEST_KNOWN


def end_point_error(flow: ArrayLike, truth: ArrayLike) -> float:
    """Returns the mean Euclidean distance, in pixels, between two (H, W, 2) flows.

    Pixels where `truth` is unknown are left out.

    Raises:
        ValueError: The shapes are wrong or differ, or `truth` has no known pixel.
    """
    estimated, true = as_flow(flow, "flow"), as_flow(truth, "truth")
    if estimated.shape != true.shape:
        raise ValueError(
            f"expected flow and truth of one shape, got {estimated.shape} and {true.shape}"
        )
    known = is_known(true)
    if not known.any():
        raise ValueError("expected truth with at least one known pixel")
    return float(np.linalg.norm(estimated[known].astype(np.float64) - true[known], axis=1).mean())
