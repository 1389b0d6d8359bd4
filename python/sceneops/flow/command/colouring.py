"""Draws all the flows of a sequence on one scale."""

import math
from collections.abc import Sequence

from torch import Tensor

from sceneops.flow.colour import draw, fast_length
from sceneops.media import Frame, Profile, download

from .outputs import Output

# The opening that is held back to choose the scale. It is shorter for frames larger than 1080p.
_OPENING_PAIRS = 16
_OPENING_PIXELS = 2**25
_LEAST_LENGTH = 1.0  # Below it, the noise of a still scene would get full colour.
_LEAST_SHARE_OF_DIAGONAL = 0.005  # For a longer sequence, which may only start still.


class Colouring:
    """A context that draws flows on their device, and writes the pictures to `outputs`.

    Attributes:
        max_length: The length at which colours saturate. If it is None, the first flows decide.
    """

    def __init__(
        self, outputs: Sequence[Output], max_length: float | None, profile: Profile
    ) -> None:
        self.max_length = max_length
        self._outputs, self._profile = outputs, profile
        self._held: list[tuple[Tensor, Frame]] = []

    def __enter__(self) -> "Colouring":
        return self

    def __exit__(self, *_: object) -> None:
        self._flush(_LEAST_LENGTH)

    def add(self, flow: Tensor, frame: Frame) -> None:
        """Draws the (2, H, W) flow from `frame` to the next, as soon as the scale is known."""
        if not self._outputs:
            return
        self._held.append((flow, frame))
        opening = min(_OPENING_PAIRS, _OPENING_PIXELS // math.prod(frame.size))
        if self.max_length or len(self._held) > max(opening, 1):
            self._flush(max(_LEAST_LENGTH, _LEAST_SHARE_OF_DIAGONAL * math.hypot(*frame.size)))

    def _flush(self, least_length: float) -> None:
        held, self._held = self._held, []
        for flow, frame in held:
            with self._profile.stage("draw"):
                self.max_length = self.max_length or _choose_length(held, least_length)
                picture = download(draw(flow, self.max_length))
            for output in self._outputs:
                output.write(picture, frame)


def _choose_length(flows: Sequence[tuple[Tensor, Frame]], least_length: float) -> float:
    lengths = sorted(fast_length(flow) for flow, _ in flows)
    # Not quite the most, since a cut between scenes has a wild flow. It is rounded so that the
    # printed value, given as --max-length, gives the same colours.
    return float(f"{max(lengths[len(lengths) * 9 // 10], least_length):.3g}")
