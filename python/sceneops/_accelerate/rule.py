"""What to change in a class of another library, and how a class's rule is found."""

import importlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

# Each has a module beside this one, with its `RULES`.
LIBRARIES = ("torchvision", "transformers")


@dataclass(frozen=True, eq=False)
class Rule:
    """Functions to replace in some classes. Each replacement has the original's parameter names.

    Attributes:
        classes: A regular expression for a class's module and name, joined by a dot.
        operator: What the report says that such a module now runs.
        members: Replacements for methods, or for functions that an instance holds.
        calls: Replacements for the global functions that `caller` calls, as its code names them:
            "roi_align", or "box_ops.batched_nms". The rest of that method stays the library's.
        caller: The method that `calls` applies to.
        bypassed: Other globals of `caller`'s file that the replaced functions would have called.
            A user's patch of one would be lost, so it keeps the rule from applying.
    """

    classes: str
    operator: str
    members: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    calls: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    caller: str = "forward"
    bypassed: tuple[str, ...] = ()


def library_of(cls: type) -> str:
    """Returns the name of the top package that defines the class."""
    return cls.__module__.partition(".")[0]


def find_rule(cls: type) -> Rule | None:
    """Returns the rule for exactly this class, if there is one."""
    if (library := library_of(cls)) not in LIBRARIES:
        return None
    rules: tuple[Rule, ...] = importlib.import_module(f"{__package__}.{library}").RULES
    name = f"{cls.__module__}.{cls.__qualname__}"
    return next((rule for rule in rules if re.fullmatch(rule.classes, name)), None)
