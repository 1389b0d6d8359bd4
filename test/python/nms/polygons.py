"""The overlap of rotated boxes by clipping one polygon with another's sides, in float64."""

import math

import torch


def _corners(x, y, width, height, angle):
    cos, sin = math.cos(angle), math.sin(angle)
    offsets = [(u * width / 2, v * height / 2) for u, v in [(1, 1), (-1, 1), (-1, -1), (1, -1)]]
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in offsets]


def _edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def _left_part(polygon, start, end):
    def leftness(point):
        dx, dy = end[0] - start[0], end[1] - start[1]
        return dx * (point[1] - start[1]) - dy * (point[0] - start[0])

    part = []
    for p, q in _edges(polygon):
        at_p, at_q = leftness(p), leftness(q)
        if at_p >= 0:
            part.append(p)
        if (at_p >= 0) != (at_q >= 0):
            share = at_p / (at_p - at_q)
            part.append((p[0] + share * (q[0] - p[0]), p[1] + share * (q[1] - p[1])))
    return part


def shared_area(box1, box2):
    # Centred on the first box, so that distance from the origin costs no digits.
    polygon = _corners(box2[0] - box1[0], box2[1] - box1[1], *box2[2:])
    for start, end in _edges(_corners(0, 0, *box1[2:])):
        polygon = _left_part(polygon, start, end)
    return abs(math.fsum(p[0] * q[1] - p[1] * q[0] for p, q in _edges(polygon))) / 2


def _iou(box1, box2):
    shared = shared_area(box1, box2)
    return shared / (box1[2] * box1[3] + box2[2] * box2[3] - shared)


def aligned_iou(boxes1, boxes2):
    pairs = zip(boxes1.tolist(), boxes2.tolist(), strict=True)
    return torch.tensor([_iou(*pair) for pair in pairs], dtype=torch.float64)


def iou(boxes1, boxes2):
    n, m = len(boxes1), len(boxes2)
    return aligned_iou(boxes1.repeat_interleave(m, 0), boxes2.repeat(n, 1)).view(n, m)
