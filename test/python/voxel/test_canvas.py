"""scatter_pillars against the oracle."""

import pytest
import torch

import sceneops
from support.compare import assert_all, assert_exact
from support.running import output_and_gradients
from support.tensors import DTYPES, LAYOUTS, dtype_name, integers
from voxel import oracle, samples

pytestmark = pytest.mark.kernels


def check(features, coors, sizes, device, channels_last=False, layout="contiguous"):
    batch, height, width = sizes
    grad = integers((batch, features.size(-1), height, width), features.dtype, device)
    grad = LAYOUTS[layout](grad)
    actual = output_and_gradients(
        lambda x: sceneops.scatter_pillars(x, coors.to(device), *sizes, channels_last),
        [features.to(device)],
        grad,
    )
    expected = output_and_gradients(
        lambda x: oracle.scatter_pillars(x, coors, *sizes) + 0 * x.sum(), [features], grad.cpu()
    )
    assert_all(assert_exact, actual, expected)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    assert actual[0].is_contiguous(memory_format=layout)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize(("sizes", "channels"), [((2, 6, 10), 40), ((3, 5, 7), 3), ((2, 1, 1), 8)])
def test_flat_pillars(sizes, channels, dtype, channels_last, device):
    coors = samples.pillars((150,), *sizes)
    check(integers((150, channels), dtype), coors, sizes, device, channels_last)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=dtype_name)
def test_padded_pillars(dtype, device):
    check(integers((3, 40, 17)), samples.pillars((3, 40), 3, 4, 6, dtype), (3, 4, 6), device)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradient_in_any_layout(layout, device):
    check(integers((50, 5)), samples.pillars((50,), 2, 4, 6), (2, 4, 6), device, layout=layout)


@pytest.mark.parametrize(
    ("pillars", "channels", "sizes"), [(0, 3, (2, 4, 4)), (9, 0, (2, 4, 4)), (9, 3, (0, 4, 0))]
)
def test_empty(pillars, channels, sizes, device):
    check(integers((pillars, channels)), samples.pillars((pillars,), *sizes), sizes, device)


def test_coordinates_far_off_the_canvas_do_not_wrap(device):
    coors = torch.tensor([[0, 0, 2**32, 0], [2**62, 0, 0, 0], [0, 0, 0, -(2**63)], [0, 9, 1, 1]])
    canvas = sceneops.scatter_pillars(torch.ones(4, 1, device=device), coors.to(device), 1, 2, 2)
    assert canvas.flatten().tolist() == [0, 0, 0, 1]
