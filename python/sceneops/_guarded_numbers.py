"""Makes `torch.compile` specialise on the values of a tensor that is passed as an option.

Dynamo treats NumPy values and tensors as data, whose values it does not know, but a schema's `int`,
`float` and `bool` need known values. It has no public way to guard on a tensor's values.
"""

from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource
from torch._dynamo.variables import ConstantVariable
from torch.fx import Node

_LONGEST_OPTION = 6  # point_range


def guarded_values(tensor: Tensor) -> Any:
    """Returns `tensor.tolist()`, as guarded constants if the tensor depends on options alone."""
    values = None
    comptime(_fill_in_values)
    return tensor.tolist() if values is None else values


def _fill_in_values(context: ComptimeContext) -> None:
    """Runs while `guarded_values` is compiled, and sets its local variable."""
    tensor: Any = context.get_local("tensor")._i_will_not_complain_if_bc_breaks_VariableTracker()
    nodes = _with_ancestors(tensor.as_proxy().node)
    if not all(map(_may_make_an_option, nodes)):
        return
    random_state = torch.get_rng_state()
    with torch.random.fork_rng(devices=[]):
        values = tensor.get_real_value().tolist()
        if not torch.equal(torch.get_rng_state(), random_state):
            return
    for node in nodes:
        if node.op == "placeholder":
            listed = CallFunctionNoArgsSource(AttrSource(node.meta["grapharg"].source, "tolist"))
            install_guard(listed.make_guard(GuardBuilder.EQUALS_MATCH))
    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    frame.symbolic_locals["values"] = ConstantVariable.create(values)


def _with_ancestors(node: Node) -> set[Node]:
    found, waiting = {node}, [node]
    while waiting:
        parents = set(waiting.pop().all_input_nodes) - found
        found |= parents
        waiting.extend(parents)
    return found


def _may_make_an_option(node: Node) -> bool:
    """Returns whether the node is a scalar or short vector that the graph has not mutated."""
    value = node.meta.get("example_value")
    if not isinstance(value, Tensor) or value.dim() > 1 or value._version > 0:
        return False
    if node.op == "placeholder":
        return "grapharg" in node.meta and node.meta["grapharg"].example.numel() <= _LONGEST_OPTION
    return node.op in ("call_function", "call_method") and value.device.type == "cpu"
