"""Encodes a video with PyAV, in a form that ordinary players take."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from .frames import Frame
from .outputs import VIDEO_FORMATS
from .reporting import Profile
from .threads import Workers

# Without B-frames, a fragmented MP4 starts at time 0 and AVI keeps its frames' order.
_H264 = "libx264", {"preset": "veryfast", "crf": "18", "bf": "0"}
_VP9 = "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "crf": "24", "b": "0"}
# The fragments play even if the process is killed. Closing turns them into an ordinary MP4.
_MP4_OPTIONS = {"movflags": "hybrid_fragmented+frag_keyframe"}
_SECONDS_BETWEEN_KEYFRAMES = 2
_LEAST_TICKS_A_SECOND = 10_000
_BT601, _BT709 = 6, 1  # As H.273 numbers them.


class VideoWriter:
    """A context that encodes pictures on another thread. Any exit leaves a complete video."""

    def __init__(
        self, path: Path, rate: Fraction, pixel_aspect: Fraction, profile: Profile
    ) -> None:
        self._path, self._format = path, VIDEO_FORMATS[path.suffix.lower()]
        self._rate, self._pixel_aspect = rate.limit_denominator(1001), pixel_aspect
        # AVI has a slot for each tick.
        ticks = 1 if self._format == "avi" else math.ceil(_LEAST_TICKS_A_SECOND / self._rate)
        self._ticks_a_frame, self._tick = ticks, 1 / (self._rate * ticks)
        self._worker = Workers(profile, "encode", threads=1)
        self._converter = VideoReformatter()
        self._stream: av.VideoStream | None = None
        self._shape: tuple[int, ...] | None = None
        self._stamp = -ticks

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Encodes the pictures that are queued, and completes the file."""
        with self._naming_errors(), ExitStack() as last_steps:
            last_steps.callback(self._finish)
            self._worker.close()

    def write(self, pixels: NDArray[np.uint8], frame: Frame) -> None:
        """Queues (H, W, 3) RGB, which must not change afterwards, to be shown at `frame`'s time.

        Raises:
            ValueError: The picture's size is not that of the first.
            OSError: The file cannot be written.
        """
        self._shape = self._shape or pixels.shape
        if pixels.shape != self._shape:
            sizes = [f"{shape[1]}x{shape[0]}" for shape in (pixels.shape, self._shape)]
            raise ValueError(f"{frame.name} is {sizes[0]}, but the video so far is {sizes[1]}")
        self._stamp = self._next_stamp(frame.time)
        with self._naming_errors():
            self._worker.submit(self._encode, pixels, self._stamp)

    def _next_stamp(self, time: Fraction | None) -> int:
        if time is None:
            return self._stamp + self._ticks_a_frame
        # Matroska rounds times to milliseconds, which would make a constant rate look variable.
        on_the_beat = round(time * self._rate) / self._rate
        time = on_the_beat if abs(time - on_the_beat) <= Fraction(1, 1000) else time
        return max(round(time / self._tick), self._stamp + 1)

    def _encode(self, pixels: NDArray[np.uint8], stamp: int) -> None:
        height, width, _ = pixels.shape
        if height % 2 or width % 2:  # Players need 4:2:0 chroma, which needs even sides.
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        rgb = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), "rgb24")
        frame = self._converter.reformat(
            rgb, format="yuv420p", dst_colorspace=Colorspace.ITU601, dst_color_range=ColorRange.MPEG
        )
        frame.pts, frame.time_base = stamp, self._tick
        self._stream = self._stream or self._start(frame.width, frame.height)
        self._mux(self._stream, frame)

    def _start(self, width: int, height: int) -> av.VideoStream:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        options = {"flush_packets": "1"} | (_MP4_OPTIONS if self._format in ("mp4", "mov") else {})
        # The prefix keeps a name with a colon from being taken for a URL.
        self._container = av.open(
            f"file:{self._path}", "w", self._format, container_options=options
        )
        name, codec_options = _VP9 if self._format == "webm" else _H264
        stream = self._container.add_stream(name, self._rate, dict(codec_options))
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base = stream.time_base = self._tick
        codec.sample_aspect_ratio = self._pixel_aspect
        codec.gop_size = math.ceil(_SECONDS_BETWEEN_KEYFRAMES * self._rate)
        codec.thread_type = "AUTO"
        # Programs that ignore these tags assume BT.601's matrix.
        codec.colorspace, codec.color_range = _BT601, ColorRange.MPEG
        codec.color_primaries = codec.color_trc = _BT709
        return stream

    def _mux(self, stream: av.VideoStream, frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = self._ticks_a_frame  # Else the last frame would have none.
            self._container.mux(packet)

    def _finish(self) -> None:
        if self._stream is not None:
            with self._container:
                self._mux(self._stream, None)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            cause = f"cannot write the video: {error.strerror}"
            raise OSError(error.errno, cause, str(self._path)) from error
