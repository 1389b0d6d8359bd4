"""KITTI's PNG, PFM, the outlier rate, and flows as a model returns them."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from sceneops.flow import (
    UNKNOWN,
    end_point_error,
    is_known,
    outlier_rate,
    read_flow,
    to_colour,
    write_flo,
    write_kitti,
)

FLOW = np.random.default_rng(0).normal(0, 30, (5, 7, 2)).astype(np.float32)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_kitti_has_the_development_kits_values():
    write_kitti("f.png", [[[1, -2], [-512, 511.98], [0.01, 0], [np.nan, 3], [UNKNOWN, 0]]])
    rgb = cv2.imread("f.png", cv2.IMREAD_UNCHANGED)[0, :, ::-1]
    assert rgb[:3].tolist() == [[32832, 32640, 1], [0, 65535, 1], [32769, 32768, 1]]
    assert not rgb[3:, 2].any()
    flow = read_flow("f.png")
    assert flow[0, :3].tolist() == [[1, -2], [-512, 511.984375], [1 / 64, 0]]
    assert is_known(flow).tolist() == [[True, True, True, False, False]]


@pytest.mark.parametrize("motion", [(512, 0), (0, -512.01), (511.995, 0)])
def test_flow_that_kitti_cannot_hold_is_refused(motion):
    with pytest.raises(ValueError, match=r"f\.png: .* from -512 to 511\.98 px.*write a \.flo"):
        write_kitti("f.png", [[motion]])
    assert not Path("f.png").exists()


def test_kitti_reference_values(data_dir):
    truth = read_flow(data_dir / "kitti_flow" / "flow_gt.png")
    assert truth.shape == (375, 1242, 2)
    assert end_point_error(np.zeros_like(truth), truth) == pytest.approx(51.0, abs=0.05)


def test_the_content_tells_the_format():
    padded = np.dstack([FLOW, np.zeros((5, 7), np.float32)])
    cv2.imwrite("little.pfm", padded[..., ::-1])
    Path("big").write_bytes(b"PF\r\n7 5\r\n1.0\r\n" + padded[::-1].astype(">f4").tobytes())
    cv2.writeOpticalFlow("flo.png", FLOW)
    np.save("0.npy", FLOW.transpose(2, 0, 1)[None])
    for name in ("little.pfm", "big", "flo.png", "0.npy"):
        flow = read_flow(name)
        np.testing.assert_array_equal(flow, FLOW)
        assert flow.dtype == np.float32
        assert flow.flags.writeable


def png(samples):
    return cv2.imencode(".png", samples)[1].tobytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a flow in"),
        (b"PIEH", "header is cut off"),
        (b"Pf\n1 1\n-1\n" + bytes(4), "one channel"),
        (b"PF\n1\n", "header is damaged"),
        (b"PF\n2 1\n-1\n" + bytes(12), "expected 34 bytes for 2x1 pixels, got 22"),
        (png(np.ones((2, 2, 3), np.uint8)), "three 16-bit channels"),
        (png(np.ones((2, 2), np.uint16)), "three 16-bit channels"),
        (png(np.arange(12, dtype=np.uint16).reshape(2, 2, 3)), "a picture, not"),
        (png(np.ones((2, 2, 3), np.uint16))[:45], "cannot decode"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_holds_no_flow_is_refused(content, message):
    Path("bad").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad: .*{message}"):
        read_flow("bad")


def test_an_outlier_is_wrong_by_3_pixels_and_5_percent():
    truth = [[[0, 0], [0, 0], [100, 0], [100, 0], [1, 0], [UNKNOWN, 0]]]
    flow = [[[3, 0], [0, 3.1], [104.9, 0], [100, 5.1], [np.nan, 0], [0, 0]]]
    assert outlier_rate(flow, truth) == 3 / 5


def test_every_function_takes_a_models_result(device):
    planes = FLOW.transpose(2, 0, 1)[None]
    for result in (planes, torch.tensor(planes, device=device, requires_grad=True)):
        assert end_point_error(result, FLOW) == outlier_rate(FLOW, result) == 0
        assert is_known(result).shape == (5, 7)
        np.testing.assert_array_equal(to_colour(result), to_colour(FLOW))
        for write in (write_flo, write_kitti):
            write("f", result)
            np.testing.assert_allclose(read_flow("f"), FLOW, atol=1 / 128)
    assert end_point_error(result.bfloat16(), FLOW) < 0.2
    with pytest.raises(ValueError, match=r"got \(2, 2, 5, 7\)"):
        to_colour(torch.cat([result, result]))


def test_colours_match_the_wheel_in_float64():
    flow = np.random.default_rng(1).normal(0, 5, (40, 50, 2))
    flow[0, 0] = 3, -1e-9
    length, turn = np.hypot(*flow.T).T, np.arctan2(flow[..., 1], flow[..., 0]) / (2 * np.pi) % 1
    wheel = [[1, 1, 0, 0, 0, 1, 1], [0, 1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1, 0]]
    hue = np.dstack([np.interp(55 * turn, [0, 15, 21, 25, 36, 49, 55], x) for x in wheel])
    saturation = np.minimum(length / np.percentile(length, 99), 1)[..., None]
    np.testing.assert_allclose(to_colour(flow), 255 * (1 - saturation * (1 - hue)), atol=0.501)
