"""Finds the conditions on a program's input sizes under which its compiled code is valid."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import sympy
import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import CeilDiv, FloorDiv, Mod, PythonMod

from ..signature import Input


@dataclass(frozen=True)
class Sizes:
    """A program's dynamic sizes, and the conditions that the guard must check on them."""

    axes: dict[sympy.Symbol, tuple[int, int]]  # A symbol for each input's varying axis.
    variables: dict[sympy.Symbol, sympy.Expr]  # The program's symbols, in terms of those.
    conditions: list[sympy.Basic]  # In an order in which none divides by zero.


def expression(size: int | torch.SymInt) -> sympy.Expr:
    """Returns a static or symbolic size as a SymPy expression."""
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def find_shape_env(inputs: list[Input]) -> ShapeEnv | None:
    """Returns the `ShapeEnv` of the inputs' dynamic sizes, or None if all sizes are static."""
    sizes: Iterator[Any] = (size for x in inputs for size in x.tensor.shape)
    return next((size.node.shape_env for size in sizes if expression(size).free_symbols), None)


def find_sizes(program: ExportedProgram, inputs: list[Input], tries_small_sizes: bool) -> Sizes:
    """Collects the ranges, relations and guards that tracing assumed of the inputs' sizes.

    Torch traces only for sizes of 2 or more. With `tries_small_sizes`, 0 and 1 are accepted only if
    the program also runs at that size on fake tensors. Without, they are accepted untested.
    """
    shape_env = find_shape_env(inputs)
    if shape_env is None:
        return Sizes({}, {}, [])
    axes, wanted = {}, {}
    for index, x in enumerate(inputs):
        for axis, size in enumerate(map(expression, x.tensor.shape)):
            if size.free_symbols:
                symbol = sympy.Symbol(f"size_{index}_{axis}", integer=True)
                axes[symbol], wanted[symbol] = (index, axis), size

    variables: dict[sympy.Symbol, sympy.Expr] = {}
    conditions = []
    for actual, size in sorted(wanted.items(), key=lambda item: not item[1].is_Symbol):
        for symbol in size.free_symbols - variables.keys():
            # A size that is derived from no other input's is linear, such as 2 * n + 1.
            variables[symbol] = FloorDiv(actual - size.subs(symbol, 0), size.coeff(symbol))
        if variables.get(size) != actual:
            conditions.append(sympy.Eq(actual, size, evaluate=False))

    guards = [shape_env.replace(guard.expr) for guard in _guards(program, shape_env)]
    for symbol in variables:
        bounds = program.range_constraints.get(symbol, shape_env.var_to_range[symbol])
        least = int(max(bounds.lower, 0))
        # Torch traces for sizes of 2 or more, and then lets 0 and 1 pass untried.
        if least <= 2:
            floor, least = (least if least < 2 else 0), 2
            while least > floor and (
                not tries_small_sizes or _holds_at(program, shape_env, symbol, least - 1)
            ):
                least -= 1
        conditions.append(sympy.Ge(symbol, least, evaluate=False))
        if bounds.upper.is_Integer:
            conditions.append(sympy.Le(symbol, bounds.upper, evaluate=False))

    for guard in dict.fromkeys(guards):
        if guard.free_symbols and guard.free_symbols <= variables.keys():
            conditions += [*_divisors_are_not_zero(guard), guard]
    return Sizes(axes, variables, list(dict.fromkeys(conditions)))


def index_limits(shape_env: ShapeEnv, sizes: Sizes) -> list[sympy.Basic]:
    """Returns what Inductor assumed of the sizes where it gave a GPU kernel 32-bit indices."""
    guards = (shape_env.replace(guard.expr) for guard in shape_env.guards)
    return [
        guard
        for guard in dict.fromkeys(guards)
        if isinstance(guard, sympy.Le)
        and guard.rhs == torch.iinfo(torch.int32).max
        and guard.free_symbols <= sizes.variables.keys()
    ]


def _guards(program: ExportedProgram, shape_env: ShapeEnv) -> list[Any]:
    """What tracing assumed, such as that a size is even."""
    if program._guards_code and not shape_env.guards:
        # A program from a file has them only as code. Running that records them again.
        module: Any = program.module()
        if hasattr(module, "_guards_fn"):
            nodes = module.graph.find_nodes(op="placeholder")
            module._guards_fn(*(node.meta.get("val") for node in nodes))
    return shape_env.guards


def _divisors_are_not_zero(guard: sympy.Basic) -> Iterator[sympy.Basic]:
    for part in sympy.postorder_traversal(guard):
        if isinstance(part, FloorDiv | CeilDiv | Mod | PythonMod) and part.args[1].free_symbols:
            yield sympy.Ne(part.args[1], 0, evaluate=False)


class _Interpreter(torch.fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.aten.select.int:  # Its fake kernel takes any index.
            tensor, axis, index = args
            torch._check_index(index < tensor.size(axis))
            torch._check_index(index >= -tensor.size(axis))
        return super().call_function(target, args, kwargs)


def _holds_at(
    program: ExportedProgram, shape_env: ShapeEnv, symbol: sympy.Symbol, value: int
) -> bool:
    """Whether the program runs at this size, and each step has the shape that it was traced with.

    `x[1]` does not run at a size of 1, and `x[:2]` would be compiled to read two rows.
    """
    if shape_env.backed_var_to_val.get(symbol) == value:
        return True
    values = {**shape_env.backed_var_to_val, symbol: sympy.Integer(value)}

    def evaluate(sizes: tuple[Any, ...]) -> list[sympy.Expr]:
        return [sympy.sympify(expression(size).xreplace(values)) for size in sizes]

    def remake(traced: Any) -> Any:
        if not isinstance(traced, Tensor):
            return traced
        sizes, strides = (list(map(int, evaluate(x))) for x in (traced.shape, traced.stride()))
        return torch.empty_strided(sizes, strides, dtype=traced.dtype, device=traced.device)

    def agrees(traced: Any, result: Any) -> bool:
        if not (isinstance(traced, Tensor) and isinstance(result, Tensor)):
            return True
        return all(
            not size.is_Integer or isinstance(actual, torch.SymInt) or size == actual
            for size, actual in zip(evaluate(traced.shape), result.shape, strict=True)
        )

    interpreter = _Interpreter(program.graph_module, garbage_collect_values=False)
    try:
        with (
            FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True),
            # As in tracing. Without it, some operators refuse a size that depends on the data.
            enable_python_dispatcher(),
            torch.no_grad(),
            # It would print each refusal.
            mock.patch.object(logging.getLogger(FakeTensorMode.__module__), "disabled", True),
        ):
            nodes = program.graph.find_nodes(op="placeholder")
            interpreter.run(*(remake(node.meta.get("val")) for node in nodes))
        return all(agrees(node.meta.get("val"), x) for node, x in interpreter.env.items())
    except Exception:  # Operators refuse a shape with any type of error.
        return False
