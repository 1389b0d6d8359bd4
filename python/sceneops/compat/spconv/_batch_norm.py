"""Lets torch capture an eval-mode batch norm whose number of rows depends on the data.

torch's own asks whether its input is empty, which a graph cannot know after a strided layer.
Users' blocks call `nn.BatchNorm1d` on the features themselves, so no module of ours could step in.
This rule is read only by the Python dispatcher, which torch turns on to capture a graph.
"""

from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import native_batch_norm

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_BATCH_NORM = torch.ops.aten.batch_norm.default


def _may_be_empty(x: Tensor) -> bool:
    # Late: it imports SymPy.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    rows = x.size(0)
    return isinstance(rows, torch.SymInt) and not statically_known_true(rows > 0)


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    if training or mean is None or variance is None or x.dim() != 2 or not _may_be_empty(x):
        arguments = x, weight, bias, mean, variance, training, momentum, eps, cudnn_enabled
        return _BATCH_NORM._op_dk(_COMPOSITE, *arguments)
    # The arithmetic into which torch's compiler turns its own, so that no model's bits change.
    return native_batch_norm(x, weight, bias, mean, variance, False, momentum, eps)[0]


if _COMPOSITE not in _BATCH_NORM.py_kernels:  # torch allows only one.
    _BATCH_NORM.py_impl(_COMPOSITE)(_batch_norm)
