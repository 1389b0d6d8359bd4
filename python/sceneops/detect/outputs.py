"""Which files the command writes for the name that `--output` gives."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sceneops import media

from .results import is_results_file

_MARK = ".boxes"  # In a folder, it tells our pictures from the user's.
_FOLDER_JSON = "detections.json"


class Outputs:
    """The JSON file and the pictures of a run.

    Args:
        output: A .json file alone, a video, a picture, a series of pictures or a folder.
        json: The JSON file, or None for one that is named after `output`.
        source: The inputs.
        picture_suffix: The format of the pictures in a folder.
        protected: The other files that the run reads.

    Attributes:
        json: The JSON file.
        has_pictures: Whether anything is to be drawn.

    Raises:
        ValueError: The suffix is unknown, or an input or an unrelated file would be replaced.
        OSError: A name cannot be that of a file.
    """

    def __init__(
        self,
        output: str,
        json: Path | None,
        source: media.Source,
        picture_suffix: str,
        protected: Sequence[str],
    ) -> None:
        self._path, self._source, self._picture_suffix = Path(output), source, picture_suffix
        path, suffix = self._path, self._path.suffix.lower()
        self._is_folder = not suffix or output.endswith(os.sep) or path.is_dir()
        known = (".json", *media.PICTURE_SUFFIXES, *media.VIDEO_FORMATS)
        if not self._is_folder and suffix not in known:
            raise ValueError(f"{output}: expected {', '.join(known)}, or a folder: {output}/")
        self.has_pictures = self._is_folder or suffix != ".json"
        if json is not None and not self.has_pictures:
            raise ValueError("--output names the JSON file already; leave out --json")
        self._is_video = not self._is_folder and suffix in media.VIDEO_FORMATS
        self._has_unique_stems = len({x.stem.casefold() for x in source.paths}) == len(source.paths)

        self._series: media.Series | None = None
        self._earlier: list[Path] = []
        default_json = path / _FOLDER_JSON if self._is_folder else path.with_suffix(".json")
        if self._is_folder:
            self._earlier = [x for end in ("jpg", "png") for x in path.glob(f"*{_MARK}.{end}")]
        elif not self.has_pictures:
            default_json = path
        elif not self._is_video:
            if media.Series.is_pattern(path):
                default_json = path.with_name(_FOLDER_JSON)
            if media.Series.is_pattern(path) or source.is_video or len(source.paths) > 1:
                self._series = media.Series(path)
                self._earlier = self._series.existing()
        self.json = json or default_json

        first = self._picture_path(0)
        media.check_output([self.json, first, *self._earlier], [*source.paths, *protected])
        if self._series:
            self._series.earlier()
        else:
            for earlier in self._earlier:
                media.check_earlier(earlier)
        if self.has_pictures and os.path.realpath(self.json) == os.path.realpath(first):
            raise ValueError(f"{json}: is the name of a picture too; choose another --json")
        is_implied = json is None and self.has_pictures
        if is_implied and self.json.exists() and not is_results_file(self.json):
            raise ValueError(f"{self.json}: holds something else; name the results with --json")

    @contextmanager
    def open_pictures(self, profile: media.Profile) -> Iterator[Callable[[int, media.Frame], None]]:
        """Gives a function that queues the picture of each index in turn."""
        if self._is_video:
            with media.open_video(self._path, self._source, profile) as video:
                yield lambda _, picture: video.write(picture.pixels, picture)
        else:
            is_one_file = not (self._is_folder or self._series)
            marked = partial(media.write_marked, media.write_picture)
            write = media.write_picture if is_one_file else marked
            with media.FileWriter(profile) as files:
                yield lambda index, picture: files.submit(
                    write, self._picture_path(index), picture.pixels
                )

    def remove_earlier(self) -> None:
        """Removes an earlier run's results, which could pass for new ones."""
        for path in self._earlier:
            path.unlink(missing_ok=True)
        if self.json.is_file() and not self.json.is_symlink() and is_results_file(self.json):
            self.json.unlink()

    def describe(self, count: int) -> str:
        """Names the files of a run that had `count` inputs."""
        if not self.has_pictures:
            return str(self.json)
        first, last = self._picture_path(0), self._picture_path(count - 1)
        return f"{first}{'' if first == last else f' ... {last.name}'} and {self.json}"

    def _picture_path(self, index: int) -> Path:
        if not self._is_folder:
            return self._path if self._series is None else self._series[index]
        stem = self._source.paths[0 if self._source.is_video else index].stem
        if self._source.is_video or not self._has_unique_stems:
            stem += f"_{index:06}"
        return self._path / f"{stem}{_MARK}{self._picture_suffix}"
