"""Describes a program's inputs in the package metadata that the C++ loader reads.

A package by itself records neither its inputs' names and ranks, nor which sizes must be equal.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

METADATA_KEY = "sceneops.inputs"


@dataclass(frozen=True)
class Input:
    """A tensor that a package takes."""

    node: torch.fx.Node
    dtypes: list[str]  # The exported dtype, followed by uint8 if the input is an image.
    sizes: list[str]  # Numbers, or names for dynamic sizes. Sizes that must be equal share one.

    @property
    def name(self) -> str:
        """The input's name in the exported graph."""
        return self.node.name

    @property
    def tensor(self) -> Tensor:
        """The fake tensor that the program was traced with."""
        return self.node.meta["val"]


def find_inputs(program: torch.export.ExportedProgram) -> list[Input]:
    """Returns the program's tensor inputs, in the order in which a call passes them."""
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    variables: dict[str, str] = {}

    def describe_size(size: int | torch.SymInt) -> str:
        text = str(size)
        return text if text.isdigit() else variables.setdefault(text, f"N{len(variables)}")

    inputs = []
    for name in program.graph_signature.user_inputs:
        node = nodes.get(name) if isinstance(name, str) else None
        # Other arguments are compiled in.
        if node is not None and isinstance(tensor := node.meta["val"], Tensor):
            dtypes = [str(tensor.dtype).removeprefix("torch.")]
            if tensor.is_floating_point() and _is_image(node):
                dtypes.append("uint8")
            inputs.append(Input(node, dtypes, [describe_size(size) for size in tensor.shape]))
    return inputs


def describe_inputs(inputs: list[Input]) -> str:
    """Encodes the inputs as text, such as "points float32 N0 4;image float32|uint8 1 3 64 64"."""
    return ";".join(" ".join([x.name, "|".join(x.dtypes), *x.sizes]) for x in inputs)


def _is_image(node: torch.fx.Node) -> bool:
    """Returns whether the input goes straight to a model's range check, so that uint8 suits it."""
    return any(user.target is torch.ops.sceneops._has_unit_range.default for user in node.users)
