"""The shipped weights on real pairs, which training never sees."""

import os

import numpy as np
import pytest
import torch
from sceneops.models import PWCNet
from sceneops.models.pwcnet.narrow import SHIPPED_WEIGHTS

from sceneops.export.optimize import optimize
from sceneops.flow import end_point_error, read_flo
from sceneops.flow.frames import motorcycle_pair, read_pair
from sceneops.media.images import decode

RGB = [0, 1, 2]
either_channel_order = pytest.mark.parametrize("order", [RGB, RGB[::-1]], ids=["rgb", "bgr"])


def error_on(frame1, frame2, truth, order, device, model=None):
    frames = [
        torch.from_numpy(x).permute(2, 0, 1)[None, order].to(device) for x in (frame1, frame2)
    ]
    with torch.inference_mode():
        flow = (model or PWCNet.pretrained()).to(device)(*frames)
    return end_point_error(flow[0].permute(1, 2, 0).cpu().numpy(), truth)


def rubber_whale(folder):
    frames = read_pair(folder / "frame10.png", folder / "frame11.png")
    return *frames, read_flo(folder / "flow10.flo")


@either_channel_order
def test_large_motion_on_the_motorcycle_pair(order, device):
    assert error_on(*motorcycle_pair(), order, device) <= 4.0


@either_channel_order
def test_sub_pixel_motion_on_rubber_whale(order, device, data_dir):
    assert error_on(*rubber_whale(data_dir / "flow"), order, device) <= 0.33


def kitti_pair(folder):
    samples, _ = decode((folder / "flow_gt.png").read_bytes())
    truth = np.where(samples[..., 2:] > 0, (samples[..., :2].astype("f4") - 32768) / 64, np.nan)
    return *read_pair(folder / "frame1.png", folder / "frame2.png"), truth


@pytest.mark.parametrize("name", ["motorcycle", "rubber_whale", "kitti"])
def test_half_precision_costs_at_most_two_percent(name, device, request):
    if device == "cpu" and name != "rubber_whale" and not os.environ.get("SCENEOPS_SLOW_TESTS"):
        pytest.skip("set SCENEOPS_SLOW_TESTS=1 to run the larger pairs on the CPU")
    if name == "motorcycle":
        pair = motorcycle_pair()
    elif name == "kitti":
        pair = kitti_pair(request.getfixturevalue("data_dir") / "kitti_flow")
    else:
        pair = rubber_whale(request.getfixturevalue("data_dir") / "flow")
    served = optimize(PWCNet.pretrained(), torch.float16)
    assert error_on(*pair, RGB, device, served) <= 1.02 * error_on(*pair, RGB, device)


def test_the_weights_stay_small():
    assert SHIPPED_WEIGHTS.stat().st_size <= 5_000_000
