"""Boxes at the edges of floating-point arithmetic, where a shortcut could change an answer."""

from math import inf, nan

import torch

from nms import samples
from nms.switches import LEAST_PREFILTERED_THRESHOLD

THRESHOLDS = [0.0, 1e-300, 1e-42, 1e-7, 0.3, 0.5, 0.7, 1 - 2**-24, 1 - 2**-53]
THRESHOLDS += [LEAST_PREFILTERED_THRESHOLD * factor for factor in (0.99, 1)]
ODD_THRESHOLDS = [-0.0, -1e-300, -0.5, -inf, 1.0, 1 + 1e-9, 3.0, inf, nan]


def pairs_at(threshold, dtype, n=60):
    """Rows 2i and 2i + 1 have an IoU within a few roundings of `threshold`, and meet no others."""
    width, height = 1 + torch.rand(2, n, dtype=torch.float64)
    kind = torch.arange(n) % 3
    left, top = torch.rand(n) * (kind > 0), 4.0 * torch.arange(n)
    first = torch.stack([left, top, left + width, top + height], 1)
    # The second box lies inside the first, or is the first one shifted.
    inside, shifted = first.clone(), first.clone()
    inside[:, 2] = left + width * threshold
    shifted[:, ::2] += (width * (1 - threshold) / (1 + threshold))[:, None]
    second = torch.where(kind[:, None] == 2, shifted, inside).to(dtype)
    for _ in range(2):
        second[:, 2] = second[:, 2].nextafter(second[:, 2] + torch.randint(-1, 2, (n,)))
    return torch.stack([first.to(dtype), second], 1).flatten(0, 1)


def special_boxes(dtype, n=250):
    """Corners out of a few extreme values: flat, inverted, infinite and NaN boxes among them."""
    info = torch.finfo(dtype)
    small = [info.tiny * info.eps, info.tiny, info.tiny**0.5, info.tiny**0.5 / 1000]
    large = [0.7 * info.max**0.5, 0.99 * info.max**0.5, info.max, inf]
    values = torch.tensor([-inf, -2, -0.0, 0, 0, 0, 1, 2, 3, *small, *large, nan], dtype=dtype)
    corners = values[torch.randint(len(values), (n, 2, 2))]
    # Most are put in order, or few boxes would have an area.
    corners[n // 4 :] = corners[n // 4 :].sort(1).values
    return corners.flatten(1)


def thin_rotated_boxes(n, aspect):
    """Needles in bundles that point almost the same way, so that they still overlap."""
    bundle = torch.randint(max(1, n // 10), (n,))
    centre, angle = 200 + 30 * torch.rand(n, 2)[bundle], 6 * torch.rand(n, 1)[bundle]
    length = 50 + 20 * torch.rand(n, 1)
    along = 10 * torch.rand(n, 1) * torch.cat([angle.cos(), angle.sin()], 1)
    return torch.cat(
        [centre + along, length, length / aspect, angle + torch.randn(n, 1) / aspect], 1
    )


def special_rotated_boxes(dtype, n=250):
    """Clusters in which one number in ten is extreme."""
    info = torch.finfo(dtype)
    values = [0, -1, info.tiny * info.eps, info.tiny**0.5, inf, -inf, nan]
    boxes = samples.rotated_clusters(n).to(dtype)
    special = torch.tensor(values, dtype=dtype)[torch.randint(len(values), boxes.shape)]
    return torch.where(torch.rand(boxes.shape) < 0.1, special, boxes)
