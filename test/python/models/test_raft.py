"""RAFT against torchvision's, eager, served and from C++."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from sceneops.models import RAFT
from sceneops.models.raft import serving
from torch import nn
from torchvision.models import get_model

import sceneops
from sceneops import jit
from sceneops.export import export_model, read_record, save_model
from sceneops.export.optimize import optimize
from sceneops.export.samples import texture
from support.runner import slow

pytestmark = pytest.mark.usefixtures("no_tf32")
each_size = pytest.mark.parametrize("name", ["raft_large", "raft_small"])
UPDATES = 3


@functools.cache
def _seeded(name):
    torch.manual_seed(0)
    network = get_model(name).eval()
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                for values in (layer.weight, layer.running_var):
                    values.uniform_(0.5, 1.5)
                for values in (layer.bias, layer.running_mean):
                    values.normal_(0, 0.2)
            elif isinstance(layer, nn.Conv2d):
                layer.bias.normal_(0, 0.1)
    return network


def seeded(name, device="cpu"):
    return copy.deepcopy(_seeded(name)).to(device)


def pair(height, width, device="cpu", batch=1):
    generator = torch.Generator().manual_seed(1)
    frame = torch.cat([texture((height, width), generator) for _ in range(batch)]).to(device)
    return frame, frame.roll((2, -3), dims=(2, 3))


@torch.no_grad()
def torchvisions_flow(network, frames, updates=UPDATES):
    """With the padding of RAFT's own evaluation."""
    height, width = frames[0].shape[2:]
    rows, columns = -height % 8, -width % 8
    padding = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
    flow = network(*(F.pad(2 * x - 1, padding, mode="replicate") for x in frames), updates)[-1]
    return flow.narrow(2, rows // 2, height).narrow(3, columns // 2, width)


def assert_same_flow(actual, expected, share=1e-4):
    """Within a share of the longest vector."""
    actual = torch.as_tensor(actual).to(expected.device)
    torch.testing.assert_close(actual, expected, rtol=0, atol=share * float(expected.abs().max()))


@each_size
@pytest.mark.usefixtures("no_grad")
def test_the_flow_is_torchvisions_also_when_served(name, device):
    network, frames = seeded(name, device), pair(125, 131, device)
    expected, model = torchvisions_flow(network, frames), RAFT(network, updates=UPDATES)
    assert model.state_dict().keys() == network.state_dict().keys()
    assert_same_flow(model(*frames), expected)
    served = optimize(model)
    assert isinstance(served, serving.ServedRAFT)
    assert_same_flow(served(*frames), expected)
    served.most_stored_bytes = 0
    assert_same_flow(served(*frames), expected)


@each_size
@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("size", [(1, 1), (9, 40)])
def test_tiny_frames_in_bytes(name, size, device):
    model = RAFT(seeded(name, device), updates=2)
    frames = torch.randint(256, (2, 2, *size, 3), dtype=torch.uint8, device=device)
    expected = model(*(x.permute(0, 3, 1, 2) / 255 for x in frames))
    assert expected.shape == (2, 2, *size)
    assert_same_flow(model(*frames), expected)
    # A constant frame leaves an instance norm nothing but rounding errors.
    assert_same_flow(optimize(model)(*frames), expected, 1e-4 if size[0] > 1 else 0.05)


def test_the_gradients_are_torchvisions():
    network, frames = seeded("raft_small"), pair(128, 128)
    weights = list(network.parameters())
    ours = torch.autograd.grad(RAFT(network, updates=2)(*frames).square().mean(), weights)
    flow = network(*(2 * x - 1 for x in frames), 2)[-1]
    theirs = torch.autograd.grad(flow.square().mean(), weights)
    ours, theirs = (torch.cat([x.flatten() for x in side]) for side in (ours, theirs))
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_a_checkpoint_is_exported_and_runs_from_cpp(runner, tmp_path, device):
    network, frames = seeded("raft_small", device), pair(130, 141, device)
    torch.save({"model": nn.DataParallel(network).state_dict()}, weights := tmp_path / "raft.pth")
    export_model("raft_small", file := tmp_path / "raft.pt", weights=weights, device=device)
    assert not read_record(file).get("untrained")
    (flow,) = runner(file, *(x.cpu() for x in frames), "--device", device)
    assert_same_flow(flow, torchvisions_flow(network, frames, 12), 1e-3)


@slow
@each_size
def test_a_package_takes_any_size(name, runner, tmp_path, device):
    model = RAFT(network := seeded(name, device), updates=UPDATES)
    save_model(model, pair(64, 96, device), file := tmp_path / "raft.pt2")
    frames = pair(139, 130, device, batch=2)
    (flow,) = runner(file, *(x.cpu() for x in frames), "--device", device)
    assert_same_flow(flow, torchvisions_flow(network, frames))


@pytest.mark.cuda
@each_size
@pytest.mark.parametrize(("precision", "share"), [("half", 0.01), ("bfloat16", 0.08)])
def test_half_is_close_and_replays_one_graph(name, precision, share, tmp_path):
    model, frames = RAFT(seeded(name, "cuda"), updates=UPDATES), pair(200, 301, "cuda")
    save_model(model, frames, tmp_path / "raft.pt", precision)
    predictor = sceneops.Predictor(tmp_path / "raft.pt", "cuda")
    for _ in range(5):
        (flow,) = predictor.run(*frames)
    assert predictor.statistics().replays > 0
    expected = model(*frames).detach()
    assert (flow - expected).norm(dim=1).mean() < share * expected.norm(dim=1).mean()


@pytest.mark.usefixtures("no_grad")
def test_a_changed_network_keeps_its_own_layers_and_scripts():
    network, frames = seeded("raft_small"), pair(40, 50)
    network.update_block.flow_head.relu = nn.Tanh()
    model = RAFT(network, updates=2)
    assert_same_flow(jit.script(optimize(model))(*frames), model(*frames))


def test_what_the_wrapper_would_ignore_is_refused():
    network = seeded("raft_small")
    sceneops.accelerate(network)
    assert RAFT(network).radius == 3
    network.corr_block.index_pyramid = lambda centroids_coords: None
    with pytest.raises(ValueError, match=r"torchvision's own CorrBlock\.index_pyramid"):
        RAFT(network)
    with pytest.raises(ValueError, match="updates to be a positive integer"):
        RAFT("small", updates=0)
    with pytest.raises(ValueError, match='network to be "large" or "small"'):
        RAFT("medium")
    with pytest.raises(ValueError, match="RAFT: expected frame1 and frame2 of one shape"):
        RAFT(seeded("raft_small"))(torch.rand(1, 3, 8, 8), torch.rand(1, 3, 8, 9))


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="num_updates"):
        RAFT("small", num_updates=3)


@pytest.mark.parametrize("shape", [(1, 3, 0, 8), (1, 3, 8, 0), (1, 0, 8, 3)])
def test_frames_without_pixels_are_refused(shape):
    model, frame = RAFT(seeded("raft_small")), torch.zeros(shape, dtype=torch.uint8)
    for form in (model, optimize(model)):
        with pytest.raises(ValueError, match="RAFT: expected frames with pixels"):
            form(frame, frame)


def test_own_weights_are_loaded_and_never_replaced(tmp_path):
    state = RAFT("small").state_dict()
    torch.save({"model": state}, tmp_path / "mine.pth")
    for weights in (state, str(tmp_path / "mine.pth")):
        torch.testing.assert_close(RAFT("small", weights=weights).state_dict(), state)
    with pytest.raises(TypeError, match="expected weights to be"):
        RAFT("small", weights=True)


def test_a_shared_network_that_trains_is_refused():
    network = pytest.importorskip("torchvision.models.optical_flow").raft_small()
    model = RAFT(network)
    assert not network.training
    network.train()
    with pytest.raises(ValueError, match="in another mode"):
        model(*torch.rand(2, 1, 3, 16, 16))


@slow
def test_an_export_takes_sizes_that_need_padding():
    model, sides = RAFT("small", updates=1), dict.fromkeys([2, 3], torch.export.Dim.DYNAMIC)
    seen, unseen = (tuple(torch.rand(2, 1, 3, *size)) for size in [(64, 80), (33, 71)])
    program = torch.export.export(model, seen, dynamic_shapes=(sides, sides))
    torch.testing.assert_close(program.module()(*unseen), model(*unseen))
