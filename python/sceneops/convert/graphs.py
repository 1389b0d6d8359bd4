"""Rewrites operator calls in the JSON graphs of a .pt2 archive.

An exported program is one such graph. A compiled package lists the calls that it leaves to torch's
dispatcher in another, and its machine code refers to them only by their place in that list. That
code relies on each result's dtype and strides, which are the same for our operators.
"""

import json
import re
from typing import Any

from .operators import RENAMED_ARGUMENTS, REPLACEMENTS, is_torchvisions

# A program has "torch.ops.torchvision.nms.default", and a package "torchvision::nms".
_TARGET = re.compile(r"(?:torch\.ops\.(\w+)\.|(\w+)::)(\w+)(?:\.\w+)?")


def rewrite_graph(content: bytes) -> tuple[bytes, list[str]]:
    """Returns the rewritten JSON, and the operator of each call to torchvision in it.

    The operators are named as they were before the rewrite. Raises `ValueError` for bad JSON.
    """
    operators = []

    def rewrite(holder: dict[str, Any], key: str) -> str | None:
        target = holder.get(key)
        if not isinstance(target, str) or not (match := _TARGET.fullmatch(target)):
            return None
        operator = f"{match[1] or match[2]}::{match[3]}"
        if is_torchvisions(operator):
            operators.append(operator)
        if operator in REPLACEMENTS:
            ours = REPLACEMENTS[operator]
            holder[key] = f"torch.ops.{ours.replace('::', '.')}.default" if match[1] else ours
        return operator

    # It sees every object, so also the nodes of subgraphs, at any depth.
    def visit(item: dict[str, Any]) -> dict[str, Any]:
        rewrite(item, "as_operator")  # An argument of a higher-order operator.
        if isinstance(arguments := item.get("inputs"), list):
            # Both loaders match arguments by name, even those that were passed by position.
            for old, new in RENAMED_ARGUMENTS.get(rewrite(item, "target") or "", {}).items():
                for argument in arguments:
                    if isinstance(argument, dict) and argument.get("name") == old:
                        argument["name"] = new
        return item

    try:
        graph = json.loads(content, object_hook=visit)
        is_changed = not REPLACEMENTS.keys().isdisjoint(operators)
        return json.dumps(graph).encode() if is_changed else content, operators
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
