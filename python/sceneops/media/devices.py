"""Chooses the device, and moves arrays to and from it."""

import torch
from numpy.typing import NDArray
from torch import Tensor

from sceneops._library import built_with_cuda, check_device


def choose_device(requested: str | None) -> str:
    """Returns `requested` if it can be used. For None, returns "cuda" where it works, or "cpu"."""
    if requested == "cuda":
        check_device(requested)
    return requested or ("cuda" if built_with_cuda() and torch.cuda.is_available() else "cpu")


def upload(array: NDArray, device: torch.device) -> Tensor:
    """Starts a copy to a GPU through pinned memory. On the CPU, the tensor shares the array."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    staged.numpy()[...] = array  # torch's copy would start a pool that competes with the codecs.
    return staged.to(device, non_blocking=True)


def download(tensor: Tensor) -> NDArray:
    """Returns a tensor as a contiguous array, which for a GPU's tensor is in pinned memory."""
    if tensor.is_cpu:
        return tensor.contiguous().numpy()
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor).numpy()
