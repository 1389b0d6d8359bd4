"""From a command's INPUT arguments to a stream of frames."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from PIL import Image

from .frames import Frame, read_image
from .listing import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_files
from .reporting import Profile
from .threads import map_ahead, read_ahead


@dataclass(frozen=True)
class Source:
    """Images, or one video.

    Attributes:
        paths: The files, in order.
        is_video: Whether the one file is a video.
        count: The number of frames. For a video it is an estimate, or None.
        rate: The frames a second, with which a video of the results plays.
        pixel_aspect: A pixel's width over its height.
    """

    paths: Sequence[Path]
    is_video: bool
    count: int | None
    rate: Fraction = Fraction(25)
    pixel_aspect: Fraction = Fraction(1)

    @contextmanager
    def read(self, profile: Profile) -> Iterator[Iterator[Frame]]:
        """Gives the frames, which other threads decode ahead.

        A bad frame raises `ValueError` or `OSError` with its name, after all the frames before it.
        """

        def decode_image(path: Path) -> Frame:
            with profile.stage("decode"):
                return read_image(path)

        if self.is_video:
            from .video_reader import read_video  # Late, because images need no PyAV.

            with (
                closing(read_video(self.paths[0])) as video,
                read_ahead(profile.timed("decode", video)) as frames,
            ):
                yield profile.timed("wait for decode", frames)
        else:
            with map_ahead(decode_image, self.paths) as frames:
                yield profile.timed("wait for decode", frames)


def find_frames(inputs: Sequence[Path], rate: Fraction | None = None) -> Source:
    """Returns the source for images and folders of them, in `list_files`' order, or for one video.

    `rate` is the frame rate of images. A video has its own.

    Raises:
        ValueError: A folder has no images, or a video is unreadable or is not the only input.
        OSError: A path is missing.
    """
    paths = list_files(inputs, IMAGE_SUFFIXES, "images")
    videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
    if videos and len(paths) > 1:
        raise ValueError(f"{videos[0]}: a video must be the only input")
    if not videos and not (len(paths) == 1 and _is_animation(paths[0])):
        return Source(paths, False, len(paths), rate or Source.rate)
    if rate is not None:
        raise ValueError(f"{paths[0]}: a video keeps its own frame rate; --fps is for images")
    from .video_reader import probe_video  # Late, because images need no PyAV.

    return Source(paths, True, *probe_video(paths[0]))


def _is_animation(path: Path) -> bool:
    if path.suffix.lower() in (".gif", ".png", ".apng"):
        # Reading it as an image will say what is wrong with it.
        with suppress(Exception), Image.open(path) as image:
            return image.format in ("GIF", "PNG") and getattr(image, "is_animated", False)
    return False
