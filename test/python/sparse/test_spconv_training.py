"""The modules' gradients, and how often they build an inverse map or compare sites."""

from collections import Counter

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from sceneops.compat import spconv
from sparse.networks import SHAPE, UNet, backbone, cloud
from support.compare import assert_identical


def calls(function):
    with profile(activities=[ProfilerActivity.CPU], acc_events=True) as recorded:
        function()
    # An operator's autograd kernel calls it again.
    outermost = [
        x for x in recorded.events() if x.cpu_parent is None or x.cpu_parent.name != x.name
    ]
    return Counter(event.name for event in outermost)


def test_gradients_equal_those_of_a_trace_which_passes_no_inverse(device):
    model, (features, sites) = UNet(spconv).to(device).eval(), cloud(80, device)
    features.requires_grad_()

    def gradients(network):
        loss = sum(result.square().sum() for result in network(features, sites))
        return torch.autograd.grad(loss, [features, *model.parameters()])

    traced = torch.jit.trace(model, (features, sites), check_trace=False)
    assert "flip" not in str(traced.inlined_graph)
    with torch.jit.optimized_execution(False):
        assert_identical(gradients(model), gradients(traced))


def test_each_inverse_is_built_once_and_only_for_a_gradient():
    same, down = spconv.SubMConv3d(3, 3, 3, indice_key="a"), spconv.SparseConv3d(3, 3, 3, 2, 1)
    down.indice_key, up = "b", spconv.SparseInverseConv3d(3, 3, 3, "b")
    x = spconv.SparseConvTensor(*cloud(60), SHAPE, 2)

    def forward():
        y = down(same(same(same(x))))
        return same(up(y) + up(y)).features.sum()

    def inverses(function):
        counts = calls(function)
        return counts["aten::flip"], counts["sceneops::invert_neighbors"]

    assert inverses(forward) == (1, 1)
    assert inverses(forward().backward) == (0, 0)
    assert inverses(torch.no_grad()(forward)) == (0, 1)


@pytest.mark.parametrize(("mode", "expected"), [(torch.no_grad, 0), (torch.inference_mode, 4)])
def test_only_sites_that_the_caller_made_in_inference_mode_are_compared(mode, expected):
    model, shape = backbone(spconv, 3, is_residual=True).eval(), [41, 16, 16]
    with mode():
        x = spconv.SparseConvTensor(*cloud(5, shape=shape), shape, 2)
        assert calls(lambda: model(x))["aten::equal"] == expected


@pytest.mark.parametrize("write", [lambda x: x.zero_(), lambda x: x[:, 1:].mul_(2)])
def test_a_write_to_a_strided_layers_sites_is_seen_in_inference_mode(write, device):
    same = spconv.SubMConv3d(3, 3, 3, indice_key="a")
    model = spconv.SparseSequential(spconv.SparseConv3d(3, 3, 3, 2), same).to(device)
    with torch.inference_mode():
        y = model(spconv.SparseConvTensor(*cloud(60, device), SHAPE, 2))
        write(y.indices)
        with pytest.raises(ValueError, match="names a map of other sites"):
            same(y)
