"""roi_align from its definition: each roi is two dense float64 matrices around its image."""

import math

import torch


def _samples(low, high, size, bins, scale, ratio, aligned):
    """The (bins, samples, size) weights of each sample.

    Positions round in the corners' dtype, as they do for the peers.
    """
    shift = 0.5 if aligned else 0.0
    start = low * scale - shift
    length = (high * scale - shift) - start
    bin_size = (length if aligned else length.clamp(min=1)) / bins
    samples = ratio if ratio > 0 else max(math.ceil(bin_size), 0)
    offsets = (torch.arange(samples, dtype=low.dtype) + 0.5) * bin_size / samples
    positions = (start + torch.arange(bins, dtype=low.dtype) * bin_size)[:, None] + offsets
    counted = (positions >= -1) & (positions <= size)
    distances = (positions.double().clamp(0, size - 1)[..., None] - torch.arange(size)).abs()
    return (1 - distances).clamp(min=0) * counted[..., None]


def _axis_matrix(*axis):
    """The (bins, size) weights of the mean."""
    weights = _samples(*axis)
    return weights.sum(1) / max(weights.size(1), 1)


def roi_align(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned):
    """`input` is float64 and on the CPU, and every roi is finite and names one of its images."""
    rois = rois.cpu().to(torch.promote_types(rois.dtype, torch.float32))
    height, width = input.shape[2:]
    options = spatial_scale, sampling_ratio, aligned
    pooled = []
    for image, x1, y1, x2, y2 in rois:
        rows = _axis_matrix(y1, y2, height, pooled_height, *options)
        columns = _axis_matrix(x1, x2, width, pooled_width, *options)
        is_read = columns.any(0)  # Few columns of a wide map have any weight.
        pooled.append(rows @ input[int(image)][..., is_read] @ columns[:, is_read].T)
    return torch.stack(pooled)


def roi_align_max(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned):
    """As above, from every sample of every bin. Each roi has samples."""
    rois = rois.cpu().to(torch.promote_types(rois.dtype, torch.float32))
    height, width = input.shape[2:]
    options = spatial_scale, sampling_ratio, aligned
    pooled = []
    for image, x1, y1, x2, y2 in rois:
        rows = _samples(y1, y2, height, pooled_height, *options)
        columns = _samples(x1, x2, width, pooled_width, *options)
        values = torch.einsum("piy,cyx,qjx->cpqij", rows, input[int(image)], columns)
        pooled.append(values.flatten(3).max(3).values)
    return torch.stack(pooled)
