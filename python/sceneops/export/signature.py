"""States a program's inputs in the form that runner/signature.cpp reads.

A package knows neither its inputs' names nor their ranks, nor which of their sizes must agree.
"""

import torch
from torch import Tensor

METADATA_KEY = "sceneops.inputs"


def describe_inputs(program: torch.export.ExportedProgram) -> str:
    """Such as "points float32 N0 4;count int64": a name, a dtype and the sizes of each tensor.

    A size that may vary is a name, the same wherever the sizes must be equal.
    """
    values = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    variables: dict[str, str] = {}

    def describe_size(size: int | torch.SymInt) -> str:
        text = str(size)
        return text if text.isdigit() else variables.setdefault(text, f"N{len(variables)}")

    entries = []
    for name in program.graph_signature.user_inputs:
        tensor = values.get(name) if isinstance(name, str) else None
        if isinstance(tensor, Tensor):  # Other arguments are compiled in.
            dtype = str(tensor.dtype).removeprefix("torch.")
            entries.append(" ".join([str(name), dtype, *map(describe_size, tensor.shape)]))
    return ";".join(entries)
