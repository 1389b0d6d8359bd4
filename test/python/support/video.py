"""Small videos with known content."""

from fractions import Fraction

import numpy as np
import pytest
import skimage.data

PHOTO = skimage.data.chelsea()


def moving_photo(count, step=(2, 1), size=(96, 64)):
    """Views of a photo whose flow from each to the next is `step`."""
    corners = ((200 - step[0] * i, 150 - step[1] * i) for i in range(count))
    return [PHOTO[y : y + size[1], x : x + size[0]].copy() for x, y in corners]


def write_video(
    name, frames, rate=25, codec="libx264", milliseconds=None, seconds_of_sound=0, **settings
):
    """Writes RGB frames with the codec's usual B-frames. `settings` are the codec context's."""
    av = pytest.importorskip("av")
    options = {"movflags": "faststart"} if str(name).endswith(".mp4") else {}
    with av.open(str(name), "w", container_options=options) as container:
        stream = container.add_stream(
            codec, rate, {"crf": "12"} if codec == "libx264" else {"qmax": "3"}
        )
        stream.height, stream.width, _ = frames[0].shape
        if milliseconds:
            settings["time_base"] = Fraction(1, 1000)
        for key, value in settings.items():
            setattr(stream.codec_context, key, value)
        if seconds_of_sound:
            sound = container.add_stream("aac", 8000, layout="mono")
            samples = np.zeros((1, 8000 * seconds_of_sound), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(sound.encode(silence) + sound.encode())
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                format="yuv420p",
                dst_colorspace="ITU709" if settings.get("colorspace") == 1 else "ITU601",
                dst_color_range=settings.get("color_range", 1),
            )
            frame.pts = milliseconds[index] if milliseconds else index
            frame.time_base = settings.get("time_base", 1 / Fraction(rate))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
