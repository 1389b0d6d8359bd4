"""One call of each operator, for the tests that treat them all alike."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

import sceneops
from voxel import samples


class WithGrid(nn.Module):
    def __init__(self):
        super().__init__()
        self.size, self.range = samples.COARSE


class Locate(WithGrid):
    def forward(self, points: Tensor):
        return (sceneops.voxelize_dynamic(points, self.size, self.range),)


class Voxelize(WithGrid):
    def forward(self, points: Tensor):
        return sceneops.voxelize(points, self.size, self.range, 3, 20)


class VoxelizePadded(WithGrid):
    def forward(self, points: Tensor):
        return sceneops.voxelize_padded(points, self.size, self.range, 3, 20)


class Scatter(nn.Module):
    def __init__(self, reduce: str):
        super().__init__()
        self.reduce = reduce

    def forward(self, feats: Tensor, coors: Tensor):
        return sceneops.dynamic_scatter(feats, coors, self.reduce)


class ReduceAndGather(nn.Module):
    def forward(self, feats: Tensor, coors: Tensor):
        grouping = sceneops.group_points(coors)
        sums = sceneops.gather_voxels(sceneops.reduce_groups(feats, grouping, "sum"), grouping)
        return sceneops.reduce_groups(feats * sums, grouping), grouping.offsets


class Paint(nn.Module):
    def forward(self, features: Tensor, coors: Tensor):
        return (sceneops.scatter_pillars(features, coors, 2, 4, 5),)


@dataclass(frozen=True)
class Call:
    """The first tensor is the floating-point one, and so is the first result if there is any."""

    module: nn.Module
    make: Callable[[int], tuple[Tensor, ...]]

    def tensors(self, device, n=60):
        return tuple(tensor.to(device) for tensor in self.make(n))


def _features(n):
    return torch.randn(n, 4), samples.coordinates(n, (1, 2, 2))


CALLS = {
    "voxelize_dynamic": Call(Locate(), lambda n: (samples.cloud(n),)),
    "voxelize": Call(Voxelize(), lambda n: (samples.cloud(n),)),
    "voxelize_padded": Call(VoxelizePadded(), lambda n: (samples.cloud(2 * n).view(2, n, 4),)),
    **{reduce: Call(Scatter(reduce), _features) for reduce in samples.REDUCTIONS},
    "grouped": Call(ReduceAndGather(), _features),
    "scatter_pillars": Call(Paint(), lambda n: (torch.randn(n, 4), samples.pillars((n,), 2, 4, 5))),
}


def results_and_gradient(module, first, *others):
    """The gradient is for weights that depend on the result's shape alone."""
    leaf = first.detach().requires_grad_()
    results = module(leaf, *others)
    if not results[0].is_floating_point():
        return tuple(results)
    weights = torch.arange(results[0].numel(), device=first.device).view_as(results[0]) % 7
    gradient = torch.autograd.grad(results[0], leaf, weights.to(results[0].dtype))
    return (*(result.detach() for result in results), *gradient)
