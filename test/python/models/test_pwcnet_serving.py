"""The serving forms of the networks, against the eager ones."""

import copy

import pytest
import torch
from sceneops.models import NarrowPWCNet
from torch import nn

from sceneops.export.optimize import optimize
from support import cuda, flow_models
from support.flow_models import moving_bytes, moving_frames
from support.runner import slow
from support.running import saved_and_loaded

pytestmark = pytest.mark.usefixtures("no_grad", "no_tf32")
# The networks share most of their serving forms.
mostly_shipped = pytest.mark.parametrize(
    "model",
    [pytest.param("full", marks=slow), pytest.param("narrow", marks=slow), "shipped"],
    indirect=True,
)


@pytest.fixture(scope="module", params=flow_models.NAMES)
def model(request):
    """Every setting matters. Tests only read it."""
    torch.manual_seed(0)
    model = flow_models.build(request.param)
    model.warp.mask_threshold, model.update_gain = 0.7, 0.15
    return model


@pytest.fixture(scope="module")
def served(model):
    served = optimize(model)
    assert type(served).__name__ == f"Served{type(model).__name__}"
    return served


def assert_same_flow(actual, expected, tolerance=1e-4):
    """Compares on average, because a rounding can flip the warp's mask at a pixel."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert (actual.cpu() - expected).abs().mean() < tolerance * expected.abs().mean()


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-4), (torch.float16, 0.01), (torch.bfloat16, 0.05)],
    ids=["float32", "float16", "bfloat16"],
)
def test_the_flow_is_the_eager_one(model, device, dtype, tolerance):
    frames = torch.stack(moving_frames(2, 70, 64))
    served = optimize(model, dtype).to(device)
    assert_same_flow(served(*frames.to(device)), model(*frames), tolerance)
    assert (served._image_inputs, served._output_names) == (model._image_inputs, ("flow",))


@mostly_shipped
def test_saved_files_take_other_sizes_and_forms(model, served, device):
    traced = torch.jit.trace(served, tuple(torch.rand(2, 1, 3, 64, 64)), check_trace=False)
    frames = moving_bytes(2, 25, 67)
    for saved in (traced, torch.jit.script(served)):
        flow = saved_and_loaded(saved).to(device)(*(x.to(device) for x in frames))
        assert_same_flow(flow, model(*frames))


@mostly_shipped
def test_an_exported_program_takes_any_batch_and_size(model, served):
    dynamic = dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)
    example, frames = tuple(torch.rand(2, 2, 3, 150, 200)), moving_frames(1, 40, 64)
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        program = torch.export.export(served, example, dynamic_shapes=(dynamic, dynamic))
    assert_same_flow(program.module()(*frames), model(*frames))
    frames = moving_frames(1, 330, 20)  # The thumbnail is smaller than this one.
    assert_same_flow(program.module()(*frames), model(*frames))


def test_bad_frames_are_refused(served):
    frame = torch.rand(1, 3, 64, 64)
    with pytest.raises(ValueError, match=r"frame1 and frame2 of one shape"):
        served(frame, frame[..., 1:])
    with pytest.raises(ValueError, match=r"PWCNet: frame2 must have values in 0\.\.1"):
        served(frame, frame * 255)
    assert served(frame[:0], frame[:0]).shape == (0, 2, 64, 64)


@pytest.mark.cuda
def test_in_a_cuda_graph_only_the_wrong_pair_is_spoiled(model):
    served, frames = optimize(model, torch.float16).cuda(), torch.rand(2, 2, 3, 64, 100).cuda()
    graph, flow = cuda.capture(served, *frames)
    expected = served(*frames)
    frames[1, 1] *= 255
    graph.replay()
    assert flow[0].equal(expected[0])
    assert flow[1].isnan().all()
    frames[1, 1] /= 255
    graph.replay()
    assert flow.isfinite().all()


class Doubled(NarrowPWCNet):
    def refine(self, frames, flow, detach=True, errors=None):
        return [2 * flow for flow in super().refine(frames, flow, detach, errors)]


CHANGES = {
    "layer": lambda model: setattr(model.context.blocks[0], "activation", nn.Tanh()),
    "option": lambda model: setattr(model.decoder.blocks[1].activation, "negative_slope", 0.5),
    "hook": lambda model: model.decoder.head.register_forward_hook(lambda *call: -call[-1]),
    "subclass": lambda model: setattr(model, "__class__", Doubled),
    "float64": lambda model: model.double(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("model", ["shipped"], indirect=True)
def test_a_changed_network_is_left_to_the_general_rewriting(model, change):
    changed = copy.deepcopy(model)
    CHANGES[change](changed)
    assert changed._for_serving(torch.float32) is changed
    if change == "layer":
        frames = moving_bytes(1, 64, 64)
        assert_same_flow(optimize(changed)(*frames), changed(*frames))
