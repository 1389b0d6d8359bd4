"""The functions that an optimised `forward` calls. They script, trace and export."""

import torch
import torch.nn.functional as F
from torch import Tensor


def restore(x: Tensor, like: Tensor, has_channels_last_weights: bool) -> Tensor:
    """Gives a map the dtype and the layout that torch's own convolution of `like` would have."""
    if like.dim() == 4 and (has_channels_last_weights or like.stride(1) < like.stride(3)):
        x = x.to(like.dtype, memory_format=torch.channels_last)
        return x.contiguous(memory_format=torch.channels_last)
    return x.to(like.dtype, memory_format=torch.contiguous_format).contiguous()


def half_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Computes a linear layer in the dtype of its weight, and returns that of `x`."""
    return F.linear(x.to(weight.dtype), weight, bias).to(x.dtype)
