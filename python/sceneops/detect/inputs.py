"""What the command does differently for images and for sweeps."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from sceneops import media

from .birds_eye import View, draw_sweep, fit_view
from .detections import Detections
from .detector import Detector
from .drawing import draw_boxes
from .results import Results
from .sweeps import SWEEP_SUFFIXES, Sweep, read_sweep

_COCO_ID_DIGITS = 12


class Images:
    """Image files, or the frames of a video."""

    default_threshold = 0.5
    picture_suffix = ".jpg"

    def __init__(self, source: media.Source) -> None:
        self.source, self.unit = source, "frame" if source.is_video else "image"
        self._names = _relative_names(source.paths)
        # COCO names each file after its id, which an evaluation must be able to match.
        stems = (path.stem for path in source.paths)
        ids = [int(x) for x in stems if x.isdecimal() and len(x) <= _COCO_ID_DIGITS]
        self._ids = ids if len(set(ids)) == len(source.paths) and not source.is_video else None

    def read(self, profile: media.Profile) -> AbstractContextManager[Iterator[media.Frame]]:
        """Gives the frames, which other threads decode ahead."""
        return self.source.read(profile)

    def detect(self, detector: Detector, frame: media.Frame) -> Detections:
        """Runs the model."""
        return detector.in_image(frame.pixels)

    def draw(self, frame: media.Frame, found: Detections) -> media.Frame:
        """Returns the picture, with the frame's name and time."""
        picture = draw_boxes(frame.pixels, found)
        return media.Frame(frame.path, frame.name, picture, 255, time=frame.time)

    def record(self, results: Results, index: int, frame: media.Frame, found: Detections) -> None:
        """Adds the detections to the results."""
        entry: dict[str, Any] = {
            "id": self._ids[index] if self._ids else index + 1,
            "file_name": self._names[0 if self.source.is_video else index],
            "width": frame.size[0],
            "height": frame.size[1],
        }
        if frame.time is not None:
            entry |= {"frame": index, "time": round(float(frame.time), 6)}
        results.add_image(entry, found)


class _NamedSweep(NamedTuple):
    name: str
    sweep: Sweep


class Sweeps:
    """Files of LiDAR sweeps. With `is_one_view`, each picture shows all that earlier ones did."""

    default_threshold = 0.3
    picture_suffix = ".png"
    unit = "sweep"

    def __init__(
        self,
        source: media.Source,
        columns: int | None,
        max_intensity: float | None,
        is_one_view: bool,
    ) -> None:
        self.source, self._options = source, (columns, max_intensity)
        self._names = _relative_names(source.paths)
        self._is_one_view = is_one_view
        self._view: View | None = None

    def read(self, profile: media.Profile) -> AbstractContextManager[Iterator[_NamedSweep]]:
        """Gives the sweeps, which other threads read ahead."""

        def read_one(path: Path) -> _NamedSweep:
            with profile.stage("decode"):
                return _NamedSweep(str(path), read_sweep(path, *self._options))

        return media.map_ahead(read_one, self.source.paths)

    def detect(self, detector: Detector, item: _NamedSweep) -> Detections:
        """Runs the model."""
        return detector.in_sweep(item.sweep.points, item.sweep.ages)

    def draw(self, item: _NamedSweep, found: Detections) -> media.Frame:
        """Returns the picture, with the sweep's name."""
        self._view = fit_view(item.sweep.points, found, self._view if self._is_one_view else None)
        picture = draw_sweep(item.sweep.points, found, self._view)
        return media.Frame(Path(item.name), item.name, picture, 255)

    def record(self, results: Results, index: int, item: _NamedSweep, found: Detections) -> None:
        """Adds the detections to the results."""
        entry = {
            "file_name": self._names[index],
            "points": len(item.sweep.points),
            "max_intensity": item.sweep.max_intensity,
        }
        results.add_sweep(entry, found)


def find_inputs(
    paths: Sequence[Path],
    rate: Fraction | None,
    columns: int | None,
    max_intensity: float | None,
    is_one_view: bool,
) -> Images | Sweeps:
    """Tells images from sweeps by their suffixes.

    Raises:
        ValueError: There are both or neither, or an option is for the other kind.
        OSError: A path is missing.
    """
    files = media.list_files(paths, {*media.IMAGE_SUFFIXES, *SWEEP_SUFFIXES}, "images or sweeps")
    sweeps = [x for x in files if x.suffix.lower() in SWEEP_SUFFIXES]
    others = [x for x in files if x.suffix.lower() not in SWEEP_SUFFIXES]
    if sweeps and others:
        raise ValueError(
            f"{sweeps[0]} is a sweep and {others[0]} is not; give one kind, as with a wildcard"
        )
    if sweeps:
        source = media.Source(sweeps, False, len(sweeps), rate or media.Source.rate)
        return Sweeps(source, columns, max_intensity, is_one_view)
    if columns is not None or max_intensity is not None:
        raise ValueError(
            f"{files[0]}: --columns and --max-intensity are for {', '.join(SWEEP_SUFFIXES)} files"
        )
    return Images(media.find_frames(paths, rate))


def _relative_names(paths: Sequence[Path]) -> list[str]:
    """Returns the paths from the deepest folder that holds them all."""
    root = os.path.commonpath({os.path.abspath(path.parent) for path in paths})
    return [os.path.relpath(path, root) for path in paths]
