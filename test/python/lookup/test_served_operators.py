"""The operators of a served RAFT, against torch's own."""

import pytest
import torch
import torch.nn.functional as F
from torchvision.models.optical_flow._utils import upsample_flow

import sceneops
from lookup import oracle
from support.compare import assert_near
from support.tensors import DTYPES, dtype_name

ops = torch.ops.sceneops
pytestmark = pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)


def maps(dtype, *channels, size=(5, 7)):
    return [torch.randn(2, count, *size).to(dtype) for count in channels]


@pytest.mark.kernels
@pytest.mark.parametrize(("channels", "size"), [(8, (1, 2)), (24, (61, 67)), (2048, (3, 3))])
def test_instance_norm(channels, size, dtype, device):
    x, residual = maps(dtype, channels, channels, size=size)
    x += 2
    normal = F.instance_norm(x.double(), eps=0.01)
    x, added = x.to(device), residual.to(device)
    assert_near(ops._instance_norm(x, 0.01, False, None), normal)
    assert_near(ops._instance_norm(x, 0.01, True, added), (normal.relu() + residual).relu())


@pytest.mark.kernels
def test_the_gates_of_a_gru(dtype, device):
    given = maps(dtype, 40, 32, 48, 16)
    state, gates, context, candidate = (x.double() for x in given)
    (inputs, hidden), (z, r) = (
        state.split([24, 16], 1),
        (gates + context[:, :32]).sigmoid().chunk(2, 1),
    )
    new = torch.lerp(hidden, (candidate + context[:, 32:]).tanh(), z)
    given = [x.to(device) for x in given]
    assert_near(ops._gru_gate(*given[:3], None, True), torch.cat([inputs, r * hidden], 1))
    assert_near(ops._gru_gate(*given, True), torch.cat([inputs, new], 1))
    assert_near(ops._gru_gate(*given, False), new)


@pytest.mark.kernels
@pytest.mark.parametrize("is_convex", [False, True])
def test_upsampling(is_convex, dtype, device):
    (logits,), (flow,) = maps(dtype, 576), maps(torch.promote_types(dtype, torch.float32), 2)
    expected = upsample_flow(flow.double(), logits.double() if is_convex else None)
    valid = torch.tensor([True, False], device=device)
    actual = ops._upsample_eightfold(
        flow.to(device), logits.to(device) if is_convex else None, [35, 54], valid
    )
    assert_near(actual[0], expected[0, :, 2:37, 1:55])
    assert actual[1].isnan().all()


@pytest.mark.kernels
@pytest.mark.parametrize("most_bytes", [0, 2**30], ids=["on demand", "stored"])
@pytest.mark.parametrize("radius", [3, 5])
def test_a_lookup_follows_the_flow(radius, most_bytes, dtype, device):
    first, second = maps(dtype, 16, 16)
    coords = oracle.positions(2, 5, 7, (5, 7))
    flow = coords - torch.stack(torch.meshgrid(torch.arange(7), torch.arange(5), indexing="xy"))
    features = sceneops.feature_pyramid(second, 2)
    scores = ops._scores_if_small(first, features, 2, most_bytes)
    assert (len(scores) > 100) == (most_bytes > 0)
    expected = oracle.lookup(first.double(), second.double(), coords.double(), 2, radius)
    given = (x.to(device) for x in (first, features, scores, flow))
    actual = ops._lookup_flow(*given, 2, radius, expected.size(1) + 38)
    assert_near(actual, F.pad(expected, (0, 0, 0, 0, 0, 38)))
