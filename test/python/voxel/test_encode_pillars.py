"""The fused pillar encoder, against voxelization, decoration and a linear layer in float64."""

import math

import pytest
import torch
import torch.nn.functional as F

from support.compare import assert_exact, assert_near
from support.tensors import DTYPES, dtype_name
from voxel import oracle, samples

GRID = [0.5, 0.25, 4.0], [-2.0, -1.0, -3.0, 4.5, 1.75, 1.0]
ROWS, COLUMNS = 11, 13
NO_LIMITS = -1, -1

pytestmark = pytest.mark.kernels


def encode(clouds, weight, bias, limits, legacy, device, grid=GRID):
    tensors = (x.to(device) for x in (clouds, weight, bias))
    return torch.ops.sceneops._encode_pillars(*tensors, *grid, *limits, legacy)


def plain_canvas(clouds, weight, bias, limits, legacy):
    canvas = torch.zeros(len(clouds), len(bias), ROWS, COLUMNS, dtype=torch.float64)
    size, low = torch.tensor(GRID[0]).double(), torch.tensor(GRID[1][:3]).double()
    for image, cloud in zip(canvas, clouds, strict=True):
        usable = cloud[cloud.isfinite().all(1)]
        bounds = [limit if limit > 0 else len(cloud) for limit in limits]
        for slots, cell, count in zip(*oracle.voxelize(usable, *GRID, *bounds)[:3], strict=True):
            xyz, others = slots[:count].double().tensor_split([3], 1)
            offset = xyz - ((cell.flip(0) + 0.5) * size + low)
            rows = torch.cat([offset if legacy else xyz, others, xyz - xyz.mean(0), offset], 1)
            rows = F.pad(rows, (0, 0, 0, max(limits[0] - count, 0)))
            image[:, cell[1], cell[2]] = (rows @ weight.double().T + bias.double()).relu().amax(0)
    return canvas


def inputs(batch, n, columns=4, channels=8):
    clouds = samples.cloud(batch * n, GRID, columns).view(batch, n, columns)
    clouds[torch.rand(clouds.shape) < 0.003] = math.inf
    return clouds, torch.randn(channels, columns + 6), torch.randn(channels)


def check(tensors, limits, legacy, device):
    canvas = encode(*tensors, limits, legacy, device)
    assert canvas.dtype == tensors[2].dtype
    assert canvas.permute(0, 2, 3, 1).is_contiguous()
    assert_near(canvas, plain_canvas(*tensors, limits, legacy))


@pytest.mark.parametrize(
    ("legacy", "own"), [(False, [1.5, 0.5, 0.5]), (True, [0, 0, 0])], ids=["absolute", "legacy"]
)
def test_worked_example(legacy, own, device):
    clouds = torch.tensor([[[1.5, 0.5, 0.5, 10], [1, 0, 0, 14]]])
    grid = [1.0] * 3, [0.0, 0, 0, 2, 1, 1]
    canvas = encode(clouds, torch.eye(10), torch.zeros(10), NO_LIMITS, legacy, device, grid)
    assert canvas[0, :, 0].T.tolist() == [[0] * 10, [*own, 14, *[0.25] * 3, 0, 0, 0]]


@pytest.mark.parametrize("limits", [NO_LIMITS, (1, 1), (3, 40), (5, -1), (-1, 60), (70, 10**6)])
@pytest.mark.parametrize("legacy", [False, True])
def test_limits(limits, legacy, device):
    check(inputs(2, 500), limits, legacy, device)


@pytest.mark.parametrize(("columns", "channels"), [(3, 1), (4, 64), (5, 33), (9, 131)])
@pytest.mark.parametrize("n", [1, 200])
def test_any_columns_and_channels(n, columns, channels, device):
    check(inputs(3, n, columns, channels), (2, 50), False, device)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("which", range(3), ids=["points", "weight", "bias"])
def test_each_input_has_its_own_dtype(which, dtype, device):
    tensors = list(inputs(1, 200))
    tensors[which] = tensors[which].to(dtype)
    check(tensors, (3, 60), True, device)


@pytest.mark.parametrize("limits", [NO_LIMITS, (1, 2), (32, 2), (33, 1), (1500, 2)])
def test_crowded_pillars(limits, device):
    _, weight, bias = inputs(1, 1)
    check(
        (torch.rand(2, 3000, 4) * torch.tensor([1, 0.25, 1, 1]), weight, bias), limits, True, device
    )


@pytest.mark.parametrize("max_pillars", [1, 31, 32, 33, 100])
def test_the_first_pillars_of_a_long_cloud(max_pillars, device):
    """Most of its rows are padding, so that the pillars first appear far apart."""
    clouds, weight, bias = inputs(2, 400)
    spread = torch.full((2, 40_000, 4), math.nan)
    spread[:, torch.randperm(40_000)[:400].sort()[0]] = clouds
    expected = encode(clouds, weight, bias, (3, max_pillars), True, device)
    assert_exact(encode(spread, weight, bias, (3, max_pillars), True, device), expected)
    assert_near(expected, plain_canvas(clouds, weight, bias, (3, max_pillars), True))


def test_without_limits_the_order_of_the_points_changes_no_bit(device):
    clouds, *layer = inputs(1, 5000)
    expected = encode(clouds, *layer, NO_LIMITS, False, device)
    assert_exact(
        encode(clouds[:, torch.randperm(5000)], *layer, NO_LIMITS, False, device), expected
    )


@pytest.mark.cuda
def test_more_pillars_than_the_gpu_has_warps():
    tensors = samples.cloud(60_000, samples.KITTI)[None], torch.randn(4, 10), torch.randn(4)
    canvases = (encode(*tensors, (2, 12_000), True, x, samples.KITTI) for x in ("cuda", "cpu"))
    assert_near(*canvases)


def test_the_derivative_raises():
    clouds, weight, bias = inputs(1, 9)
    canvas = encode(clouds, weight.requires_grad_(), bias, NO_LIMITS, True, "cpu")
    with pytest.raises(NotImplementedError, match="_encode_pillars: the derivative"):
        canvas.sum().backward()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight": torch.ones(8, 9)}, r"weight must have shape \(F, 10\)"),
        ({"bias": torch.ones(7)}, "bias must have 8 rows"),
        ({"limits": (0, 1)}, "max_points must be positive"),
        ({"limits": (1, -2)}, "max_pillars must be positive"),
        ({"grid": samples.COARSE}, "point_range must span one pillar"),
        ({"grid": ([1.0] * 3, [0.0, 0, 0, 2**16, 2**15, 1])}, r"fewer than 2\^31 in all"),
    ],
)
def test_bad_arguments(changes, message):
    arguments = dict(zip(("clouds", "weight", "bias"), inputs(1, 9), strict=True))
    with pytest.raises(ValueError, match=f"sceneops::_encode_pillars: .*{message}"):
        encode(**arguments | {"limits": NO_LIMITS, "legacy": True, "device": "cpu"} | changes)
