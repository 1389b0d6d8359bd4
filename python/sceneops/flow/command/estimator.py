"""Feeds each pair of consecutive frames to a flow model, in a form that its file takes."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from sceneops import Predictor
from sceneops.flow.frames import check_sizes
from sceneops.media import Frame, Profile, read_ahead, to_unit_range, upload

_Pair = tuple[Frame, Tensor, Tensor]


class Estimator:
    """Runs a model that takes two frames, and whose first result is their (1, 2, H, W) flow.

    `name` is the model's, for errors. A file that records nothing gets float32 RGB in 0..1.
    """

    def __init__(self, predictor: Predictor, name: str, profile: Profile) -> None:
        self._predictor, self._name, self._profile = predictor, name, profile
        if [x.type for x in predictor.inputs[:2]] != ["Tensor", "Tensor"]:
            inputs = ", ".join(x.name for x in predictor.inputs)
            raise ValueError(f"{name}: not a flow model: it takes ({inputs}), not two frames")
        forms = predictor.inputs[0].forms
        self._takes_pixels = any(x.dtype == torch.uint8 and x.shape[-1:] == (3,) for x in forms)
        floating = next((x for x in forms if x.dtype.is_floating_point), None)
        self._dtype = floating.dtype if floating else torch.float32
        self._is_bgr = floating is not None and floating.channels == "BGR"
        self._range = (floating and floating.range) or (0, 1)

    @contextmanager
    def run(self, pairs: Iterator[tuple[Frame, Frame]]) -> Iterator[Iterator[tuple[Frame, Tensor]]]:
        """Gives the first frame of each pair with its (2, H, W) flow, on the model's device.

        One thread uploads and another runs the model, so it need not wait for the caller's drawing.
        """
        with (
            read_ahead(self._upload_pairs(pairs)) as uploaded,
            read_ahead(self._estimate(*pair) for pair in uploaded) as flows,
        ):
            yield itertools.starmap(self._check_finite, flows)

    def _upload_pairs(self, pairs: Iterator[tuple[Frame, Frame]]) -> Generator[_Pair, None, None]:
        device, last, shared = self._predictor.device, None, None
        for first, second in pairs:
            check_sizes(first, second)
            shared, last = shared if first is last else None, second
            with self._profile.stage("upload"):
                if first.is_deep or second.is_deep:  # The scale depends on both.
                    levels = to_unit_range(first, second)
                    input1, input2 = (self._from_levels(upload(x, device)) for x in levels)
                    shared = None
                else:
                    input1 = self._upload_pixels(first) if shared is None else shared
                    input2 = shared = self._upload_pixels(second)
            yield first, input1, input2

    def _upload_pixels(self, frame: Frame) -> Tensor:
        pixels = upload(frame.pixels, self._predictor.device)
        return pixels[None] if self._takes_pixels else self._from_levels(pixels / 255)

    def _from_levels(self, levels: Tensor) -> Tensor:
        low, high = self._range
        planes = (levels.flip(2) if self._is_bgr else levels).permute(2, 0, 1)[None]
        return (planes * (high - low) + low).to(self._dtype)

    def _estimate(self, frame: Frame, input1: Tensor, input2: Tensor) -> tuple[Frame, Tensor]:
        try:
            with self._profile.stage("model"):
                results = self._predictor.run(input1, input2)
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"{self._name} failed on {frame.name}: {error}") from error
        expected, shapes = (1, 2, *frame.size[::-1]), [tuple(x.shape) for x in results]
        if shapes[:1] != [expected]:
            raise ValueError(f"{self._name}: expected a flow of shape {expected}, got {shapes}")
        return frame, results[0][0].float()

    def _check_finite(self, frame: Frame, flow: Tensor) -> tuple[Frame, Tensor]:
        # On the caller's thread, because it waits for the device.
        if not flow.sum().isfinite():
            raise ValueError(
                f"{self._name} gave NaN or infinity for {frame.name}; if it overflows, use float32"
            )
        return frame, flow
