"""Middlebury's colour coding: hue shows the direction of motion and saturation its length."""

import math
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .field import LARGEST_KNOWN, FlowLike, as_flow

# Red, yellow, green, cyan, blue, magenta and red again, spaced by how different they look.
_WHEEL_COLOURS = np.array(
    [(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)]
)
_WHEEL_PLACES = (0, 15, 21, 25, 36, 49, 55)
_WHEEL_STEPS = _WHEEL_PLACES[-1]
_FAST_QUANTILE = 0.99


def to_colour(flow: FlowLike, max_length: float | None = None) -> NDArray[np.uint8]:
    """Draws a flow in Middlebury's colours: hue for the direction, and saturation for the length.

    Args:
        flow: A flow in pixels.
        max_length: The length in pixels at which colours saturate. The default is the 99th
            percentile of the lengths, so that a few outliers do not wash out the picture.

    Returns:
        An (H, W, 3) uint8 RGB picture. Right is red, down yellow, left light blue and up violet.
        Pixels at rest are white, and unknown ones black.
    """
    if max_length is not None and not max_length > 0:
        raise ValueError(f"expected a positive max_length, got {max_length}")
    planes = torch.from_numpy(as_flow(flow, "flow").transpose(2, 0, 1).copy())
    return draw(planes, max_length or fast_length(planes) or 1).numpy()


def draw(flow: Tensor, max_length: float) -> Tensor:
    """`to_colour` from a (2, H, W) float32 tensor to an (H, W, 3) one, on the same device."""
    known = _is_known(flow)
    u, v = flow.where(known, 0)
    place = torch.atan2(v, u).mul_(_WHEEL_STEPS / (2 * math.pi)).remainder_(_WHEEL_STEPS)
    step = place.long()
    saturation = torch.hypot(u, v).div_(max_length).clamp_(max=1)
    fraction, white = place.frac_(), known * 255.0
    channels = [
        white.addcmul(levels.take(step).addcmul_(slopes.take(step), fraction), saturation)
        for levels, slopes in _wheel(flow.device)
    ]
    return torch.stack([x.round_().to(torch.uint8) for x in channels], dim=2)


def fast_length(flow: Tensor) -> float:
    """Returns the 99th percentile of a (2, H, W) flow's known lengths, or if that is 0 the most."""
    lengths = torch.hypot(*flow)[_is_known(flow)]
    if not len(lengths):
        return 0
    # torch.quantile sorts them all, and refuses large images.
    place = _FAST_QUANTILE * (len(lengths) - 1)
    longest = lengths.topk(len(lengths) - int(place)).values
    above, below = longest[-2:][[0, -1]].tolist()
    return below + place % 1 * (above - below) or float(longest[0])


def _is_known(flow: Tensor) -> Tensor:
    known = flow.abs() <= LARGEST_KNOWN
    return known[0] & known[1]


@cache
def _wheel(device: torch.device) -> Tensor:
    """For each channel, its level less white at each step, and the slope from there to the next."""
    steps = np.arange(_WHEEL_STEPS + 2)  # An angle just below a whole turn may round up to it.
    levels = np.stack([255 * np.interp(steps, _WHEEL_PLACES, x) - 255 for x in _WHEEL_COLOURS.T])
    table = np.stack([levels[:, :-1], np.diff(levels)], axis=1)
    return torch.tensor(table, dtype=torch.float32, device=device)
