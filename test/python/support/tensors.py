"""Test inputs: values that keep arithmetic exact, in every memory layout a caller may bring."""

import math

import torch
from torch.utils._pytree import tree_map_only

HALF_DTYPES = [torch.float16, torch.bfloat16]
DTYPES = [torch.float32, torch.float64, *HALF_DTYPES]


def dtype_name(dtype):
    return str(dtype).removeprefix("torch.")


def moved(arguments, device):
    """The same nested lists and dicts, with their tensors on the device."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), arguments)


def integers(shape, dtype=torch.float32, device="cpu", limit=16):
    """Whole numbers in [-limit, limit], whose sums of products float32 holds exactly."""
    return torch.randint(-limit, limit + 1, tuple(shape), dtype=dtype).to(device)


def _nans(tensor, shape):
    # NaN, or a wrong integer, surrounds each view, so that a stray read spoils the result.
    return tensor.new_full(shape, math.nan if tensor.is_floating_point() else -7)


def _channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def _transposed(tensor):
    return tensor.mT.contiguous().mT


def _strided(tensor):
    *leading, width = tensor.shape
    return _nans(tensor, (*leading, 2 * width))[..., ::2].copy_(tensor)


def _cropped(tensor):
    *leading, height, width = tensor.shape
    return _nans(tensor, (*leading, height + 2, width + 8))[..., 1:-1, 4:-4].copy_(tensor)


def _channel_slice(tensor):
    """What `torch.cat` hands back as the gradient of one of its parts."""
    batch, channels, *rest = tensor.shape
    return _nans(tensor, (batch, channels + 3, *rest))[:, 1:-2].copy_(tensor)


def _channels_last_slice(tensor):
    batch, channels, *rest = tensor.shape
    return _nans(tensor, (batch, *rest, channels + 3))[..., 1:-2].movedim(-1, 1).copy_(tensor)


def _unaligned(tensor):
    return _nans(tensor, (tensor.numel() + 2,))[1:-1].view(tensor.shape).copy_(tensor)


def _unaligned_channels_last(tensor):
    return _unaligned(tensor.movedim(1, -1)).movedim(-1, 1)


# Each keeps its argument's shape. All but the expanded ones keep its values too.
LAYOUTS = {
    "contiguous": torch.Tensor.contiguous,
    "channels_last": _channels_last,
    "transposed": _transposed,
    "strided": _strided,
    "cropped": _cropped,
    "channel_slice": _channel_slice,
    "channels_last_slice": _channels_last_slice,
    "unaligned": _unaligned,
    "unaligned_channels_last": _unaligned_channels_last,
    "expanded_batch": lambda tensor: tensor[:1].expand_as(tensor),
    "expanded_channels": lambda tensor: tensor[:, :1].expand_as(tensor),
    "expanded_scalar": lambda tensor: tensor.new_full((), 3).expand_as(tensor),
}
