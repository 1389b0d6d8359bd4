"""Seeded pairs of clouds, most of which defeat one shortcut of a search or another."""

import math

import torch
import torch.nn.functional as F

# Two clouds of this size are pruned on either device, for any k. Keep in step with ops/chamfer.
PRUNED = 17_400


def worked_example(device):
    x = torch.tensor([[[0.0, 0, 0], [3, 0, 0]]], device=device, requires_grad=True)
    y = torch.tensor([[[1.0, 0, 0], [-1, 0, 0], [3, 2, 0]]], device=device, requires_grad=True)
    return x, y


def grid(*shape, dtype=torch.float32):
    """Small whole numbers, whose distances are exact and tie often."""
    return torch.randint(-6, 7, shape).to(dtype)


def spoilt(points):
    specials = torch.tensor([math.nan, math.inf, -math.inf, 3e38], dtype=points.dtype)
    values = specials[torch.randint(len(specials), points.shape)]
    return torch.where(torch.rand(points.shape) < 0.03, values, points)


def _with_outlier(points):
    points[-1] = 1e12
    return points


def _two_clusters(points):
    return points + 1e5 * (torch.rand(len(points), 1) < 0.3)


def _clumps(points):
    """Groups of a few points each, some of which coincide, so that the curve jumps in each leaf."""
    centres = points[torch.randint(len(points) // 7 + 1, (len(points),))]
    return centres + 1e-4 * points * (centres[:, :1] > 0)


def _plane(points):
    points[:, 0] = 1
    return points


# Each takes two normal clouds.
SCENES = {
    "normal": lambda x, y: (x, y),
    "far_from_the_origin": lambda x, y: (x + 1e5, y + 1e5),
    "far_apart": lambda x, y: (x, y + 1e4),
    "too_far_apart_to_tell": lambda x, y: (x, y + 1e9),
    "collapsed_in_a_sphere": lambda x, y: (0 * x, F.normalize(y)),
    "nearly_collapsed": lambda x, y: (1e-7 * x, F.normalize(y)),
    "partly_collapsed": lambda x, y: (x * (x[:, :1] > 0), y * (y[:, :1] > 1)),
    "both_collapsed": lambda x, y: (0 * x, 0 * y + 1),
    "duplicates": lambda x, y: (x.round(), y.round() + 0.5),
    "plane": lambda x, y: (_plane(x), y),
    "outlier": lambda x, y: (_with_outlier(x), y),
    "two_clusters": lambda x, y: (_two_clusters(x), _two_clusters(y)),
    "three_clusters": lambda x, y: (x + 1e5 * (x > 1), y + 1e3 * (y[:, :1] > 0.5) * y.sign()),
    "clumps": lambda x, y: (_clumps(x), _clumps(y)),
    "tiny": lambda x, y: (1e-22 * x, 1e-22 * y),
    "not_finite": lambda x, y: (spoilt(x), spoilt(y)),
    "all_nan": lambda x, y: (x * math.nan, y),
}


def scene(name, n, m, dims=3):
    return tuple(cloud[None] for cloud in SCENES[name](torch.randn(n, dims), torch.randn(m, dims)))
