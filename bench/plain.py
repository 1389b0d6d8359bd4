"""Plain PyTorch as a contender, and as the reference that the others are checked against."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.row import Contender, Run

Layer = Callable[..., Tensor]

CONTENDERS = ("eager", "compiled")


def contenders(
    layer: Layer, inputs: Sequence[Tensor], grad: Tensor | None, with_compiled: bool = True
) -> dict[str, Contender]:
    """The forward pass of `layer`, or with `grad` its backward pass alone."""
    entries: dict[str, Contender] = {"eager": lambda: _run(layer, inputs, grad)}
    if with_compiled:
        entries["compiled"] = lambda: _run(compiled(layer), inputs, grad)
    return entries


def compiled(layer: Callable[..., Any], fullgraph: bool = True) -> Callable[..., Any]:
    # Earlier rows' graphs would count towards the limit on recompilations.
    torch.compiler.reset()
    # Backward runs many times on one forward, so it must not overwrite what was saved.
    torch._functorch.config.donated_buffer = False
    return torch.compile(layer, fullgraph=fullgraph, dynamic=False)


def check_against(
    layer: Layer, inputs: Sequence[Tensor], grad: Tensor | None
) -> Callable[[Any], None]:
    """Compares a result with that of `layer` in float32 or better."""
    dtype = inputs[0].dtype
    wide = torch.promote_types(dtype, torch.float32)
    expected = _run(layer, [x.to(wide) for x in inputs], None if grad is None else grad.to(wide))()
    # The peers round half types at every term.
    return partial(assert_close, expected=expected, tolerance=max(2e-4, 8 * torch.finfo(dtype).eps))


def assert_close(actual: Any, expected: Any, tolerance: float) -> None:
    """Compares tensors, or sequences of them, at the scale of the largest expected value."""
    if not isinstance(expected, Tensor):
        for part, expected_part in zip(actual, expected, strict=True):
            assert_close(part, expected_part, tolerance)
        return
    if actual.shape != expected.shape:
        raise AssertionError(f"shape {tuple(actual.shape)}, not {tuple(expected.shape)}")
    error = ((actual - expected).abs().max() / expected.abs().max()).item()
    if not error <= tolerance:
        raise AssertionError(f"relative error {error:.2g}, above {tolerance:.2g}")


def _run(layer: Layer, inputs: Sequence[Tensor], grad: Tensor | None) -> Run:
    if grad is None:
        return partial(layer, *inputs)
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return partial(torch.autograd.grad, layer(*leaves), leaves, grad, retain_graph=True)
