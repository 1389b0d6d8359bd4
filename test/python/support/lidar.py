"""The LiDAR detectors with seeded weights, and clouds for them."""

import numpy as np
import torch
from sceneops.models import PointPillars
from torch import nn

# KITTI's pillars over a range that keeps the network quick.
SMALL = {"voxel_size": [0.16, 0.16, 4.0], "point_range": [0.0, -2.56, -3.0, 6.4, 2.56, 1.0]}
SMALL_CANVAS = 32, 40
# About that range in 48 x 32 x 40 voxels, which give maps of 4 rows and 6 columns.
SMALL_VOXELS = {"voxel_size": [0.125, 0.16, 0.1], "point_range": [0.0, -2.56, -3.0, 6.0, 2.56, 1.0]}


def small_cloud(n, columns=4):
    points = torch.rand(n, max(columns, 4))[:, :columns] ** 2
    points[:, :3] = points[:, :3] * torch.tensor([7, 6, 4.2]) + torch.tensor([-0.1, -3, -3])
    return points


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


def seeded_voxel_model(cls, **options):
    """SECOND or CenterPoint, with weights under which the points decide the scores."""
    with torch.device("meta"):
        model = cls(**options)
    generator = torch.Generator().manual_seed(0)
    for name, x in model.to_empty(device="cpu").state_dict().items():
        if x.dim() > 1:
            is_last = "bbox_head" in name and not name.endswith(".conv.weight")
            gain = 0.5 if is_last else 3 if x.dim() == 5 else 2.2
            bound = gain / x[0].numel() ** 0.5
            x.uniform_(-bound, bound, generator=generator)
        elif name.endswith(("weight", "running_var")):
            x.uniform_(0.8, 1.2, generator=generator)
        elif x.is_floating_point():
            x.uniform_(-0.1, 0.1, generator=generator)
        else:
            x.zero_()
    return model
