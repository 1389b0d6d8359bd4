"""Lets `torch.func.grad`, `vmap` and `jacrev` pass through every operator.

`torch.func` refuses a derivative that is written in C++. So under a transform an operator runs in a
Python `autograd.Function`, whose backward pass calls it again on plain tensors and differentiates
that. The kernel hangs on a dispatch key that is set only under a transform, so other calls pay
nothing.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.utils._pytree import tree_flatten, tree_unflatten

import sceneops._library  # noqa: F401 - It defines the operators.

Tensors = tuple[Tensor, ...]

_KEY = "FuncTorchDynamicLayerFrontMode"
# Each of their tensors starts with a batch of independent items, which `vmap` can lengthen.
_BATCHWISE = {
    "ball_query",
    "chamfer",
    "correlation",
    "correlation_pyramid",
    "cost_volume",
    "farthest_points",
    "feature_lookup",
    "feature_pyramid",
    "gather_points",
    "interpolate_points",
    "knn",
    "nms_padded",
    "nms_rotated_padded",
    "pyramid_lookup",
    "soft_nms_padded",
    "warp",
}


@dataclass(frozen=True)
class _Call:
    """An operator or one of its derivatives, as a function of tensors alone."""

    name: str
    run: Callable[..., Tensors]


class _Transformed(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *inputs: Tensor) -> Tensors:
        # A gradient may pass through unchanged, and torch refuses to save a returned input.
        return tuple(x.view_as(x) if any(x is y for y in inputs) else x for x in call.run(*inputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        ctx.call = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[1:]
        derivative = _Call(ctx.call.name, functools.partial(_pull_back, ctx.call, wanted))
        found = iter(_Transformed.apply(derivative, *ctx.saved_tensors, *grads))
        return None, *(next(found) if is_wanted else None for is_wanted in wanted)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], call: _Call, *inputs: Tensor) -> Any:
        size = info.batch_size
        stacks = [
            x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)
            for x, axis in zip(inputs, in_dims[1:], strict=True)
        ]
        if size == 0:  # An item of zeros tells the results' shapes.
            outputs = _Transformed.apply(
                call,
                *(
                    x if axis is None else stack.new_zeros(stack.shape[1:])
                    for x, axis, stack in zip(inputs, in_dims[1:], stacks, strict=True)
                ),
            )
            return tuple(x[None][:0] for x in outputs), 0
        if call.name in _BATCHWISE and _share_a_batch(stacks):
            outputs = _Transformed.apply(call, *(x.flatten(0, 1) for x in stacks))
            return tuple(x.unflatten(0, stacks[0].shape[:2]) for x in outputs), 0
        # A map's own tensors are recognised by identity, so those not mapped pass as they are.
        columns = [
            [x] * size if axis is None else stack.unbind()
            for x, axis, stack in zip(inputs, in_dims[1:], stacks, strict=True)
        ]
        rows = [_Transformed.apply(call, *row) for row in zip(*columns, strict=True)]
        return tuple(_stacked(call.name, outputs) for outputs in zip(*rows, strict=True)), 0


def _share_a_batch(stacks: list[Tensor]) -> bool:
    """If not, the operator gets the caller's own shapes, and so names them in its error."""
    return all(x.dim() > 1 and x.size(1) == stacks[0].size(1) for x in stacks)


def _stacked(name: str, outputs: Tensors) -> Tensor:
    if any(x.shape != outputs[0].shape for x in outputs):
        shapes = sorted({tuple(x.shape) for x in outputs})
        raise ValueError(
            f"{name}: vmap needs results of one shape, but they depend on the data: {shapes[:3]}"
        )
    return torch.stack(outputs)


def _pull_back(call: _Call, wanted: tuple[bool, ...], *tensors: Tensor) -> Tensors:
    """Returns the wanted gradients of `call`, from its inputs and then its outputs' gradients."""
    inputs, grads = tensors[: len(wanted)], tensors[len(wanted) :]
    is_nested = torch.is_grad_enabled()  # Only the `_pull_back` of a higher derivative enables it.
    with torch.inference_mode(False), torch.enable_grad():
        inputs = tuple(x.clone() if x.is_inference() else x for x in inputs)
        arguments = [
            _variable(x, is_nested) if is_wanted else x if is_nested else _constant(x)
            for x, is_wanted in zip(inputs, wanted, strict=True)
        ]
        variables = [x for x, is_wanted in zip(arguments, wanted, strict=True) if is_wanted]
        pairs = [x for x in zip(call.run(*arguments), grads, strict=True) if x[0].requires_grad]
        if not pairs:
            return tuple(map(torch.zeros_like, variables))
        outputs, grads = zip(*pairs, strict=True)
        return torch.autograd.grad(
            outputs, variables, grads, create_graph=is_nested, materialize_grads=True
        )


def _variable(x: Tensor, is_nested: bool) -> Tensor:
    """A tensor of its own for each argument, since one may be passed twice."""
    return x.view_as(x) if is_nested and x.requires_grad else x.detach().requires_grad_()


def _constant(x: Tensor) -> Tensor:
    return x.detach() if x.requires_grad else x


def _under_transforms(op: Any, default: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    # torch passes operators through the other transforms itself, as far as they allow it.
    if any(
        x.key() not in (TransformType.Grad, TransformType.Vmap) for x in get_interpreter_stack()
    ):
        try:
            return default.call_boxed(keys, *args, **kwargs)
        except RuntimeError as error:
            if "C++ torch::autograd::Function" not in str(error):
                raise
            raise NotImplementedError(
                f"{op._opname}: only grad, vjp, jacrev and vmap pass through its derivative"
            ) from None
    leaves, structure = tree_flatten((args, kwargs))
    inputs = list(filter(torch.is_tensor, leaves))
    leaves = [Ellipsis if torch.is_tensor(x) else x for x in leaves]
    # The backward pass usually runs outside the autocast region of the forward pass.
    casts = [
        (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
        for device in {x.device.type for x in inputs} & {"cpu", "cuda"}
    ]
    result_structure: Any = None
    # torch's own check of saved tensors misses a write behind a transform's wrapper, as to a map.
    unwrapped = [x for x in map(torch.func.debug_unwrap, inputs) if not x.is_inference()]
    versions = [x._version for x in unwrapped]

    def run(*tensors: Tensor) -> Tensors:
        nonlocal result_structure
        if versions != [x._version for x in unwrapped]:
            raise RuntimeError(
                f"{op._opname}: an argument or its map changed before torch.func's backward pass"
            )
        given = iter(tensors)
        in_order, by_name = tree_unflatten(
            [next(given) if x is ... else x for x in leaves], structure
        )
        with ExitStack() as stack:
            for cast in casts:
                stack.enter_context(torch.autocast(*cast, cache_enabled=False))
            outputs, result_structure = tree_flatten(op(*in_order, **by_name))
        return tuple(outputs)

    outputs = _Transformed.apply(_Call(op._opname, run), *inputs)
    return tree_unflatten(outputs, result_structure)


def _is_function_of_tensors(op: Any) -> bool:
    schema = op._schema
    return (
        not schema.is_mutable
        and torch.Tag.nondeterministic_seeded not in op.tags
        and len(schema.returns) > 0
        and all(str(x.type) in ("Tensor", "List[Tensor]") for x in schema.returns)
        and any("Tensor" in str(x.type) for x in schema.arguments)
    )


def _register(library: torch.library.Library) -> None:
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("sceneops::"):
            op = getattr(torch.ops.sceneops, name.removeprefix("sceneops::")).default
            if _is_function_of_tensors(op):
                kernel = functools.partial(
                    _under_transforms, op, torch.library.get_kernel(op, _KEY)
                )
                library.impl(op, kernel, _KEY, with_keyset=True)


_LIBRARY = torch.library.Library("sceneops", "IMPL")  # The kernels last as long as it does.
_register(_LIBRARY)
