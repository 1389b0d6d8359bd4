"""Reading frames, and the ground truth of the motorcycle pair."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from sceneops.flow import end_point_error, is_known
from sceneops.flow.frames import motorcycle_pair, read_pair

GREY = np.array([[0, 51, 102], [153, 204, 255]], np.uint8)
COLOUR = np.stack([GREY, 255 - GREY, GREY[::-1]], axis=2)


def read_frame(path):
    return read_pair(path, path)[0]


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("rgb.png", Image.fromarray(COLOUR), COLOUR),
        ("alpha.png", Image.fromarray(np.dstack([COLOUR, GREY])), COLOUR),
        ("palette.gif", Image.fromarray(COLOUR).quantize(), COLOUR),
        ("grey.png", Image.fromarray(GREY), GREY),
        ("16-bit.png", Image.fromarray(GREY * np.uint16(257)), GREY),
        ("16-bit.pgm", Image.fromarray(GREY * np.uint16(257)), GREY),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), GREY),
        ("float-255.tif", Image.fromarray(GREY.astype(np.float32)), GREY),
        ("float-65535.tif", Image.fromarray(GREY * np.float32(257)), GREY),
        ("int32-255.tif", Image.fromarray(GREY.astype(np.int32)), GREY),
        ("int32-65535.tif", Image.fromarray(GREY * np.int32(257)), GREY),
        ("dark-16-bit.pgm", Image.fromarray(GREY.astype(np.uint16)), GREY),
        ("overshoot.tif", Image.fromarray(GREY / np.float32(250)), np.minimum(GREY * 1.02, 255)),
    ],
)
def test_every_kind_of_image_becomes_rgb_in_the_unit_range(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    frame = read_frame(tmp_path / name)
    assert frame.dtype == np.float32
    np.testing.assert_allclose(
        frame, np.broadcast_to(np.atleast_3d(expected) / 255, (2, 3, 3)), 1e-6
    )


@pytest.mark.parametrize("values", [np.float32([-1, 1]), np.float32([0, 4]), np.int32([0, 10**6])])
def test_an_unclear_range_is_refused(tmp_path, values):
    Image.fromarray(values[None]).save(tmp_path / "odd.tif")
    with pytest.raises(ValueError, match=r"odd\.tif.*its values span"):
        read_frame(tmp_path / "odd.tif")


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Turn clockwise to view.
    Image.fromarray(COLOUR).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_allclose(
        read_frame(tmp_path / "turned.png"), np.rot90(COLOUR, -1) / 255, 1e-6
    )


def test_the_motorcycle_flow_leads_from_the_left_frame_to_the_right():
    left, right, truth = motorcycle_pair()
    assert left.dtype == right.dtype == truth.dtype == np.float32
    assert end_point_error(np.zeros_like(truth), truth) == pytest.approx(34.34, abs=0.01)
    y, x = np.nonzero(is_known(truth))
    moved = np.rint(x + truth[y, x, 0]).astype(int).clip(0, right.shape[1] - 1)
    assert np.abs(left[y, x] - right[y, moved]).mean() < np.abs(left - right).mean() / 3
