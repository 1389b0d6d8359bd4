"""The blocks of RAFT, RAFT-Stereo and torchvision."""

import pytest
import torch
from torch import nn
from torchvision.models.optical_flow import raft as peer

import sceneops
from lookup import oracle
from sceneops import _lookup_block, jit
from sceneops.compat import raft
from sceneops.compat.torchvision import CorrBlock
from support.compare import assert_all, assert_near
from support.running import output_and_gradients


def inputs_for(height, width, channels=8):
    maps = torch.randn(2, 2, channels, height, width)
    return *maps, oracle.positions(2, height, width, (height, width))


def through(block):
    def run(first, second, coords):
        block.build_pyramid(first, second)
        return block.index_pyramid(centroids_coords=coords)

    return run


@pytest.mark.parametrize("most_bytes", [0, 2**30], ids=["on demand", "stored"])
def test_values_and_gradients_equal_torchvisions(most_bytes, device, monkeypatch):
    monkeypatch.setattr(_lookup_block, "most_stored_bytes", lambda: most_bytes)
    inputs = [x.to(device) for x in inputs_for(17, 19)]
    ours, theirs = CorrBlock(), peer.CorrBlock()
    grad = torch.randn(2, ours.out_channels, 17, 19, device=device)
    actual = output_and_gradients(through(ours), inputs, grad)
    assert ours.corr_pyramid[0].dim() == (4 if most_bytes else 3)
    expected = output_and_gradients(through(theirs), [x.double() for x in inputs], grad.double())
    assert_all(assert_near, actual, expected)


@pytest.mark.parametrize("name", raft.__all__)
def test_each_block_gives_float32_for_half_maps(name, device):
    *maps, coords = inputs_for(3, 9)
    maps = [x.half() for x in maps]
    block = getattr(raft, name)(*(x.to(device) for x in maps), num_levels=3, radius=2)
    result = block(coords.to(device))
    assert result.dtype == torch.float32
    expected = oracle.lookup(*(x.float() for x in maps), coords, 3, 2, name.endswith("1D"))
    assert_near(result.half(), expected)


def test_a_large_pair_is_not_stored():
    """Its pyramid would take 90 GB."""
    first, second = torch.randn(2, 1, 1, 270, 480)
    coords = torch.tensor([7.0, 9]).view(1, 2, 1, 1).expand(1, 2, 270, 480)
    result = raft.CorrBlock(first, second, 1, 0)(coords)
    assert_near(result, first * second[0, 0, 9, 7])


class Twice(nn.Module):
    def forward(self, first, second, coords):
        block, row_block = (
            raft.CorrBlock(first, second, 2, 1),
            raft.CorrBlock1D(first, second, 2, 1),
        )
        return torch.cat([block(coords), block(coords + 1), row_block(coords)], 1)


def exported(model, inputs):
    sizes = dict.fromkeys([2, 3], torch.export.Dim.DYNAMIC)
    return torch.export.export(model, inputs, dynamic_shapes=[sizes] * 3).module()


CAPTURES = {
    "script": lambda model, _: jit.script(model),
    "trace": torch.jit.trace,
    "export": exported,
    "compile": lambda model, _: torch.compile(model, fullgraph=True, backend="aot_eager"),
}


@pytest.mark.parametrize("way", CAPTURES)
@pytest.mark.usefixtures("fresh_compiler")
def test_a_captured_block_takes_other_sizes(way):
    captured = CAPTURES[way](Twice(), inputs_for(6, 7))
    inputs = inputs_for(9, 5)
    assert_near(captured(*inputs), Twice()(*inputs))


def test_under_autocast_the_scores_are_half_and_the_result_float32(device):
    first, second, coords = (x.to(device) for x in inputs_for(5, 6))
    for method in ("stored", "on_demand"):
        with torch.autocast(device, torch.bfloat16):
            result = raft.CorrBlock(first, second, method=method)(coords)
        rounded = (x.bfloat16() for x in (first, second))
        assert result.equal(raft.CorrBlock(*rounded, method=method)(coords))


@pytest.mark.usefixtures("no_tf32")
def test_accelerate_keeps_torchvisions_flow_and_scripts(device):
    network = peer.raft_small().to(device).eval()
    frames = torch.rand(2, 1, 3, 128, 136, device=device)
    with torch.no_grad():
        expected = network(*frames, 2)[-1]
        assert "pyramid_lookup" in str(sceneops.accelerate(network))
        for model in (network, jit.script(network)):
            torch.testing.assert_close(model(*frames, 2)[-1], expected, rtol=0, atol=1e-3)


def test_misuse_is_named():
    first, second, coords = inputs_for(3, 4)
    with pytest.raises(ValueError, match="build_pyramid must come before"):
        CorrBlock().index_pyramid(coords)
    with pytest.raises(ValueError, match='method must be "auto", "stored" or "on_demand"'):
        raft.CorrBlock(first, second, method="sparse")
