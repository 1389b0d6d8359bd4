"""Reading and writing video, against OpenCV's reader and files that PyAV writes directly."""

import os
import shutil
import struct
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from sceneops.media import VIDEO_FORMATS, Frame, Profile, Source, find_frames, open_video
from support.video import moving_photo, write_video

av = pytest.importorskip("av")

FRAMES = moving_photo(40)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, into=None):
    frames = [] if into is None else into
    with find_frames([Path(name)]).read(Profile()) as stream:
        for frame in stream:
            frames.append(frame)
    return frames


def copy(name, target):
    source = find_frames([Path(name)])
    with source.read(Profile()) as frames, open_video(Path(target), source, Profile()) as video:
        for frame in frames:
            video.write(frame.pixels, frame)


def still(pixels):
    return Frame(Path("a.png"), "a.png", pixels, 255)


def writer(name):
    return open_video(Path(name), Source([], False, None), Profile())


def read_with_opencv(name):
    capture = cv2.VideoCapture(name)
    frames = []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1])
    return frames, capture.get(cv2.CAP_PROP_FPS)


def assert_alike(frames, expected):
    assert len(frames) == len(expected)
    for frame, original in zip(frames, expected, strict=True):
        assert np.abs(getattr(frame, "pixels", frame).astype(int) - original).mean() < 5


@pytest.mark.parametrize("suffix", VIDEO_FORMATS)
def test_a_copy_keeps_the_pictures_and_the_rate(suffix):
    write_video("in.mkv", FRAMES, rate=Fraction(30000, 1001))
    copy("in.mkv", f"new/out{suffix}")
    frames, rate = read_with_opencv(f"new/out{suffix}")
    assert_alike(frames, FRAMES)
    assert rate == pytest.approx(29.97, abs=0.001)
    assert_alike(read(f"new/out{suffix}"), FRAMES)


def test_an_odd_size_is_padded_for_ordinary_players():
    with writer("out.mp4") as video:
        video.write(FRAMES[0][:63, :95], still(FRAMES[0]))
        with pytest.raises(ValueError, match=r"a\.png is 96x64, but the video so far is 95x63"):
            video.write(FRAMES[0], still(FRAMES[0]))
    with av.open("out.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 96, 64)
    assert_alike(read("out.mp4"), FRAMES[:1])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_variable_rate_is_kept(suffix):
    milliseconds = [500, 540, 580, 700, 717, 1500, 1540]
    write_video(f"in{suffix}", FRAMES[:7], milliseconds=milliseconds)
    copy(f"in{suffix}", "out.mp4")
    with av.open("out.mp4") as container:
        times = [1000 * frame.time + 500 for frame in container.decode(video=0)]
    assert times == pytest.approx(milliseconds, abs=1)


@pytest.mark.parametrize(
    ("matrix", "upright"),
    [
        ((0, 1, -1, 0), lambda x: np.rot90(x, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda x: np.rot90(x, 2)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_a_phones_rotation_is_applied(matrix, upright):
    def packed(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    write_video("in.mp4", FRAMES[:3])
    head, _, tail = Path("in.mp4").read_bytes().rpartition(packed(1, 0, 0, 1))
    Path("in.mp4").write_bytes(head + packed(*matrix) + tail)
    assert_alike(read("in.mp4"), [upright(x) for x in FRAMES[:3]])


@pytest.mark.parametrize(("matrix", "levels"), [(1, 1), (1, 2), (6, 1), (6, 2)])
def test_the_stated_matrix_and_range_are_used(matrix, levels):
    picture = np.full((32, 32, 3), (200, 40, 90), np.uint8)
    write_video("in.mp4", [picture], colorspace=matrix, color_range=levels)
    copy("in.mp4", "out.mp4")
    np.testing.assert_allclose(read("in.mp4")[0].pixels, picture, atol=3)
    np.testing.assert_allclose(read("out.mp4")[0].pixels, picture, atol=5)


def test_wide_pixels_stay_wide():
    write_video("in.mp4", FRAMES[:2], sample_aspect_ratio=Fraction(4, 3))
    copy("in.mp4", "out.mp4")
    with av.open("out.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


def test_a_16_bit_video_keeps_its_levels():
    grey = np.arange(1024, dtype=np.uint16).reshape(32, 32)
    with av.open("in.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=32, height=32, pix_fmt="gray16le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(grey, "gray16le")) + stream.encode())
    (frame,) = read("in.mkv")
    assert frame.white == 1023
    np.testing.assert_array_equal(frame.samples[..., 1], grey)


@pytest.mark.parametrize("name", ["in.ts", "in.h264", "in.avi", "in.flv", "in.mov"])
def test_other_containers(name):
    write_video(name, FRAMES)
    frames = read(name)
    assert_alike(frames, FRAMES)
    assert [frame.time for frame in frames] == [Fraction(i, 25) for i in range(40)]


def test_joined_transport_streams_play_on():
    write_video("in.ts", FRAMES[:9])
    Path("in.ts").write_bytes(2 * Path("in.ts").read_bytes())
    frames = read("in.ts")
    assert_alike(frames, 2 * FRAMES[:9])
    assert frames[-1].time == Fraction(17, 25)


@pytest.mark.parametrize("name", ["in.gif", "in.png"])
def test_an_animation_is_a_video(name):
    first, *rest = map(Image.fromarray, FRAMES[:4])
    first.save(name, save_all=True, append_images=rest, duration=100)
    assert_alike(read(name), FRAMES[:4])
    assert find_frames([Path(name)]).rate == 10


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
def test_longer_sound_is_no_sign_of_a_cut(name):
    write_video(name, FRAMES[:5], seconds_of_sound=1)
    assert len(read(name)) == 5


def test_a_video_that_an_edit_list_trims_starts_where_a_player_does():
    write_video("whole.mp4", FRAMES, gop_size=12)
    with av.open("whole.mp4") as whole, av.open("in.mp4", "w") as trimmed:
        stream = trimmed.add_stream_from_template(whole.streams.video[0])
        for packet in filter(lambda x: x.size, whole.demux()):
            shift = int(Fraction(15, 25) / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            trimmed.mux(packet)
    assert_alike(read("in.mp4"), FRAMES[15:])


@pytest.mark.parametrize("share", [0.7, 0.9])
@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.avi"])
def test_a_cut_off_video_gives_its_whole_frames_and_names_the_next(name, share):
    write_video(name, FRAMES)
    with av.open(name) as container:
        packet = [x for x in container.demux() if x.size][int(share * 40)]
    os.truncate(name, packet.pos + packet.size // 2)
    frames = []
    with pytest.raises(ValueError, match="damaged or cut off") as error:
        read(name, frames)
    assert f"{name}, frame {len(frames)}:" in str(error.value)
    assert len(frames) >= share * 40 - 4
    assert_alike(frames, FRAMES[: len(frames)])


@pytest.mark.parametrize(("name", "codec"), [("in.mp4", "libx264"), ("in.avi", "mpeg4")])
def test_a_damaged_frame_is_not_painted_over(name, codec):
    write_video(name, FRAMES, codec=codec, gop_size=10)
    with av.open(name) as container:
        packet = [x for x in container.demux() if x.is_keyframe][2]
    with open(name, "r+b") as file:
        file.seek(packet.pos + packet.size // 4)
        file.write(bytes(packet.size // 2))
    frames = []
    with pytest.raises(ValueError, match=rf"{name}, frame \d+: the video is damaged"):
        read(name, frames)
    assert len(frames) >= 15
    assert_alike(frames, FRAMES[: len(frames)])


@pytest.mark.parametrize("content", [b"", b"not a video"])
def test_what_is_no_video_is_refused(content):
    Path("in.mp4").write_bytes(content)
    with pytest.raises(ValueError, match=r"in\.mp4: not a video"):
        read("in.mp4")


@pytest.mark.parametrize("name", ["12:30 100%d.MP4", "-a.mp4", os.fsdecode(b"caf\xe9.mp4")])
def test_odd_names(name):
    with writer(name) as video:
        video.write(FRAMES[0], still(FRAMES[0]))
    assert os.listdir() == [name]
    assert_alike(read(name), FRAMES[:1])


def test_an_interrupted_or_killed_video_plays():
    def write_and_interrupt():
        with writer("out.mp4") as video:
            for pixels in FRAMES * 5:
                video.write(pixels, still(pixels))
            shutil.copy("out.mp4", "killed.mp4")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert_alike(read_with_opencv("out.mp4")[0], FRAMES * 5)
    assert_alike(read_with_opencv("killed.mp4")[0][:40], FRAMES)


def test_a_full_disk_is_reported_by_name(full_disk):
    write_video("in.mp4", FRAMES * 5)
    with pytest.raises(OSError, match=r"File too large: 'out\.mp4'"), full_disk(after_bytes=3000):
        copy("in.mp4", "out.mp4")
