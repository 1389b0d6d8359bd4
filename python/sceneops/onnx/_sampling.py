"""The operators that read shifted or interpolated pixels."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from ._nodes import Attribute, node, widened


def cost_volume(
    input1: Tensor,
    input2: Tensor,
    radius: int = 4,
    step: int = 1,
    normalize: bool = True,
    negative_slope: float = 1.0,
) -> Tensor:
    reach = radius * step
    first, second = widened(input1), F.pad(widened(input2), [reach] * 4)
    # Ends that count from the far side serve any size.
    windows = [slice(x, x - 2 * reach or None) for x in range(0, 2 * reach + 1, step)]
    rows = [second[:, :, window] for window in windows]
    costs = torch.stack([(first * row[..., x]).sum(1) for row in rows for x in windows], 1)
    if normalize:
        costs = costs / input1.size(1)
    if negative_slope != 1:
        costs = F.leaky_relu(costs, negative_slope)
    return costs.to(input1.dtype)


def warp(
    input: Tensor, flow: Tensor, flow_scale: float = 1.0, mask_threshold: float = 0.9999
) -> Tensor:
    features = widened(input)
    flow = flow.to(features.dtype) * flow_scale
    height, width = input.shape[2:]
    x = flow[:, 0] + torch.arange(width, device=flow.device).to(flow.dtype)
    y = flow[:, 1] + torch.arange(height, device=flow.device).to(flow.dtype)[:, None]
    inside = _coverage(x, width) * _coverage(y, height)
    is_kept = (inside >= mask_threshold) & (inside > 0) & ~(x + y).isnan()
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
    samples = F.grid_sample(features, grid.masked_fill(~is_kept[..., None], 0), align_corners=False)
    return samples.masked_fill(~is_kept[:, None], 0).to(input.dtype)


def _coverage(position: Tensor, size: int) -> Tensor:
    """The share of a linear interpolation's weight that falls on pixels 0 to `size - 1`."""
    return torch.minimum(position + 1, size - position).clamp(0, 1)


def deform_conv2d(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Tensor:
    window = [int(x) for x in (stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w)]
    groups, offset_groups = int(groups), int(offset_groups)
    attributes: dict[str, Attribute] = {
        "strides": window[:2],
        "pads": window[2:4] * 2,
        "dilations": window[4:],
        "group": groups,
        "offset_group": offset_groups,
    }

    def convolve(
        input: Tensor, weight: Tensor, offset: Tensor, bias: Tensor, *mask: Tensor
    ) -> Tensor:
        if not torch.jit.is_tracing():
            return input.new_empty(input.size(0), weight.size(0), *offset.shape[2:])
        tensors = input, weight, offset, mask[0] if use_mask else offset, bias
        return torch.ops.sceneops.deform_conv2d(*tensors, *window, groups, offset_groups, use_mask)

    inputs = [input, weight, offset, bias, *([mask] if use_mask else [])]
    return node("DeformConv", list(map(widened, inputs)), attributes, convolve).to(input.dtype)


def deformable_attention(
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    sizes: list[int] | None,
    shapes: Tensor | None,
    starts: Tensor | None,
    points: list[int] | None,
    discrete: bool,
) -> Tensor:
    """Gathers rows, since `GridSample` would need each level's shape as a constant."""
    device = value.device
    if shapes is None:
        zero = torch.zeros((), dtype=torch.int64, device=device)
        shapes = torch.stack([zero + size for size in sizes or []]).reshape(-1, 2)
    heights, widths = shapes[:, 0].to(device).long(), shapes[:, 1].to(device).long()
    first_rows = (heights * widths).cumsum(0) - heights * widths
    if points is None:
        level = torch.arange(weights.size(3), device=device)[:, None].expand(-1, weights.size(4))
        level, locations, weights = level.flatten(), locations.flatten(3, 4), weights.flatten(3)
    else:
        of_points = [index for index, count in enumerate(points) for _ in range(int(count))]
        level = torch.tensor(of_points, device=device)
    height, width, first_row = (x.index_select(0, level) for x in (heights, widths, first_rows))

    images, length, heads, channels = value.shape
    table = widened(value).reshape(-1, channels)
    origin = torch.arange(images, device=device)[:, None, None, None] * length + first_row
    head = torch.arange(heads, device=device)[:, None]
    locations, weights = locations.to(table.dtype), weights.to(table.dtype)

    def summed(column: Tensor, row: Tensor, share: Tensor) -> Tensor:
        is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        column, row, share = (x.masked_fill(~is_inside, 0) for x in (column, row, share))
        places = ((origin + row.long() * width + column.long()) * heads + head) * is_inside.long()
        return (F.embedding(places, table) * share[..., None]).sum(3)

    x, y = locations[..., 0] * width, locations[..., 1] * height
    if discrete:
        column = torch.minimum((x + 0.5).floor().clamp(min=0), (width - 1).to(x.dtype))
        row = torch.minimum((y + 0.5).floor().clamp(min=0), (height - 1).to(y.dtype))
        return summed(column, row, weights).flatten(2).to(value.dtype)
    x, y = x - 0.5, y - 0.5
    left, top = x.floor(), y.floor()
    columns = (left, left + 1 - x), (left + 1, x - left)
    rows = (top, top + 1 - y), (top + 1, y - top)
    taps = [
        summed(column, row, weights * across * down)
        for (column, across), (row, down) in itertools.product(columns, rows)
    ]
    return sum(taps[1:], taps[0]).flatten(2).to(value.dtype)
