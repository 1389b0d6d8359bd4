"""Neighbours from the full matrix of distances, in NumPy."""

import numpy as np
import torch


def distances(queries, points, norm):
    total = np.zeros((len(queries), len(points)), queries.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        for axis in range(queries.shape[1]):
            differences = queries[:, None, axis] - points[None, :, axis]
            if norm == 1:
                total += np.abs(differences)
            else:  # A fused multiply-add: exact for float32, and for float64 on small grids.
                total = (differences.astype(np.longdouble) ** 2 + total).astype(total.dtype)
    return total


def knn(query, points, k, query_lengths=None, point_lengths=None, norm=2):
    dtype = torch.promote_types(query.dtype, torch.float32)
    dist = torch.zeros(*query.shape[:2], k, dtype=dtype)
    idx = torch.full(dist.shape, -1)
    for b in range(len(query)):
        own, other = (
            cloud[b, : None if lengths is None else lengths[b]].detach().cpu().to(dtype).numpy()
            for cloud, lengths in [(query, query_lengths), (points, point_lengths)]
        )
        matrix = distances(own, other, norm)
        order = np.argsort(matrix, axis=1, kind="stable")[:, :k]  # NaN sorts last.
        found = b, slice(len(own)), slice(order.shape[1])
        dist[found] = torch.from_numpy(np.take_along_axis(matrix, order, 1))
        idx[found] = torch.from_numpy(order)
    return dist, idx


def chamfer(x, y, x_lengths=None, y_lengths=None, norm=2):
    dist1, idx1 = knn(x, y, 1, x_lengths, y_lengths, norm)
    dist2, idx2 = knn(y, x, 1, y_lengths, x_lengths, norm)
    return dist1[..., 0], dist2[..., 0], idx1[..., 0], idx2[..., 0]


def gradients(query, points, idx, grad, norm):
    """Those of `query` and `points`, one neighbour at a time in float64."""
    query, points, grad = (tensor.detach().cpu().double() for tensor in (query, points, grad))
    grad_query, grad_points = torch.zeros_like(query), torch.zeros_like(points)
    for b, i, rank in (idx >= 0).nonzero().tolist():
        j = int(idx[b, i, rank])
        difference = query[b, i] - points[b, j]
        slope = 2 * difference if norm == 2 else torch.where(difference > 0, 1.0, -1.0)
        grad_query[b, i] += grad[b, i, rank] * slope
        grad_points[b, j] -= grad[b, i, rank] * slope
    return grad_query, grad_points
