"""Sampling, balls and gathering by their definitions, in NumPy and plain indexing."""

import numpy as np
import torch

from chamfer.oracle import distances


def _rows(points, lengths, cloud):
    dtype = torch.promote_types(points.dtype, torch.float32)
    end = None if lengths is None else lengths[cloud]
    return points[cloud, :end].detach().cpu().to(dtype).numpy()


def farthest_points(points, count, lengths=None):
    picks = torch.full((len(points), count), -1)
    for cloud in range(len(points)):
        rows = _rows(points, lengths, cloud)
        gaps, pick = np.where(np.isfinite(rows).all(1), np.inf, 0), 0
        for rank in range(min(count, len(rows))):
            picks[cloud, rank] = pick
            gaps = np.fmin(gaps, distances(rows[pick : pick + 1], rows, 2)[0])
            pick = int(gaps.argmax())
    return picks


def ball_query(query, points, radius, k, query_lengths=None, point_lengths=None, min_radius=0.0):
    dtype = torch.promote_types(query.dtype, torch.float32)
    dist = torch.full((*query.shape[:2], k), -0.0, dtype=dtype)
    idx = torch.full(dist.shape, -1)
    inner, outer = torch.tensor([min_radius, radius], dtype=dtype).square().numpy()
    for cloud in range(len(query)):
        own, other = _rows(query, query_lengths, cloud), _rows(points, point_lengths, cloud)
        for row, squares in enumerate(distances(own, other, 2)):
            found = np.flatnonzero((squares < outer) & ((squares >= inner) | (squares == 0)))[:k]
            dist[cloud, row, : len(found)] = torch.from_numpy(squares[found])
            idx[cloud, row, : len(found)] = torch.from_numpy(found)
    return dist, idx


def gather_points(features, idx):
    padded = torch.nn.functional.pad(features, (0, 1))
    idx = idx.long().masked_fill((idx < 0) | (idx > features.size(2)), -1)
    return torch.stack([cloud[:, own] for cloud, own in zip(padded, idx, strict=True)])
