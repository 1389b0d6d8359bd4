"""Sparse layers as torch's dense ones, read at the sites, and neighbour maps from a dictionary."""

import itertools
import math
import random
from typing import NamedTuple

import torch
import torch.nn.functional as F


class Layer(NamedTuple):
    """The arguments of `strided_neighbors`."""

    sites: torch.Tensor
    shape: list
    batch_size: int
    kernel_size: list
    stride: list
    padding: list
    dilation: list

    def to(self, device):
        return self._replace(sites=self.sites.to(device))

    def dense(self, name):
        return getattr(F, f"{name}{len(self.shape)}d")


def random_sites(shape, batch_size, share):
    sites = (torch.rand(batch_size, *shape) < share).nonzero().int()
    return sites[torch.randperm(len(sites))]


def random_layer(seed, is_submanifold=False):
    torch.manual_seed(seed)
    draw = random.Random(seed)
    axes, batch_size = draw.choice([2, 3]), draw.randint(1, 3)
    kernel_size = draw.choices([1, 3, 3, 5] if is_submanifold else [1, 2, 3, 3, 4], k=axes)
    dilation = draw.choices([1, 1, 2, 3], k=axes)
    spans = [(k - 1) * d for k, d in zip(kernel_size, dilation, strict=True)]
    if is_submanifold:
        stride, padding = [1] * axes, [span // 2 for span in spans]
    else:
        stride, padding = draw.choices([1, 2, 2, 3, 4], k=axes), draw.choices(range(4), k=axes)
    shape = [
        max(span + 1 - 2 * p, 1) + draw.randrange(7) for span, p in zip(spans, padding, strict=True)
    ]
    sites = random_sites(shape, batch_size, draw.choice([0.05, 0.3, 0.7, 1]))
    return Layer(sites, shape, batch_size, kernel_size, stride, padding, dilation)


def to_dense(features, sites, shape, batch_size, empty=0.0):
    grid = features.new_full((batch_size, *shape, features.size(1)), empty)
    return grid.index_put(tuple(sites.long().T), features).movedim(-1, 1)


def at_sites(dense, sites):
    return dense.movedim(1, -1)[tuple(sites.long().T)]


def dense_conv(layer, features, weight):
    dense = to_dense(features, layer.sites, layer.shape, layer.batch_size)
    options = layer.stride, layer.padding, layer.dilation
    return layer.dense("conv")(dense, weight.movedim(-1, 1), None, *options)


def windows_held(layer):
    """The number of inputs in each window."""
    return dense_conv(layer, torch.ones(len(layer.sites), 1), torch.ones(1, *layer.kernel_size, 1))


def result_sites(layer):
    return (windows_held(layer)[:, 0] > 0.5).nonzero().int()


def inverse_conv(layer, sites, features, weight):
    dense = to_dense(features, sites, windows_held(layer).shape[2:], layer.batch_size)
    full = layer.dense("conv_transpose")(
        dense, weight.movedim(-1, 0), stride=layer.stride, dilation=layer.dilation
    )
    # The last windows may stop short of the grid's end.
    padded = F.pad(full, [n for stride in reversed(layer.stride) for n in (0, stride)])
    return at_sites(padded, layer.sites + torch.tensor([0, *layer.padding]))


def max_pool(layer, features):
    dense = to_dense(features, layer.sites, layer.shape, layer.batch_size, -math.inf)
    padded = F.pad(dense, [p for p in reversed(layer.padding) for _ in "lr"], value=-math.inf)
    return layer.dense("max_pool")(padded, layer.kernel_size, layer.stride, 0, layer.dilation)


def neighbors(layer, sites):
    """It needs no grid, so it serves any shape."""
    rows = {tuple(site): row for row, site in enumerate(layer.sites.tolist())}
    taps = list(itertools.product(*map(range, layer.kernel_size)))

    def find(site, tap):
        axes = zip(site[1:], tap, layer.stride, layer.padding, layer.dilation, strict=True)
        return rows.get((site[0], *(o * s - p + k * d for o, k, s, p, d in axes)), -1)

    found = [find(site, tap) for site in sites.tolist() for tap in taps]
    return torch.tensor(found, dtype=torch.int32).view(len(sites), len(taps))


def conv_over_map(features, weight, neighbors):
    gathered = F.pad(features, (0, 0, 0, 1))[neighbors.long()]  # -1 reads the row of zeros.
    return gathered.flatten(1) @ weight.flatten(1).T
