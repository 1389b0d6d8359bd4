"""The shipped weights on real pairs, which training never sees."""

import pytest
import torch
from sceneops.models import PWCNet
from sceneops.models.pwcnet.narrow import SHIPPED_WEIGHTS

from sceneops.flow import end_point_error, read_flo
from sceneops.flow.frames import motorcycle_pair, read_pair

either_channel_order = pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]], ids=["rgb", "bgr"])


def error_on(frame1, frame2, truth, order, device):
    frames = [
        torch.from_numpy(x).permute(2, 0, 1)[None, order].to(device) for x in (frame1, frame2)
    ]
    with torch.inference_mode():
        flow = PWCNet.pretrained().to(device)(*frames)
    return end_point_error(flow[0].permute(1, 2, 0).cpu().numpy(), truth)


@either_channel_order
def test_large_motion_on_the_motorcycle_pair(order, device):
    assert error_on(*motorcycle_pair(), order, device) <= 4.0


@either_channel_order
def test_sub_pixel_motion_on_rubber_whale(order, device, data_dir):
    frames = read_pair(data_dir / "flow/frame10.png", data_dir / "flow/frame11.png")
    assert error_on(*frames, read_flo(data_dir / "flow" / "flow10.flo"), order, device) <= 0.33


def test_the_weights_stay_small():
    assert SHIPPED_WEIGHTS.stat().st_size <= 5_000_000
