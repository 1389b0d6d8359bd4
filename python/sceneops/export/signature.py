"""Describes the inputs and outputs of an exported program, for a package's guard and record.

A package by itself records neither its inputs' names and ranks, nor which sizes must be equal.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_unflatten

from .calls import Call, named_leaves
from .record import Size, Traits, describe_constant, describe_tensor, encode_record
from .resizing import usual_name
from .traits import image_traits


@dataclass(frozen=True)
class Input:
    """A tensor that a package takes."""

    node: torch.fx.Node
    name: str
    sizes: list[Size]  # Numbers, or names for dynamic sizes. Sizes that must be equal share one.
    traits: Traits

    @property
    def tensor(self) -> Tensor:
        """The fake tensor that the program was traced with."""
        return self.node.meta["val"]


def find_inputs(program: ExportedProgram, known: Mapping[str, Traits] | None = None) -> list[Input]:
    """Returns the program's tensor inputs, in the order in which a call passes them.

    `known` has the name and traits of each. Without it they are read from the program.
    """
    nodes = {name: x for name, x in _named_inputs(program).items() if _is_tensor(x)}
    if known is None:
        known = {name: _traits_from_graph(node) for name, node in nodes.items()}
    labels: dict[str, str] = {}

    def describe(size: int | torch.SymInt, usual: str | None) -> Size:
        if (text := str(size)).isdigit():
            return int(text)
        is_free = usual is not None and usual not in labels.values()
        return labels.setdefault(text, usual if usual and is_free else f"N{len(labels)}")

    inputs = []
    for (name, traits), node in zip(known.items(), nodes.values(), strict=True):
        shape = node.meta["val"].shape
        sizes = [describe(x, usual_name(traits, axis, len(shape))) for axis, x in enumerate(shape)]
        inputs.append(Input(node, name, sizes, traits))
    return inputs


def describe_program(
    program: ExportedProgram,
    inputs: list[Input],
    output_names: Sequence[str] | None,
    facts: Mapping[str, object],
    has_state: bool,
) -> str:
    """Returns the text of a package's record, which starts with the fields in `facts`."""
    is_for_cuda, tensors = uses_cuda(program), {x.node: x for x in inputs}
    entries = []
    for name, node in _named_inputs(program).items():
        if x := tensors.get(node):
            device = "cpu" if is_for_cuda and x.tensor.is_cpu else None
            entries.append(describe_tensor(x.name, x.tensor.dtype, x.sizes, x.traits, device))
        else:
            entries.append(describe_constant(name, node.meta.get("val")))
    labels = {
        str(size): label
        for x in inputs
        for size, label in zip(x.tensor.shape, x.sizes, strict=True)
    }
    results = _named_outputs(program)
    outputs = []
    for name, result in zip(output_names or results, results.values(), strict=True):
        if isinstance(result, Tensor):
            shape = [int(n) if n.isdigit() else labels.get(n, "?") for n in map(str, result.shape)]
            outputs.append(describe_tensor(name, result.dtype, shape))
        else:
            outputs.append({"name": name, "forms": []})
    return encode_record(**facts, has_state=has_state, inputs=entries, outputs=outputs)


def uses_cuda(program: ExportedProgram) -> bool:
    """Returns whether any of the program's tensors is on a GPU."""
    return any(_is_tensor(node) and node.meta["val"].is_cuda for node in program.graph.nodes)


def _is_tensor(node: torch.fx.Node) -> bool:
    return isinstance(node.meta.get("val"), Tensor)


def _named_inputs(program: ExportedProgram) -> dict[str, torch.fx.Node]:
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    nodes = [
        x for x, spec in zip(placeholders, specs, strict=True) if spec.kind == InputKind.USER_INPUT
    ]
    signature: Any = program.module_call_graph[0].signature
    args, kwargs = tree_unflatten([x.meta.get("val") for x in nodes], signature.in_spec)
    call = Call(dict(zip(signature.forward_arg_names or (), args, strict=False)) | kwargs)
    # A class that is registered with torch's pytree has no subscripts.
    names = call.leaves if len(call.leaves) == len(nodes) else [x.name for x in nodes]
    return dict(zip(names, nodes, strict=True))


def _named_outputs(program: ExportedProgram) -> dict[str, Any]:
    specs = program.graph_signature.output_specs
    results: Any = program.graph.output_node().args[0]
    values = [
        x.meta.get("val") if isinstance(x, torch.fx.Node) else x
        for x, spec in zip(results, specs, strict=True)
        if spec.kind == OutputKind.USER_OUTPUT
    ]
    named = named_leaves(tree_unflatten(values, program.call_spec.out_spec), "output")
    if len(named) != len(values):
        named = named_leaves(values, "output")
    return {name: x for name, x in named.items() if x is not None}


def _traits_from_graph(node: torch.fx.Node) -> Traits:
    """An input that goes straight to a bundled model's first operator is an image."""
    operators = torch.ops.sceneops
    for user in node.users if node.meta["val"].is_floating_point() else ():
        if user.target is operators._prepare_images.default:
            return image_traits("BGR" if user.args[6] else "RGB")
        if user.target is operators._has_unit_range.default:
            return image_traits(None)
    return Traits()
