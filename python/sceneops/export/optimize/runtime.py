"""The functions that an optimised `forward` calls. They script, trace and export."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sceneops import jit


def restore(x: Tensor, like: Tensor, has_channels_last_weights: bool) -> Tensor:
    """Gives a map the dtype and the layout that torch's own convolution of `like` would have."""
    if like.dim() == 4 and (has_channels_last_weights or like.stride(1) < like.stride(3)):
        # `to` with a memory format would hold an exported program to sizes of 1, or away from it.
        return x.to(like.dtype).contiguous(memory_format=torch.channels_last)
    return x.to(like.dtype).contiguous()


def half_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Computes a linear layer in the dtype of its weight, and returns that of `x`."""
    if not torch.jit.is_scripting() and torch.jit.is_tracing():  # That would fix the device.
        return jit.script(_half_linear)(x, weight, bias)
    return _half_linear(x, weight, bias)


def _half_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.is_cuda:
        return F.linear(x.to(weight.dtype), weight, bias).to(x.dtype)
    # Most processors have no arithmetic in half types, and torch's stand-in is eight times slower.
    return F.linear(x.float(), weight.float(), None if bias is None else bias.float()).to(x.dtype)
