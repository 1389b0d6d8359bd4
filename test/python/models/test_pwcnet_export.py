"""The networks in every way of running them, against eager float32."""

import subprocess

import numpy as np
import pytest
import torch
from sceneops.models import PWCNet
from torch import nn

import sceneops
from support import flow_models
from support.convolutions import QuickHalfConvolutions
from support.flow_models import moving_bytes, moving_frames
from support.runner import slow
from support.running import saved_and_loaded

pytestmark = pytest.mark.usefixtures("no_tf32")

# The shipped network runs nearly all of the code of the one without a matching stage.
mostly_without_narrow = pytest.mark.parametrize(
    "model", ["full", pytest.param("narrow", marks=slow), "shipped"], indirect=True
)
OTHER_SHAPES = [(1, 70, 200), (3, 130, 65)]


@pytest.fixture(params=flow_models.NAMES)
def model(request):
    return flow_models.build(request.param)


def assert_same_flow(actual, expected, tolerance=1e-3):
    """Compares on average, because a rounding can flip the warp's mask at a pixel."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert expected.abs().mean() > 0.1
    assert (actual - expected).abs().mean() < tolerance * expected.abs().mean()


@mostly_without_narrow
def test_one_traced_file_runs_from_cpp_at_other_sizes(model, device, tmp_path):
    torch.jit.trace(model, moving_frames(1, 128, 128), check_trace=False).save(tmp_path / "net.pt")
    model.to(device)
    inputs = [tmp_path / "frame1.npy", tmp_path / "frame2.npy"]
    for shape in OTHER_SHAPES:
        frames = moving_frames(*shape, device)
        for path, frame in zip(inputs, frames, strict=True):
            np.save(path, frame.cpu().numpy())
        options = ["--output", tmp_path, "--device", device]
        subprocess.run([sceneops.runner_path(), tmp_path / "net.pt", *inputs, *options], check=True)
        assert_same_flow(torch.from_numpy(np.load(tmp_path / "0.npy")), model(*frames).cpu())


def test_a_traced_network_can_be_converted_to_half(model, device):
    frames = moving_frames(1, 64, 100, device)
    traced = saved_and_loaded(torch.jit.trace(model.to(device), frames, check_trace=False)).half()
    with QuickHalfConvolutions():
        flow = traced(*(frame.half() for frame in frames))
    assert_same_flow(flow, model(*frames), tolerance=0.03)


def test_interleaved_bytes_are_rgb_whatever_the_network_takes(model, device):
    rgb = torch.stack(moving_bytes(1, 50, 60, device))
    planar = rgb.permute(0, 1, 4, 2, 3)
    planar = planar.flip(2) if isinstance(model, PWCNet) else planar
    assert_same_flow(model.to(device)(*rgb), model(*planar / 255))


def test_script(model, device):
    scripted = saved_and_loaded(torch.jit.script(model.to(device)))
    for shape in OTHER_SHAPES:
        frames = moving_frames(*shape, device)
        assert_same_flow(scripted(*frames), model(*frames))


@mostly_without_narrow
def test_compiles_to_one_graph(model, device):
    compiled = torch.compile(model.to(device), fullgraph=True, backend="aot_eager")
    frames = moving_frames(1, 70, 100, device)
    assert_same_flow(compiled(*frames), model(*frames))


@pytest.mark.long
@pytest.mark.parametrize(
    "model", ["full", *(pytest.param(x, marks=slow) for x in ("narrow", "shipped"))], indirect=True
)
def test_export_with_dynamic_sizes(model):
    dynamic = dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)
    example = moving_frames(2, 150, 200)
    exported = torch.export.export(model, example, dynamic_shapes=(dynamic, dynamic)).module()
    for shape in [(3, 130, 70), (2, 128, 192)]:
        frames = moving_frames(*shape)
        assert_same_flow(exported(*frames), model(*frames))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_half_precision_gives_float32_flow(model, device, memory_format):
    frames = moving_frames(1, 64, 100, device)
    expected = model.to(device)(*frames)
    model.to(memory_format=memory_format)
    frames = [frame.contiguous(memory_format=memory_format) for frame in frames]
    assert_same_flow(model(*frames), expected)
    with QuickHalfConvolutions(), torch.autocast(device, torch.bfloat16):
        assert_same_flow(model(*frames), expected, tolerance=0.1)
    with QuickHalfConvolutions():
        flow = model.half()(*(frame.half() for frame in frames))
    assert_same_flow(flow, expected, tolerance=0.03)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 67), (0, 64, 64)])
def test_tiny_and_empty_input(model, device, shape):
    flow = model.to(device)(*moving_frames(*shape, device))
    assert flow.shape == (shape[0], 2, *shape[1:])
    assert flow.isfinite().all()


def test_frames_without_pixels_are_refused(model):
    with pytest.raises(ValueError, match="PWCNet: expected frames with pixels"):
        model(*torch.zeros(2, 1, 3, 0, 8))


def test_frames_get_gradients(model):
    frames = [frame.requires_grad_() for frame in moving_frames(1, 40, 60)]
    assert all(x.abs().sum() > 0 for x in torch.autograd.grad(model(*frames).sum(), frames))


def test_pairs_in_a_batch_do_not_affect_each_other(model):
    frame1, frame2 = moving_frames(2, 64, 64)
    assert_same_flow(model(frame1, frame2)[1:], model(frame1[1:], frame2[1:]))


def test_the_matching_layers_can_be_swapped(model):
    calls = []

    class NoCost(nn.Module):
        def forward(self, features1, features2):
            calls.append("cost")
            return features1.new_zeros(len(features1), 81, *features1.shape[2:])

    class NoWarp(nn.Module):
        def forward(self, features, flow, scale):
            calls.append("warp")
            return features

    model.cost_volume, model.warp = NoCost(), NoWarp()
    model(*moving_frames(1, 64, 64))
    passes = model.matcher.passes if hasattr(model, "matcher") else 0
    assert calls.count("cost") == (passes + 3 if passes else 5)
    assert calls.count("warp") >= calls.count("cost") - 1


def test_bad_frames_are_refused_even_after_tracing(model):
    frame = torch.rand(1, 3, 64, 64)
    for first, second in [(frame, frame[..., 1:]), (frame[:, :1],) * 2, (frame[0],) * 2]:
        with pytest.raises(ValueError, match=r"frame1 and frame2 of one shape \(N, 3, H, W\)"):
            model(first, second)
    with pytest.raises(TypeError, match=r"frame1 must be floating point .* uint8, but got int64"):
        model(frame.long(), frame.long())
    traced = torch.jit.trace(model, (frame, frame), check_trace=False)
    with pytest.raises(torch.jit.Error, match=r"got \[1, 3, 64, 64\] and \[1, 3, 64, 63\]"):
        traced(frame, frame[..., 1:])
