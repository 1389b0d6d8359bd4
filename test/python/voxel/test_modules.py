"""The modules and functions that take mmcv's arguments."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import gradcheck

import sceneops
from sceneops.compat import mmcv
from support.compare import assert_identical, assert_near
from support.running import saved_and_loaded
from voxel import oracle, samples
from voxel.samples import COARSE, KITTI


def test_attributes():
    module = sceneops.Voxelization(np.array(KITTI[0]), tuple(KITTI[1]), 32, [16000, 40000])
    assert (module.voxel_size, module.point_cloud_range) == KITTI
    assert (module.max_num_points, module.max_voxels) == (32, (16000, 40000))
    assert (module.grid_size.tolist(), module.pcd_shape) == ([432, 496, 1], [1, 496, 432])
    assert sceneops.Voxelization(*KITTI, 5).max_voxels == (20000, 20000)
    assert not module.state_dict()


@pytest.mark.parametrize(("max_points", "max_voxels"), [(0, 9), (3, (-1, 9)), (3, (1, 2, 3))])
def test_limits_that_fix_no_mode(max_points, max_voxels):
    with pytest.raises(ValueError, match="max_voxels must be"):
        sceneops.Voxelization(*KITTI, max_points, max_voxels)


def test_a_bad_grid_is_refused_when_the_module_is_built():
    with pytest.raises(ValueError, match="voxel_size must be positive"):
        sceneops.Voxelization([0, 1, 1], KITTI[1], 5)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.hard = sceneops.Voxelization(*COARSE, 3, (5, 20), deterministic=False)
        self.dynamic = sceneops.Voxelization([1, 1, 2], (-2, -2, -2, 3, 2, 2), -1, -1)
        self.scatter = sceneops.DynamicScatter(*COARSE, True)

    def forward(self, points):
        voxels, coors, num_points = self.hard(points)
        cells = self.dynamic(points)
        means, mean_coors = self.scatter(points, cells)
        return voxels, coors, num_points, means, mean_coors, mmcv.dynamic_scatter(points, cells)[0]


@pytest.mark.parametrize("is_training", [False, True])
def test_scripted_modules_follow_train_and_eval(is_training, device):
    scripted = saved_and_loaded(torch.jit.script(Encoder())).train(is_training)
    points = samples.cloud(200).to(device)
    results = scripted(points)
    assert len(results[0]) == (5 if is_training else 20)
    assert_identical(results, Encoder().train(is_training)(points))


def test_voxelization_function(device):
    points = samples.cloud(200)
    actual = mmcv.voxelization(points.to(device), *map(tuple, COARSE))
    assert_identical(actual, oracle.voxelize(points, *COARSE, 35, 20000)[:3])
    for limits in ({"max_points": -1}, {"max_voxels": -1}):
        cells = mmcv.voxelization(points.to(device), *COARSE, **limits)
        assert_identical([cells], [oracle.cells(points, *COARSE)])


@pytest.mark.parametrize("n", [0, 300])
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_batches_in_any_order(reduce, n, device):
    feats, coors = torch.randn(n, 3), samples.coordinates(n, (3, 1, 4, 4))
    module = mmcv.DynamicScatter(*KITTI, average_points=reduce == "mean")
    voxel_feats, voxel_coors = module(feats.to(device), coors.to(device))
    assert_identical([voxel_coors], oracle.group_points(coors)[:1])
    assert_near(voxel_feats, oracle.scatter(feats, coors, reduce)[0])


@pytest.mark.filterwarnings("ignore:Input #0 requires gradient")
@pytest.mark.parametrize("average_points", [False, True])
def test_float32_gradcheck_as_in_mmcv(average_points, device):
    # Values lie further apart than the step, which would otherwise change a maximum's source.
    feats = (torch.randperm(400).view(100, 4) / 4 - 50).to(device).requires_grad_()
    coors = torch.randint(-1, 3, (100, 3), dtype=torch.int32).to(device)
    module = sceneops.DynamicScatter(*KITTI, average_points)
    assert gradcheck(module, (feats, coors), eps=1e-2, atol=1e-2, rtol=1e-5)
