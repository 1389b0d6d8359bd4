"""Rewrites operator calls in the source text that TorchScript saves."""

import re

from .operators import REPLACEMENTS

# A string literal is matched too, so that nothing inside it is taken for a call. `ops` is a
# reserved name in saved code, so only after a dot or as the end of a longer name is it a user's.
_LITERAL_OR_CALL = re.compile(
    # Runs of characters spare `re` a state for each, and an unclosed literal is scanned just once.
    rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
    rb"|(?<![\w.\x80-\xff])ops\.(?P<namespace>\w+)\.(?P<name>\w+)\("
)


def rewrite_source(source: bytes) -> tuple[bytes, list[str]]:
    """Returns the rewritten text, and the operator of each `ops.NAMESPACE.NAME(...)` call in it.

    The operators are named as they were before the rewrite. Arguments need no change, because torch
    saves them by position however the model spelled them.
    """
    operators = []

    def rewrite(match: re.Match[bytes]) -> bytes:
        if match["name"] is None:
            return match[0]
        operator = f"{match['namespace'].decode()}::{match['name'].decode()}"
        operators.append(operator)
        if operator not in REPLACEMENTS:
            return match[0]
        call = f"ops.{REPLACEMENTS[operator].replace('::', '.')}("
        # Tracebacks find the model's Python lines by byte offsets into this text: keep them.
        return call.encode().ljust(len(match[0]))

    return _LITERAL_OR_CALL.sub(rewrite, source), operators
