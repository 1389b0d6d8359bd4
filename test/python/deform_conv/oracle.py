"""A deformable convolution in plain PyTorch, from its definition, which autograd differentiates."""

import torch


def _tents(positions, size):
    """Each pixel's weight along an axis. At a whole position, the slope is towards the next."""
    distance = positions[..., None] - torch.arange(size)
    rising, falling = (distance >= -1) & (distance < 0), (distance >= 0) & (distance < 1)
    return torch.where(rising, 1 + distance, torch.where(falling, 1 - distance, 0))


def deform_conv2d(input, weight, offset, mask, bias, *options):
    stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, groups, offset_groups, use_mask = (
        options
    )
    kernel, size = weight.shape[2:], offset.shape[2:]
    i, j, y, x = torch.meshgrid(*map(torch.arange, (*kernel, *size)), indexing="ij")
    down, right = offset.unflatten(1, (offset_groups, *kernel, 2)).unbind(4)
    rows = _tents(y * stride_h - pad_h + i * dilation_h + down, input.size(2))
    columns = _tents(x * stride_w - pad_w + j * dilation_w + right, input.size(3))
    tents = rows[..., :, None] * columns[..., None, :]
    if use_mask:
        tents = tents * mask.unflatten(1, (offset_groups, *kernel))[..., None, None]
    samples = torch.einsum(
        "ndchw,ndijyxhw->ndcijyx", input.unflatten(1, (offset_groups, -1)), tents
    )
    samples = samples.flatten(1, 2).unflatten(1, (groups, -1))
    output = torch.einsum("gocij,ngcijyx->ngoyx", weight.unflatten(0, (groups, -1)), samples)
    return output.flatten(1, 2) + bias[:, None, None]
