"""The .flo format, the end-point error and the colour coding."""

import struct

import numpy as np
import pytest

from sceneops.flow import UNKNOWN, end_point_error, is_known, read_flo, to_colour, write_flo

# One row holding (1, -2) and (0.5, 0), as OpenCV writes it.
EXAMPLE = bytes.fromhex("50494548 02000000 01000000 0000803f 000000c0 0000003f 00000000")


def test_a_failed_write_leaves_the_earlier_file(tmp_path, full_disk):
    path = tmp_path / "kept.flo"
    path.write_bytes(EXAMPLE)
    with pytest.raises(OSError, match=r"kept\.flo"), full_disk(after_bytes=100):
        write_flo(path, np.zeros((8, 8, 2)))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == EXAMPLE


def test_writing_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "private.flo", tmp_path / "link.flo"
    path.touch(0o600)
    link.symlink_to(path)
    write_flo(link, np.ones((1, 1, 2)))
    assert read_flo(path).all()
    assert path.stat().st_mode & 0o777 == 0o600


def test_flo_matches_opencv_byte_for_byte(tmp_path):
    path, flow = tmp_path / "example.flo", [[[1, -2], [0.5, 0]]]
    write_flo(path, flow)
    assert path.read_bytes() == EXAMPLE
    assert read_flo(path).tolist() == flow


def test_flo_round_trip_of_a_strided_big_endian_array(tmp_path):
    flow = np.arange(30, dtype=">f8").reshape(2, 3, 5).transpose(1, 2, 0)
    write_flo(tmp_path / "flow.flo", flow)
    loaded = read_flo(tmp_path / "flow.flo")
    np.testing.assert_array_equal(loaded, flow)
    assert loaded.dtype == np.float32
    assert loaded.flags.writeable


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a .flo file"),
        (b"\x89PNG" + EXAMPLE[4:], "not a .flo file"),
        (EXAMPLE[:9], "header is cut off"),
        (EXAMPLE[:-1], "expected 28 bytes for 2x1 pixels, got 27"),
        (EXAMPLE + b"\0", "expected 28 bytes for 2x1 pixels, got 29"),
        (b"PIEH" + struct.pack("<ii", -2, -1) + EXAMPLE[12:], "positive size, got -2x-1"),
        (b"PIEH" + struct.pack("<ii", 2**31 - 1, 2**31 - 1), "got 12"),
    ],
)
def test_a_damaged_flo_is_refused(tmp_path, content, message):
    (tmp_path / "bad.flo").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.flo: .*{message}"):
        read_flo(tmp_path / "bad.flo")


def test_a_channels_first_flow_is_not_written(tmp_path):
    with pytest.raises(ValueError, match=r"\(H, W, 2\), got \(2, 4, 5\)"):
        write_flo(tmp_path / "flow.flo", np.zeros((2, 4, 5)))
    assert not any(tmp_path.iterdir())


def test_the_error_skips_unknown_truth_but_not_a_bad_estimate():
    truth = np.array([[[3, 4], [0, 1], [UNKNOWN, 0], [0, -np.inf], [np.nan, 0]]])
    assert end_point_error(np.zeros_like(truth), truth) == 3
    assert np.isnan(end_point_error(np.full_like(truth, np.nan), truth))


def test_the_error_needs_comparable_fields():
    with pytest.raises(ValueError, match="of one shape"):
        end_point_error(np.zeros((1, 3, 2)), np.zeros((3, 3, 2)))
    with pytest.raises(ValueError, match="at least one known pixel"):
        end_point_error(np.zeros((1, 1, 2)), np.full((1, 1, 2), UNKNOWN))


def test_rubber_whale_reference_values(data_dir):
    truth = read_flo(data_dir / "flow" / "flow10.flo")
    assert truth.shape == (388, 584, 2)
    assert is_known(truth).sum() == 222_970
    assert end_point_error(np.zeros_like(truth), truth) == pytest.approx(1.256, abs=5e-4)


@pytest.mark.parametrize(
    ("motion", "colour"),
    [
        ((0, 0), (255, 255, 255)),
        ((4, 0), (255, 0, 0)),
        ((1, 0), (255, 191, 191)),
        ((9, 0), (255, 0, 0)),
        ((0, 4), (255, 234, 0)),
        ((-4, 0), (0, 197, 255)),
        ((0, -4), (103, 0, 255)),
        ((UNKNOWN, 0), (0, 0, 0)),
    ],
)
def test_colours(motion, colour):
    assert tuple(to_colour([[motion]], max_length=4)[0, 0]) == colour


def test_the_default_scale_copes_with_outliers_and_stillness():
    flow = np.zeros((20, 20, 2))
    assert (to_colour(flow) == 255).all()
    assert (to_colour(flow + UNKNOWN) == 0).all()
    flow[0, 0, 0] = 500
    assert to_colour(flow)[0, :2].tolist() == [[255, 0, 0], [255, 255, 255]]
    flow[1:, :, 0] = 2
    assert to_colour(flow)[1, 0].tolist() == [255, 0, 0]
