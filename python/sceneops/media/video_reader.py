"""Decodes a video with PyAV, and notices when it is damaged or cut off."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from .frames import Frame
from .images import Samples

# A whole file may end this many frames before its stated length, since not all frames state theirs.
_MISSING_FRAMES = 2.5
_SOUND_PADDING = Fraction(1, 5)  # The seconds that an audio encoder's delay may add to it.


class _DamageError(Exception):
    """What FFmpeg would pass over in silence."""


class _Orientation(NamedTuple):
    """What turns a stored frame upright: first the transposition, then the flips."""

    transposes: bool = False
    flips_x: bool = False
    flips_y: bool = False


def probe_video(path: Path) -> tuple[int | None, Fraction, Fraction]:
    """Returns a video's likely number of frames, its frame rate, and its upright pixel aspect."""
    with _open(path) as (container, stream), _naming_damage(f"{path}, frame 0"):
        first = next(_decode(container, stream), None)
        if first is None:
            raise ValueError(f"{path}: the video has no frames")
        rate, aspect = _rate(stream), Fraction(stream.sample_aspect_ratio or 1)
        count = stream.frames or round(rate * (container.duration or 0) / av.time_base)
        return count or None, rate, 1 / aspect if _orientation(first).transposes else aspect


def read_video(path: Path) -> Generator[Frame, None, None]:
    """Yields a video's frames, upright. Each has 8 bits, unless the video has 16.

    Raises:
        ValueError: The video is damaged or cut off. It names the first frame that is missing.
    """
    with _open(path) as (container, stream):
        stream.thread_type = "AUTO"
        decoded, converter = _decode(container, stream), VideoReformatter()
        interval = 1 / _rate(stream)
        time, last_stamp = -interval, None
        for index in itertools.count():
            name = f"{path}, frame {index}"
            with _naming_damage(name):
                frame = next(decoded, None)
                if frame is None:
                    return
                if index == 0:
                    orientation = _orientation(frame)
                is_deep = frame.format.components[0].bits >= 16
                rgb = converter.reformat(frame, format="rgb48le" if is_deep else "rgb24")
            # Raw streams have no timestamps, and those of joined recordings start again.
            stamp = _shown_at(frame, stream)
            step = 0 if stamp is None or last_stamp is None else stamp - last_stamp
            time, last_stamp = time + (step if step > 0 else interval), stamp
            samples = _turn(rgb.to_ndarray(), orientation)
            yield Frame.from_samples(path, name, samples, 65535 if is_deep else 255, time)


@contextmanager
def _open(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    open(path, "rb").close()  # For Python's own OSError.
    try:
        # The prefix keeps a name with a colon from being taken for a URL.
        container = av.open(f"file:{path}", metadata_errors="replace")
    except av.FFmpegError as error:
        raise ValueError(f"{path}: not a video, or one that is damaged or cut off") from error
    with container:
        streams = [
            x for x in container.streams.video if not x.disposition & Disposition.attached_pic
        ]
        if not streams or streams[0].codec_context is None:
            raise ValueError(f"{path}: has no video in a known format")
        # A decoder paints over damage, which would show as motion. H.264's marks such frames, and
        # this option would make it refuse the harmless flaws of trimmed videos too.
        if streams[0].codec_context.name != "h264":
            streams[0].codec_context.options = {"err_detect": "crccheck+explode"}
        yield container, streams[0]


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, _DamageError) as error:
        raise ValueError(f"{name}: the video is damaged or cut off") from error


def _decode(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Yields the frames up to the first that is damaged or missing, and raises there."""
    last_stamp = None
    try:
        for packet in _demux(container, stream):
            for frame in stream.decode(packet):
                yield _intact(frame)
                last_stamp = _shown_at(frame, stream)
    except EOFError as error:
        # The decoder still holds whole frames, but those after a missing B-frame would jump.
        for frame in stream.decode(None):
            stamp = _shown_at(frame, stream)
            if stamp is None or (
                last_stamp is not None and stamp - last_stamp > 1.5 / _rate(stream)
            ):
                break
            yield _intact(frame)
            last_stamp = stamp
        raise _DamageError from error
    yield from map(_intact, stream.decode(None))


def _intact(frame: av.VideoFrame) -> av.VideoFrame:
    if frame.is_corrupt:
        raise _DamageError
    return frame


def _demux(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """Yields the stream's packets from the first keyframe on. Raises EOFError if they end early."""
    kind = container.format.name.partition(",")[0]
    end, count, has_begun = Fraction(0), 0, False
    # Matroska states only the length of its longest stream.
    for packet in container.demux(list(container.streams) if kind == "matroska" else [stream]):
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None and packet.time_base:
            end = max(end, (stamp + (packet.duration or 0)) * packet.time_base)
        if packet.stream.index == stream.index and packet.size:
            # In a transport stream, the mark is also on the seam between joined recordings.
            if packet.is_corrupt and kind != "mpegts":
                raise EOFError
            count += 1
            if has_begun := has_begun or packet.is_keyframe:
                yield packet
    # A count proves only that a file is whole: it includes frames that were trimmed or dropped.
    is_whole = 0 < stream.frames <= count
    if not is_whole and end < _stated_end(container, stream, kind) - _MISSING_FRAMES / _rate(
        stream
    ):
        raise EOFError


def _stated_end(container: InputContainer, stream: av.VideoStream, kind: str) -> Fraction:
    """The length that the header gives, in seconds, or 0 for a kind of file that has none."""
    if kind == "matroska":
        padding = _SOUND_PADDING if container.streams.audio else 0
        return Fraction(container.duration or 0, av.time_base) - padding
    ticks = {"avi": stream.frames, "mov": stream.duration}.get(kind)
    return _to_seconds(ticks, stream) or Fraction(0)


def _rate(stream: av.VideoStream) -> Fraction:
    return Fraction(stream.guessed_rate or stream.average_rate or 25)


def _shown_at(frame: av.VideoFrame, stream: av.VideoStream) -> Fraction | None:
    # AVI stores no presentation times, and FFmpeg's guesses are out of order with B-frames.
    return _to_seconds(frame.dts if stream.container.format.name == "avi" else frame.pts, stream)


def _to_seconds(ticks: int | None, stream: av.VideoStream) -> Fraction | None:
    return None if ticks is None or stream.time_base is None else ticks * stream.time_base


def _orientation(frame: av.VideoFrame) -> _Orientation:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return _Orientation()
    # It takes (x, y) to (ax + cy, bx + dy). `frame.rotation` would miss a mirror image.
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    return (
        _Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else _Orientation(False, a < 0, d < 0)
    )


def _turn(samples: Samples, orientation: _Orientation) -> Samples:
    # NumPy would move the channels one at a time, and take longer than the decoder.
    if orientation.transposes:
        samples = cv2.transpose(samples)
    if orientation.flips_x:
        samples = cv2.flip(samples, 1)
    return cv2.flip(samples, 0) if orientation.flips_y else samples
