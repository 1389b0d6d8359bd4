"""What `sceneops flow` and `sceneops detect` share: frames in, and pictures or video out.

It needs the `media` extra. Decoding and encoding run on other threads, in bounded memory:

    source, profile = find_frames(inputs), Profile()
    with (
        source.read(profile) as frames,
        open_video(path, source, profile) as video,
        progress_bar(source.count, is_shown=True) as bar,
    ):
        for frame in frames:
            with profile.stage("draw"):
                picture = draw(frame.pixels)
            video.write(picture, frame)
            bar.update()
"""

from .devices import choose_device, download, upload
from .frames import Frame, read_image, to_unit_range
from .listing import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_files
from .outputs import (
    PICTURE_SUFFIXES,
    VIDEO_FORMATS,
    Series,
    check_earlier,
    check_output,
    write_marked,
)
from .reporting import Profile, progress_bar
from .sources import Source, find_frames
from .threads import Workers, map_ahead, read_ahead
from .writers import FileWriter, open_video, write_picture

__all__ = [
    "IMAGE_SUFFIXES",
    "PICTURE_SUFFIXES",
    "VIDEO_FORMATS",
    "VIDEO_SUFFIXES",
    "FileWriter",
    "Frame",
    "Profile",
    "Series",
    "Source",
    "Workers",
    "check_earlier",
    "check_output",
    "choose_device",
    "download",
    "find_frames",
    "list_files",
    "map_ahead",
    "open_video",
    "progress_bar",
    "read_ahead",
    "read_image",
    "to_unit_range",
    "upload",
    "write_marked",
    "write_picture",
]
