"""Bad input gets an error that names the operator and the argument."""

import math

import pytest
import torch

import sceneops
from voxel.samples import COARSE

SIZE, RANGE = COARSE


@pytest.fixture(params=["voxelize_dynamic", "voxelize", "voxelize_padded"])
def voxelizer(request, device):
    """Calls one voxelizer, and expects it to refuse."""
    name = request.param

    def refuses(error, message, points=(5, 4), size=SIZE, extent=RANGE, dtype=torch.float32):
        batch = (2,) if name == "voxelize_padded" else ()
        cloud = torch.zeros((), dtype=dtype, device=device).expand(*batch, *points)
        limits = () if name == "voxelize_dynamic" else (3, 9)
        with pytest.raises(error, match=f"sceneops::{name}: {message}"):
            getattr(sceneops, name)(cloud, size, extent, *limits)

    return refuses


def test_bad_points(voxelizer):
    for shape in [(5, 2), (5,), (1, 5, 4)]:
        voxelizer(ValueError, r"points must have shape \((B, )?N, 3 or more\)", shape)
    voxelizer(TypeError, "points must have dtype .* but got int32", dtype=torch.int32)
    voxelizer(ValueError, "points must have at most 1073741824 rows", (2**30 + 1, 3))


def test_bad_voxel_size(voxelizer):
    voxelizer(ValueError, "voxel_size must have 3 values", size=[1.0, 1.0])
    for value in (0, -1, math.nan, math.inf, 1e-60):
        voxelizer(ValueError, "voxel_size must be positive", size=[1.0, value, 1.0])


def test_bad_range(voxelizer):
    voxelizer(ValueError, "point_range must have 6 values", extent=[0.0, 1.0])
    for high in (0, -5, 0.4):
        voxelizer(ValueError, "point_range must not be empty", extent=[0, 0, 0, high, 9, 9])
    for high in (math.nan, math.inf, 1e60):
        voxelizer(ValueError, "point_range must be finite", extent=[0, 0, 0, high, 9, 9])
    voxelizer(ValueError, r"point_range must span fewer than 2\^31", extent=[0, 0, 0, 3e9, 9, 9])


@pytest.mark.parametrize(
    ("limits", "name"),
    [((0, 9), "max_points"), ((2**40, 9), "max_points"), ((3, -1), "max_voxels")],
)
def test_bad_limits(limits, name, device):
    with pytest.raises(ValueError, match=f"sceneops::voxelize: {name} must be positive"):
        sceneops.voxelize(torch.zeros(5, 4, device=device), SIZE, RANGE, *limits)


def test_bad_scatter(device):
    feats, coors = torch.zeros(5, 2, device=device), torch.zeros(5, 3, device=device).int()
    for error, message, arguments in [
        (ValueError, 'reduce must be "sum", "mean" or "max", but got "min"', (feats, coors, "min")),
        (ValueError, r"feats must have shape \(5, C\)", (feats[:4], coors)),
        (ValueError, r"feats must have shape \(5, C\)", (feats[:, 0], coors)),
        (ValueError, r"coors must have shape \(N, 1 or more\)", (feats, coors[:, :0])),
        (ValueError, "feats must be on the device of coors", (feats.to("meta"), coors)),
        (TypeError, "feats must have dtype", (feats.int(), coors)),
        (TypeError, "coors must have dtype int32 or int64", (feats, coors.float())),
    ]:
        with pytest.raises(error, match=f"sceneops::dynamic_scatter: {message}"):
            sceneops.dynamic_scatter(*arguments)


def test_bad_grouping(device):
    feats = torch.zeros(5, 2, device=device)
    grouping = sceneops.group_points(torch.zeros(5, 3, device=device).int())
    for error, message, bad in [
        (ValueError, "grouping must hold the 5 tensors", grouping[:3]),
        (
            ValueError,
            "grouping.order must have the shape",
            grouping._replace(order=feats[0].long()),
        ),
        (ValueError, "grouping.offsets must have one", grouping._replace(offsets=grouping.order)),
        (TypeError, "grouping.order must have dtype int64", grouping._replace(order=feats[:, 0])),
    ]:
        with pytest.raises(error, match=f"sceneops::reduce_groups: {message}"):
            sceneops.reduce_groups(feats, bad)
    with pytest.raises(ValueError, match=r"gather_voxels: voxel_feats must have shape \(1, C\)"):
        sceneops.gather_voxels(feats, grouping)


def test_bad_pillars(device):
    features, coors = torch.zeros(5, 2, device=device), torch.zeros(5, 4, device=device).int()
    for error, message, arguments in [
        (ValueError, r"coors must have shape \(M, 4\)", (features, coors[:, 1:], 1, 2, 2)),
        (ValueError, r"coors must .* \(3, V, 3\)", (features[None], coors[None, :, 1:], 3, 2, 2)),
        (ValueError, "features must have a row for each", (features[1:], coors, 1, 2, 2)),
        (ValueError, "height must not be negative", (features, coors, 1, -2, 2)),
        (TypeError, "coors must have dtype", (features, coors.float(), 1, 2, 2)),
    ]:
        with pytest.raises(error, match=f"sceneops::scatter_pillars: {message}"):
            sceneops.scatter_pillars(*arguments)
