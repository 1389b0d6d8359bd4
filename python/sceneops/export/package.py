"""Makes a checked AOTInductor package of a model, with sizes left free."""

import importlib
import logging
import operator
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.export import Dim, ExportedProgram, ShapesCollection

from .calls import Call, map_leaves
from .checking import finish_file, without_assignments
from .formats import compile_package
from .reference import keeping_seeds
from .resizing import Axis, resized_calls
from .signature import find_inputs, uses_cuda
from .subject import Subject


def make_package(
    subject: Subject, model: nn.Module, free: list[Axis], begin: Callable[[str], None]
) -> tuple[bytes, list[str]]:
    """As `make_torchscript`, for a package."""
    with without_assignments(subject, keeps_buffers=True):
        return _make_package(subject, model, free, begin)


def _make_package(
    subject: Subject, model: nn.Module, free: list[Axis], begin: Callable[[str], None]
) -> tuple[bytes, list[str]]:
    begin("capturing the graph")
    example, reference = subject.example, subject.reference
    with freeing_sizes() if free else nullcontext(), keeping_seeds(reference.device):
        program = capture(model, example, free, Dim.DYNAMIC if subject.must_be_free else Dim.AUTO)
        inputs = find_inputs(program, subject.traits)
        options = _compiler_options(program)
        with _without_notes():
            content = compile_package(
                program, inputs, options, begin, subject.output_names, subject.facts
            )

    begin("checking the file")
    axes = [(x.name, i) for x in inputs for i, size in enumerate(x.sizes) if isinstance(size, str)]
    others = resized_calls(example, axes, subject.traits) if axes else []
    return finish_file(subject, content, ".pt2", others)


@contextmanager
def freeing_sizes() -> Iterator[None]:
    """A context for exporting and compiling, in which torch restricts sizes less."""
    config: Any = importlib.import_module("torch.fx.experimental._config")
    with (
        # Otherwise a size of 1 is fixed, and a free batch needs an example of two, for which the
        # kernels would then be chosen.
        config.patch(backed_size_oblivious=True),
        # Older releases hold a pooling's input to the example's remainder by the stride.
        mock.patch("torch._meta_registrations.div_rtn", operator.floordiv),
    ):
        yield


def _compiler_options(program: ExportedProgram) -> dict[str, Any]:
    """Inductor's options for a graph in which our fused operators do most of the work."""
    is_for_cuda = uses_cuda(program)
    held = [*program.state_dict.values(), *program.constants.values()]
    are_in_place = all(x.is_cuda == is_for_cuda for x in held if isinstance(x, torch.Tensor))
    options = {
        "post_grad_custom_post_pass": _leave_lone_steps,
        # Our operators take dense tensors, so a padded stride costs a copy before each.
        "comprehensive_padding": False,
        # Otherwise a short bias becomes code, and a kernel writes it out in each call. That is
        # better only for a host's constant in a GPU's graph.
        "always_keep_tensor_constants": are_in_place,
        # The headers would be compiled for one use.
        "aot_inductor.precompile_headers": False,
    }
    # Finding the CPU's vector instructions compiles and runs a program for each set.
    return options | ({"cpp.vec_isa_ok": False} if is_for_cuda else {})


def _leave_lone_steps(graph: torch.fx.Graph) -> None:
    """Leaves to torch each elementwise step that lies between two of our operators.

    There is nothing to fuse it with, and generating a kernel for nested sizes takes half a minute.
    """

    def is_ours(node: torch.fx.Node) -> bool:
        return getattr(node.target, "namespace", None) == "sceneops"

    for node in graph.nodes:
        is_elementwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        is_unary = len(node.args) == 1 and not node.kwargs
        if is_elementwise and is_unary and all(map(is_ours, [*node.all_input_nodes, *node.users])):
            node.meta["should_fallback"] = True


@contextmanager
def _without_notes() -> Iterator[None]:
    """Drops Inductor's warning for each operator that it leaves to torch. Nobody can act on it."""

    def is_news(entry: logging.LogRecord) -> bool:
        return "missing a c-shim" not in str(entry.msg)

    log = logging.getLogger("torch._inductor.ir")
    log.addFilter(is_news)
    try:
        yield
    finally:
        log.removeFilter(is_news)


def capture(model: nn.Module, example: Call, free: list[Axis], hint: Any) -> ExportedProgram:
    """Exports `model`, with the `Dim` hint on each `free` axis."""
    arguments = example.copies()
    shapes: Any = ShapesCollection()
    for name, x in Call(dict(zip(example.arguments, arguments, strict=True))).tensors.items():
        shapes[x] = {axis: hint for axis in range(x.dim()) if (name, axis) in free}
    plain = model.register_forward_hook(lambda *call: _without_classes(call[-1]))
    with plain, torch.no_grad(), warnings.catch_warnings():
        # `without_assignments` finds whether these matter.
        warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
        return torch.export.export(
            model, arguments, dynamic_shapes=shapes if free else None, strict=False
        )


def _without_classes(results: Any) -> Any:
    """A loader knows lists, tuples and dicts, but not the classes of a model's own results."""
    results = map_leaves(lambda _, x: x, results)
    if isinstance(results, dict):
        return {key: _without_classes(x) for key, x in results.items()}
    if isinstance(results, list | tuple):
        return (list if isinstance(results, list) else tuple)(map(_without_classes, results))
    return results
