"""Random boxes and scores, whose answer an oracle has to find."""

import math

import torch


def clusters(n, per_object=12):
    """Boxes with sides of 8 to 40 at quarter-pixel positions, so that shifting them is exact."""
    objects = max(1, n // per_object)
    owner = torch.randint(objects, (n,))
    corner = (30 * math.sqrt(objects) * torch.rand(objects, 2))[owner] + 6 * torch.rand(n, 2)
    size = (8 + 24 * torch.rand(objects, 2))[owner] + 8 * torch.rand(n, 2)
    corner, size = (4 * corner).floor() / 4, (4 * size).floor() / 4
    return torch.cat([corner, corner + size], 1)


def crowd(n, spread=100):
    """Boxes with sides of 30 to 130, most of which overlap."""
    corner = spread * torch.rand(n, 2)
    return torch.cat([corner, corner + 30 + 100 * torch.rand(n, 2)], 1)


def as_rotated(boxes, angle=0.0):
    low, high = boxes[:, :2], boxes[:, 2:]
    return torch.cat([(low + high) / 2, high - low, torch.zeros_like(low[:, :1]) + angle], 1)


def rotated_clusters(n, per_object=12):
    return as_rotated(clusters(n, per_object), 2 * math.pi * torch.rand(n, 1) - math.pi)


def tied_scores(*shape):
    """Few different values, which every dtype holds exactly."""
    return torch.randint(1, 65, shape) / 64


def falling_scores(n):
    return 0.9 - 0.1 * torch.arange(n)


def detections(batch, n, classes, box_per_class=False):
    """Boxes and scores for `nms_padded`."""
    boxes = torch.stack([clusters(n) for _ in range(batch)])
    if box_per_class:
        boxes = boxes[:, :, None] + torch.randint(4, (batch, n, classes, 4))
    return boxes, tied_scores(batch, n, classes)
