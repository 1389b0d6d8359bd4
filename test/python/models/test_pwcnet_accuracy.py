"""The shipped weights on real pairs, which training never sees."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sceneops.models import PWCNet
from sceneops.models.pwcnet.narrow import SHIPPED_WEIGHTS

from sceneops.export.optimize import optimize
from sceneops.flow import end_point_error, read_flow
from sceneops.flow.frames import motorcycle_pair, read_pair
from support.runner import slow

pytestmark = pytest.mark.usefixtures("no_grad")


def fast_patch(shift):
    """A 120x160 piece of the photo, turned upside down, crosses the still photo."""
    photo = motorcycle_pair()[0]
    frames, truth = [photo.copy(), photo.copy()], np.full((*photo.shape[:2], 2), np.nan)
    for frame, left in zip(frames, (100, 100 + shift), strict=True):
        frame[190:310, left : left + 160] = photo[::-1, ::-1][200:320, 250:410]
    truth[190:310, 100:260] = shift, 0
    return *frames, truth


def real_pair(request, folder, *names):
    *frames, truth = (request.getfixturevalue("data_dir") / folder / name for name in names)
    return *read_pair(*frames), read_flow(truth)


PAIRS = {
    "motorcycle": lambda _: motorcycle_pair(),
    "rubber_whale": lambda x: real_pair(x, "flow", "frame10.png", "frame11.png", "flow10.flo"),
    "kitti": lambda x: real_pair(x, "kitti_flow", "frame1.png", "frame2.png", "flow_gt.png"),
    "patch_100": lambda _: fast_patch(100),
    "patch_150": lambda _: fast_patch(150),
}
MOST_ERROR = {"motorcycle": 1.8, "rubber_whale": 0.22, "kitti": 12, "patch_100": 5, "patch_150": 5}


@pytest.fixture(scope="module")
def served():
    return optimize(PWCNet.pretrained())


def error_on(pair, model, device, prepare=lambda frames: frames):
    """In pixels of the pair, whatever size `prepare` gives its frames."""
    frames = prepare(torch.from_numpy(np.stack(pair[:2])).permute(0, 3, 1, 2).to(device))
    size = pair[2].shape[:2]
    flow = F.interpolate(model.to(device)(*frames.chunk(2)), size, mode="bilinear")
    return end_point_error(flow * size[1] / frames.size(3), pair[2])


@pytest.mark.parametrize("name", PAIRS)
def test_the_error(name, served, device, request):
    assert error_on(PAIRS[name](request), served, device) <= MOST_ERROR[name]


def test_bgr_frames(served, device, request):
    pair = PAIRS["rubber_whale"](request)
    assert error_on(pair, served, device, lambda x: x.flip(1)) <= MOST_ERROR["rubber_whale"]


@pytest.mark.parametrize("scale", [0.5, pytest.param(3.0, marks=slow)])
def test_the_oncoming_car_at_other_sizes(scale, served, device, request):
    def resize(frames):
        return F.interpolate(frames, scale_factor=scale, mode="bilinear", antialias=True)

    assert error_on(PAIRS["kitti"](request), served, device, resize) <= MOST_ERROR["kitti"]


@pytest.mark.parametrize(
    ("name", "device"),
    [
        ("rubber_whale", "cpu"),
        *(pytest.param(x, "cuda", marks=pytest.mark.cuda) for x in list(PAIRS)[:3]),
    ],
)
def test_half_precision_costs_at_most_two_percent(name, device, request):
    pair, model = PAIRS[name](request), PWCNet.pretrained()
    half = optimize(model, torch.float16)
    assert error_on(pair, half, device) <= 1.02 * error_on(pair, model, device)


def test_the_weights_stay_small():
    assert SHIPPED_WEIGHTS.stat().st_size <= 10_000_000
