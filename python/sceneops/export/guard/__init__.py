"""Makes a package check its inputs and report a failed operator, whatever loads it.

Inductor has no option for either, so the guard is added to its C++ on the way to the compiler.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import sympy
import torch
from torch._inductor.codecache import AotCodeCompiler
from torch.export import ExportedProgram
from torch.fx.node import _side_effectful_functions

from ..signature import Input
from .enums import renumber_enums
from .sizes import expression, find_shape_env, find_sizes, index_limits
from .source import add_guard

_one_at_a_time = threading.Lock()


@contextmanager
def guarding(
    program: ExportedProgram,
    inputs: list[Input],
    tries_small_sizes: bool,
    on_source: Callable[[bool], None],
) -> Iterator[None]:
    """Adds the guard to the package that AOTInductor compiles from `program` inside the block.

    `tries_small_sizes` is that of `find_sizes`. `on_source` is called when the C++ is ready, with
    whether it writes to the model's own tensors.
    """
    with _one_at_a_time, ExitStack() as stack:
        for x in inputs:
            stack.enter_context(mock.patch.dict(x.node.meta, val=_dense(x.tensor)))
        sizes = find_sizes(program, inputs, tries_small_sizes)
        shape_env = find_shape_env(inputs)
        if shape_env is not None:
            # Guards that Inductor adds while compiling must not carry over to a later package.
            stack.enter_context(mock.patch.object(shape_env, "guards", list(shape_env.guards)))

        operators = _custom_operators(program) - _side_effectful_functions
        _side_effectful_functions.update(operators)  # A call whose results are unused can fail too.
        stack.callback(_side_effectful_functions.difference_update, operators)

        compile_source = AotCodeCompiler.compile

        def compile_guarded(
            graph: Any, source: str, kernels: str, calls: str | None, **options: Any
        ) -> Any:
            for symbol in sizes.variables:
                # Compiling may have fixed a size, or tied it to another.
                if shape_env is not None and (value := shape_env.replace(symbol)) != symbol:
                    sizes.conditions.append(sympy.Eq(symbol, value, evaluate=False))
            if shape_env is not None:
                sizes.conditions.extend(index_limits(shape_env, sizes))
            is_written = [name in graph.mutated_inputs for name in graph.graph_inputs]
            if len(is_written) != len(inputs):
                raise ValueError("a package takes only tensors, and numbers that are compiled in")
            guarded = add_guard(source, inputs, sizes, is_written)
            on_source(not graph.mutated_buffers.isdisjoint(graph.constants))
            return compile_source(graph, guarded, kernels, renumber_enums(calls), **options)

        hook = stack.enter_context(
            mock.patch.object(AotCodeCompiler, "compile", side_effect=compile_guarded)
        )
        yield
        if not hook.called:
            raise ValueError(f"cannot guard the packages that torch {torch.__version__} writes")


def _custom_operators(program: ExportedProgram) -> set[Any]:
    modules = (x for x in program.graph_module.modules() if isinstance(x, torch.fx.GraphModule))
    targets = {node.target for module in modules for node in module.graph.nodes}
    return {
        target
        for target in targets
        if isinstance(target, torch._ops.OpOverload)
        and target.namespace not in ("aten", "prims", "prim")
        and not target._schema.is_mutable
    }


def _dense(tensor: Any) -> torch.Tensor:
    """Returns the fake tensor, or a dense one if the example had gaps, overlaps or an offset.

    Code that was compiled for an expanded example, say, would read only its first row.
    """
    sizes, strides = ([_hint(x) for x in values] for values in (tensor.shape, tensor.stride()))
    order = sorted(range(tensor.dim()), key=lambda axis: -(strides[axis] or math.inf))
    is_dense = all(
        sizes[axis] == 1 or strides[axis] == math.prod(sizes[inner] for inner in order[place + 1 :])
        for place, axis in enumerate(order)
    )
    follows_sizes = _symbols(tensor.stride()) <= _symbols(tensor.shape)
    if is_dense and follows_sizes and _hint(tensor.storage_offset()) == 0:
        return tensor
    with tensor.fake_mode:
        return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)


def _hint(size: int | torch.SymInt) -> int:
    """Returns the value that a size has in the example inputs."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _symbols(sizes: tuple[Any, ...]) -> set[sympy.Symbol]:
    return {symbol for size in sizes for symbol in expression(size).free_symbols}
