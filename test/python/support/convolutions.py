"""Half-precision convolutions that are quick on any processor."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from support.tensors import HALF_DTYPES


class QuickHalfConvolutions(TorchDispatchMode):
    """A context in which the CPU's convolutions of half types sum in float32, as a GPU's do.

    They take and give the same dtypes as torch's own, which are several times slower on a processor
    without half-precision instructions.
    """

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        if function.overloadpacket in (torch.ops.aten.convolution, torch.ops.aten._convolution):
            tensors, options = args[:3], args[3:]
            # A mixture of dtypes is left for torch to refuse.
            dtype, *others = {x.dtype for x in tensors if x is not None}
            if tensors[0].is_cpu and dtype in HALF_DTYPES and not others:
                widened = (None if x is None else x.float() for x in tensors)
                return function(*widened, *options).to(dtype)
        return function(*args, **(kwargs or {}))
