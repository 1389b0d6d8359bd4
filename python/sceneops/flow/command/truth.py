"""Scores the flows against --truth."""

import math
import os
from pathlib import Path

from sceneops.flow.field import Errors, Flow, sum_errors
from sceneops.flow.files import FLOW_SUFFIXES, read_flow
from sceneops.media import Frame, Profile, Source, Workers, list_files


class Scorer(Workers):
    """A context that compares each flow with its true one, on other threads.

    Args:
        truth: A flow file, or a folder of them. There is one for each pair, in natural order, or
            else each has the name of its pair's first image.
        source: The frames.
        profile: Gets the stage "score".

    Attributes:
        paths: The true flows' files.
    """

    def __init__(self, truth: Path, source: Source, profile: Profile) -> None:
        super().__init__(profile, "score")
        self.paths = list_files([truth], FLOW_SUFFIXES, "flow files")
        self._truth, self._is_video, self._pairs = truth, source.is_video, 0
        self._frames = source.paths
        self._errors: list[Errors] = []
        frames = set(map(os.path.realpath, source.paths))
        if both := [path for path in self.paths if os.path.realpath(path) in frames]:
            read_flow(both[0])  # It may be no flow at all.
            raise ValueError(f"{both[0]}: is one of the frames too; name the frames themselves")
        self._by_pair = dict(enumerate(self.paths))
        if not source.is_video and len(self.paths) != len(source.paths) - 1:
            self._by_pair = self._match_names(source)
        read_flow(self.paths[0])  # A wrong kind of file is best found before the model starts.

    def skip_unscored(self) -> list[Path]:
        """Expects only the pairs that have a true flow, and returns the two images of each.

        Returns an empty list if there is no pair to skip.
        """
        numbers = sorted(self._by_pair)
        if self._is_video or len(numbers) == len(self._frames) - 1:
            return []
        self._by_pair = dict(enumerate(self._by_pair[number] for number in numbers))
        return [path for number in numbers for path in self._frames[number : number + 2]]

    def add(self, flow: Flow, frame: Frame) -> None:
        """Queues the next pair's (H, W, 2) flow. `frame` is the pair's first."""
        if path := self._by_pair.get(self._pairs):
            self.submit(self._compare, flow, path, frame.name)
        self._pairs += 1

    def report(self) -> str:
        """Returns the scores over all known pixels of all pairs. Call it after the context ends."""
        if self._is_video and self._pairs != len(self.paths):  # Only now is its length known.
            raise ValueError(self._mismatch(self._pairs))
        pixels, distance, outliers = map(math.fsum, zip(*self._errors, strict=True))
        if not pixels:
            raise ValueError(f"{self._truth}: no pixel's flow is known")
        scored = f" of {len(self._errors)} pairs" if len(self._errors) > 1 else ""
        return (
            f"mean end-point error: {distance / pixels:.3f} px\n"
            f"outlier rate (KITTI's Fl): {outliers / pixels:.2%}\n"
            f"over {int(pixels):,} known pixels{scored}"
        )

    def _match_names(self, source: Source) -> dict[int, Path]:
        numbers = {path.stem: number for number, path in enumerate(source.paths)}
        named = [path for path in self.paths if path.stem in numbers]
        by_pair = {numbers[path.stem]: path for path in named}
        last = len(source.paths) - 1
        is_ambiguous = len(numbers) <= last or len(by_pair) < len(named)
        by_pair.pop(last, None)
        # Either every true flow has its frame, or every pair has its true flow.
        if is_ambiguous or not by_pair or (len(named) < len(self.paths) and len(by_pair) < last):
            remedy = "give one for each, or name each after its pair's first frame"
            raise ValueError(f"{self._mismatch(last)}; {remedy}")
        return by_pair

    def _mismatch(self, pairs: int) -> str:
        return f"{self._truth}: the true flows number {len(self.paths)}, but the pairs {pairs}"

    def _compare(self, flow: Flow, path: Path, frame_name: str) -> None:
        truth = read_flow(path)
        if truth.shape != flow.shape:
            sizes = [f"{x.shape[1]}x{x.shape[0]}" for x in (truth, flow)]
            raise ValueError(f"{path} is {sizes[0]}, but {frame_name} is {sizes[1]}")
        self._errors.append(sum_errors(flow, truth))
