"""Corrects the dtypes, layouts and memory formats that a package passes to custom operators.

The package stores them as `torch.export` numbers them. The loader of torch 2.11 and older takes
those for c10's numbers, so that an operator that is asked for float16 gets float32.
"""

import json
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import serialize

_ENUMS: dict[str, Any] = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}
# The header that came with the loader's own conversion.
_CONVERTERS = "include/torch/csrc/inductor/aoti_torch/generated_enum_converters.h"


def renumber_enums(calls: str | None) -> str | None:
    """Returns a package's JSON list of operator calls, with the numbers that the loader expects."""
    if not calls or (Path(torch.__file__).parent / _CONVERTERS).exists():
        return calls

    def renumber(argument: dict[str, Any]) -> dict[str, Any]:
        for kind in argument.keys() & _ENUMS.keys():
            # TorchScript holds each of these as c10's number.
            graph: Any = torch._C.Graph()
            argument[kind] = graph.insertConstant(_ENUMS[kind][argument[kind]]).toIValue()
        return argument

    return json.dumps(json.loads(calls, object_hook=renumber))
