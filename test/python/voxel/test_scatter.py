"""Grouping, and the reductions and gathers on it, against worked examples and the oracle."""

import math

import pytest
import torch

import sceneops
from support.compare import assert_exact, assert_identical, assert_near
from support.running import output_and_gradients
from support.tensors import DTYPES, dtype_name, integers
from voxel import oracle, samples
from voxel.samples import REDUCTIONS


def check(feats, coors, reduce, device):
    expected_grouping = oracle.group_points(coors)
    grad = integers((len(expected_grouping[0]), feats.size(1)), feats.dtype)
    leaf = feats.detach().to(device).requires_grad_()
    voxel_feats, *grouping = sceneops.dynamic_scatter(leaf, coors.to(device), reduce)
    voxel_feats.backward(grad.to(device))

    assert_identical(grouping, expected_grouping[:3])
    assert voxel_feats.dtype == feats.dtype
    expected, expected_gradient = oracle.scatter(feats, coors, reduce, grad)
    compare = assert_exact if reduce == "max" else assert_near
    compare(voxel_feats, expected)
    compare(leaf.grad, expected_gradient)


@pytest.mark.parametrize(
    ("reduce", "values", "gradient"),
    [
        ("sum", [2, 6], [1, 1, 1, 0, 1]),
        ("mean", [2, 2], [1 / 3, 1, 1 / 3, 0, 1 / 3]),
        ("max", [2, 5], [1, 1, 0, 0, 0]),
    ],
)
def test_worked_example(reduce, values, gradient, device):
    feats = torch.tensor([[5.0], [2], [5], [9], [-4]], device=device, requires_grad=True)
    coors = torch.tensor([[0, 1, 0], [0, 0, 2], [0, 1, 0], [0, -1, 0], [0, 1, 0]], device=device)
    voxel_feats, voxel_coors, num_points, rows = sceneops.dynamic_scatter(feats, coors, reduce)
    voxel_feats.sum().backward()
    assert voxel_coors.tolist() == [[0, 0, 2], [0, 1, 0]]
    assert (num_points.tolist(), rows.tolist()) == ([1, 3], [1, 0, 1, -1, 1])
    assert_exact(voxel_feats[:, 0], values)
    assert_exact(feats.grad[:, 0], gradient)


@pytest.mark.kernels
@pytest.mark.parametrize("n", samples.SIZES)
def test_grouping_at_each_size(n, device):
    coors = samples.coordinates(n, (40, 1439, 1439))
    assert_identical(sceneops.group_points(coors.to(device)), oracle.group_points(coors))


@pytest.mark.kernels
@pytest.mark.parametrize(
    "largest",
    [
        (0,),
        (511,),
        (512,),
        (7, 0, 495, 431),
        (2**31 - 1,) * 3,
        (2**51 - 1,),  # Just fits beside the indices of 3,000 points.
        (2**51,),
        (2**25 - 1, 2**26 - 1),
        (2**25, 2**26 - 1),
        (2**63 - 1, 3, 2**63 - 1),
        (3, 2**62, 0),
        (1,) * 33,
        (2,) * 70,
    ],
    ids=lambda largest: f"{len(largest)}-up-to-{max(largest)}",
)
def test_grouping_of_any_width_and_size(largest, device):
    for dtype in [torch.int64] + [torch.int32] * (max(largest) < 2**31):
        coors = samples.coordinates(3000, largest, dtype)
        assert_identical(sceneops.group_points(coors.to(device)), oracle.group_points(coors))


def test_coordinates_that_differ_in_one_half_alone(device):
    coors = torch.tensor([[2**62 + 1], [2**62], [2**61 + 1], [2**62 + 1], [1]])
    assert_identical(sceneops.group_points(coors.to(device)), oracle.group_points(coors))


@pytest.mark.kernels
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("channels", [1, 3, 4, 13, 64, 1030])
def test_reduction_and_its_gradient(reduce, dtype, channels, device):
    # Whole numbers tie often.
    check(integers((300, channels), dtype), samples.coordinates(300, (1, 2)), reduce, device)


@pytest.mark.kernels
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_voxels_on_both_sides_of_each_run_length(reduce, device):
    counts = torch.tensor([1, 2100, *(run + extra for run in samples.RUNS for extra in (-1, 0, 1))])
    coors = torch.repeat_interleave(counts)[torch.randperm(int(counts.sum())), None]
    feats = integers((len(coors), 2))
    check(feats, coors, reduce, device)
    sums = sceneops.dynamic_scatter(feats.to(device), coors.to(device), "sum")[0]
    assert_exact(sums, oracle.scatter(feats, coors, "sum")[0])


@pytest.mark.parametrize("reduce", ["mean", "max"])
@pytest.mark.parametrize(("low", "high"), [(-1, 0), (-1, 20), (0, 20)])
def test_the_setting_of_mmcvs_own_test(reduce, low, high, device):
    coors = torch.randint(low, high, (200_000, 3), dtype=torch.int32)
    check(100 * torch.rand(200_000, 3) - 50, coors, reduce, device)


@pytest.mark.kernels
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(("n", "channels", "value"), [(0, 3, 0), (40, 3, -1), (40, 0, 1)])
def test_nothing_to_reduce(reduce, n, channels, value, device):
    check(torch.randn(n, channels), torch.full((n, 3), value), reduce, device)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_nan_and_infinities(reduce, device):
    values = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0])
    feats = values[torch.cartesian_prod(*[torch.arange(6)] * 3)].T.contiguous()
    check(feats, torch.zeros(3, 1, dtype=torch.int32), reduce, device)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_coordinates_and_counts_may_change_before_the_backward_pass(reduce, device):
    feats, coors = integers((50, 2)), samples.coordinates(50)
    leaf = feats.to(device).requires_grad_()
    voxel_feats, voxel_coors, counts, _ = sceneops.dynamic_scatter(leaf, coors.to(device), reduce)
    voxel_coors += 1
    counts.zero_()
    voxel_feats.sum().backward()
    assert_near(leaf.grad, oracle.scatter(feats, coors, reduce)[1])


def test_a_float32_sum_does_not_stall_in_a_large_voxel(device):
    feats = torch.full((2**20, 1), 0.1, device=device)
    mean = sceneops.dynamic_scatter(feats, feats.int(), "mean")[0]
    assert mean.item() == pytest.approx(0.1, rel=2e-6)


def test_a_voxels_sum_does_not_depend_on_other_voxels(device):
    feats, coors = torch.randn(5000, 3).to(device), (torch.rand(5000, 1) < 0.9).int().to(device)
    is_second = coors[:, 0] == 1
    alone = sceneops.dynamic_scatter(feats[is_second], coors[is_second], "sum")[0]
    assert_exact(sceneops.dynamic_scatter(feats, coors, "sum")[0][1:], alone)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("channels", [0, 1, 6, 8])
def test_gather_and_its_gradient(dtype, channels, device):
    coors = samples.coordinates(200)
    grouping, rows = sceneops.group_points(coors.to(device)), oracle.group_points(coors)[2]
    values = integers((len(grouping.num_points), channels), dtype)
    grad = integers((200, channels), dtype)
    feats, gradient = output_and_gradients(
        lambda x: sceneops.gather_voxels(x, grouping), [values.to(device)], grad.to(device)
    )
    assert_exact(feats, values[rows] * (rows >= 0)[:, None])
    assert_exact(gradient, oracle.scatter(grad, coors, "sum")[0])


@pytest.mark.kernels
@pytest.mark.parametrize("field", ["point_to_voxel", "order", "offsets"])
def test_a_damaged_grouping_causes_no_stray_access(field, device):
    grouping = sceneops.group_points(samples.coordinates(3000, (2,)).to(device))
    entries = getattr(grouping, field)
    wild = torch.tensor([-(2**63), -2, 0, 5, 2999, 3000, 2**31, 2**63 - 1], device=device)
    feats = torch.ones(3000, 4, device=device, requires_grad=True)
    for _ in range(5):
        damaged = grouping._replace(**{field: wild[torch.randint(len(wild), entries.shape)]})
        gathered = sceneops.gather_voxels(sceneops.reduce_groups(feats, damaged), damaged)
        assert torch.autograd.grad(gathered.sum(), feats)[0].shape == gathered.shape
    assert sceneops.reduce_groups(feats, grouping, "sum")[:, 0].equal(grouping.num_points.float())
