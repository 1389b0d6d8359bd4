"""Images of more than 8 bits a channel, as cameras' and converters' software writes them."""

import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image, ImageOps

from sceneops.cli import main
from sceneops.flow import end_point_error, read_flo
from sceneops.flow.frames import read_pair

TEN_BITS = np.random.default_rng(0).permutation(np.arange(3 * 1024) % 1024).reshape(16, 64, 3)
TEN_BITS = TEN_BITS.astype(np.uint16)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_with_opencv(name, rgb):
    assert cv2.imwrite(name, rgb[..., ::-1])


def write_tiff(**options):
    return lambda name, rgb: tifffile.imwrite(name, rgb, photometric="rgb", **options)


def write_planes(name, rgb, **options):
    write_tiff(planarconfig="separate", **options)(name, rgb.transpose(2, 0, 1))


def with_alpha(name, rgb):
    assert cv2.imwrite(name, np.dstack([rgb[..., ::-1], rgb[..., 0]]))


WRITERS = {
    "rgb.png": write_with_opencv,
    "alpha.png": with_alpha,
    "rgb.ppm": write_with_opencv,
    "lzw.tif": write_with_opencv,
    "plain.tif": write_tiff(),
    "big-endian.tif": write_tiff(byteorder=">"),
    "tiles.tif": write_tiff(tile=(16, 16), compression="zlib", bigtiff=True),
    "private-tag.tif": write_tiff(extratags=[(65000, "H", 1, 6, True)]),
    "planes.tif": write_planes,
}


@pytest.mark.parametrize("name", WRITERS)
def test_16_bit_colour_keeps_every_level(name, capfd):
    WRITERS[name](name, TEN_BITS)
    np.testing.assert_array_equal(np.rint(1023 * read_pair(name, name)[0]), TEN_BITS)
    assert capfd.readouterr().err == ""


def test_16_bit_jpeg_2000_keeps_every_level():
    rgb = np.tile(TEN_BITS, (4, 1, 1))  # The encoder takes no smaller picture.
    assert cv2.imwrite("a.jp2", rgb[..., ::-1], [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000])
    np.testing.assert_array_equal(np.rint(1023 * read_pair("a.jp2", "a.jp2")[0]), rgb)


def test_other_deep_colour():
    Path("stated.ppm").write_bytes(b"P6 64 16 1023\n" + TEN_BITS.astype(">u2").tobytes())
    write_tiff()("float.tif", TEN_BITS / np.float32(1023))
    for name in ("stated.ppm", "float.tif"):
        np.testing.assert_array_equal(np.rint(1023 * read_pair(name, name)[0]), TEN_BITS)


@pytest.mark.parametrize("write", [write_planes, lambda *x, **options: write_tiff(**options)(*x)])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_upright(write, orientation):
    picture = (TEN_BITS // 4).astype(np.uint8)
    write("turned.tif", picture * np.uint16(257), extratags=[(274, "H", 1, orientation, True)])
    image = Image.fromarray(picture)
    image.getexif()[274] = orientation
    np.testing.assert_array_equal(
        np.rint(255 * read_pair("turned.tif", "turned.tif")[0]), ImageOps.exif_transpose(image)
    )


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_both_frames_get_the_scale_of_the_brighter(bits, channels):
    white = 2**bits - 1
    bright = np.rint(TEN_BITS[..., :channels] / 1023 * white).astype(np.uint16)
    dim = bright // 5
    bright[0, 0] = 65535  # A dead pixel.
    write_with_opencv("bright.png", bright)
    write_with_opencv("dim.png", dim)
    for frame, samples in zip(read_pair("dim.png", "bright.png"), (dim, bright), strict=True):
        expected = np.broadcast_to(np.minimum(samples / white, 1), TEN_BITS.shape)
        np.testing.assert_allclose(frame, expected, 1e-6)


@pytest.mark.parametrize(
    ("samples", "white", "hot"),
    [(TEN_BITS, 1023, 60000), (TEN_BITS, 1023, 4095), (TEN_BITS / np.float32(1023), 1, 200)],
)
def test_a_hot_pixel_does_not_darken_the_frames(samples, white, hot):
    samples = samples.copy()
    samples[0, 0] = hot
    write_tiff()("hot.tif", samples)
    frame, _ = read_pair("hot.tif", "hot.tif")
    np.testing.assert_allclose(frame, np.minimum(samples / white, 1), 1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_with_zero_for_white(dtype):
    grey, white = TEN_BITS[..., 0] // 4, np.iinfo(dtype).max
    tifffile.imwrite(
        "a.tif", (white - grey * (white // 255)).astype(dtype), photometric="miniswhite"
    )
    np.testing.assert_allclose(read_pair("a.tif", "a.tif")[0][..., 0], grey / 255, 1e-6)


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        (TEN_BITS.transpose(2, 0, 1), {"imagej": True}, "3 separate channels"),
        (TEN_BITS, {"photometric": "minisblack", "planarconfig": "contig"}, "3 separate channels"),
        (np.float32([[0, 1]]), {"photometric": "miniswhite"}, "0 for white"),
    ],
)
def test_a_tiff_that_is_neither_rgb_nor_plain_grey_is_refused(samples, options, cause):
    tifffile.imwrite("a.tif", samples, **options)
    with pytest.raises(ValueError, match=f"a.tif: cannot decode the image: it has {cause}"):
        read_pair("a.tif", "a.tif")


def test_a_dark_8_bit_frame_is_not_stretched():
    dark = (TEN_BITS // 32).astype(np.uint8)
    write_with_opencv("dark.png", dark)
    np.testing.assert_allclose(read_pair("dark.png", "dark.png")[0], dark / 255, 1e-6)


def test_frames_of_different_depths_are_refused():
    write_with_opencv("a.png", TEN_BITS)
    write_with_opencv("b.png", TEN_BITS * 64)
    with pytest.raises(ValueError, match=r"a\.png holds 10-bit values and b\.png 16-bit ones"):
        read_pair("a.png", "b.png")


@pytest.mark.parametrize("name", ["rgb.png", "plain.tif", "lzw.tif", "planes.tif"])
def test_a_file_that_is_cut_off_gets_one_line(name, capfd):
    WRITERS[name](name, TEN_BITS)
    Path(name).write_bytes(Path(name).read_bytes()[:900])
    assert main(["demo", name, name]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith(f"sceneops demo: {name}: cannot decode")


def test_without_opencv_only_deep_colour_is_refused(monkeypatch):
    write_with_opencv("deep.png", TEN_BITS)
    write_with_opencv("plain.tif", TEN_BITS.astype(np.uint8))
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert read_pair("plain.tif", "plain.tif")[0].shape == TEN_BITS.shape
    with pytest.raises(ValueError, match="pip install opencv-python-headless"):
        read_pair("deep.png", "deep.png")


def test_the_demo_gives_the_flow_of_the_8_bit_picture():
    photo = skimage.data.astronaut()
    frames = photo[100:230, 180:350], photo[103:233, 175:345]
    flows = []
    for white, dtype in ((255, np.uint8), (1023, np.uint16)):
        for name, frame in zip(("a.png", "b.tif"), frames, strict=True):
            write_with_opencv(name, np.rint(frame * (white / 255)).astype(dtype))
        assert main(["demo", "a.png", "b.tif", "--device", "cpu"]) == 0
        flows.append(read_flo("demo-output/flow.flo"))
    assert end_point_error(*flows) < 0.01
