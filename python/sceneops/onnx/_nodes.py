"""Records an ONNX operator that torch has no function for, under either exporter."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Attribute = Any  # A number, a string or a list of integers.


class _TracedNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kind: str, attributes: Any, compute: Any, *inputs: Tensor) -> Tensor:
        return compute(*inputs)

    @staticmethod
    def symbolic(graph: Any, kind: str, attributes: Any, compute: Any, *inputs: Any) -> Any:
        if kind == "RoiAlign" and graph.opset < 16:  # It has only this mode, and no name for it.
            attributes = dict(attributes)
            if attributes.pop("coordinate_transformation_mode") != "output_half_pixel":
                raise ValueError(f"an aligned roi_align needs opset 16, but got {graph.opset}")
        if kind == "DeformConv" and graph.opset < 19:
            raise ValueError(f"deform_conv2d needs opset 19, but got {graph.opset}")
        suffixes = {float: "f", str: "s", int: "i", list: "i"}
        typed = {f"{name}_{suffixes[type(value)]}": value for name, value in attributes.items()}
        return graph.op(kind, *inputs, **typed)


def node(
    kind: str,
    inputs: Sequence[Tensor],
    attributes: dict[str, Attribute],
    compute: Callable[..., Tensor],
) -> Tensor:
    """Returns the result of the ONNX operator `kind`, which `compute(*inputs)` must equal.

    A trace runs on with the computed values, and `torch.export` takes only their shape and dtype.
    """
    if torch.jit.is_tracing():
        return _TracedNode.apply(kind, attributes, compute, *inputs)
    like = compute(*inputs)
    return torch.onnx.ops.symbolic(kind, inputs, attributes, dtype=like.dtype, shape=like.shape)


def widened(tensor: Tensor) -> Tensor:
    """Half precision is computed in float32, as in the kernels."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
