"""PointPillars with seeded weights, and clouds for it."""

import numpy as np
import torch
from sceneops.models import PointPillars
from torch import nn

# KITTI's pillars over a range that keeps the network quick.
SMALL = {"voxel_size": [0.16, 0.16, 4.0], "point_range": [0.0, -2.56, -3.0, 6.4, 2.56, 1.0]}
SMALL_CANVAS = 32, 40


def small_cloud(n):
    return torch.rand(n, 4) ** 2 * torch.tensor([7, 6, 4.2, 1]) + torch.tensor([-0.1, -3, -3, 0])


def kitti_sweep(data_dir, name):
    return torch.from_numpy(np.fromfile(data_dir / f"points/{name}.bin", np.float32)).view(-1, 4)


def seeded_model(dynamic, **options):
    """Its scores depend on the points; with the default weights nearly all of them tie."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = PointPillars(dynamic, **options)
        for name, layer in model.named_modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and "head" not in name:
                nn.init.kaiming_normal_(layer.weight, a=0.3)
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                nn.init.uniform_(layer.running_var, 0.8, 1.2)
                nn.init.normal_(layer.running_mean, std=0.1)
                nn.init.normal_(layer.bias, std=0.1)
    return model
