"""A model's arguments and results, and the names of the tensors inside them."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sceneops._predictor import from_numpy

_CONSTANTS = (bool, int, float, str, type(None))


def map_leaves(function: Callable[[str, Any], Any], value: Any, name: str = "") -> Any:
    """Applies `function(name, leaf)` throughout lists, tuples and dicts, depth first.

    A leaf's name is `name` with subscripts, such as "batch['points']". A dataclass or any other
    mapping, such as a `ModelOutput`, becomes a dict.
    """
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: map_leaves(function, x, f"{name}[{key!r}]") for key, x in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(function, x, f"{name}[{index}]") for index, x in enumerate(value)]
        if hasattr(value, "_make"):  # A named tuple.
            return value._make(items)
        return items if isinstance(value, list) else tuple(items)
    return function(name, value)


def named_leaves(value: Any, name: str = "") -> dict[str, Any]:
    """Returns the leaves that `map_leaves` visits, by name."""
    leaves: dict[str, Any] = {}
    map_leaves(leaves.__setitem__, value, name)
    return leaves


def flatten_results(results: Any) -> dict[str, Tensor]:
    """Returns copies of the tensors that a Predictor's `run` gives for these results, by name."""
    tensors = {}
    for name, leaf in named_leaves(results, "output").items():
        if isinstance(leaf, Tensor):
            tensors[name] = leaf.detach().clone()  # It may be the model's state.
        elif isinstance(leaf, bool | int | float):
            tensors[name] = torch.tensor(leaf, dtype=torch.double if type(leaf) is float else None)
        elif leaf is not None:
            raise TypeError(
                "a saved model returns tensors and numbers, in lists, tuples and dicts, "
                f"but {name} is a {type(leaf).__name__}"
            )
    return tensors


def parameter_names(model: nn.Module, count: int) -> list[str]:
    """Names the first `count` arguments of `model`. Those in `*args` are args_0, args_1, ..."""
    names: list[str] = []
    if isinstance(model, torch.jit.ScriptModule):
        method: Any = model.forward
        names = [argument.name for argument in method.schema.arguments[1:]]
    else:
        for x in inspect.signature(model.forward).parameters.values():
            if x.kind is x.VAR_POSITIONAL:
                names += [f"{x.name}_{index}" for index in range(count)]
            elif x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD):
                names.append(x.name)
    return list(itertools.islice(names, count))


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """The positional arguments of one call, by their parameters' names."""

    arguments: dict[str, Any]

    @classmethod
    def bind(cls, model: nn.Module, examples: Any) -> "Call":
        """Names a tuple of arguments, or a single one. Raises `TypeError` if they do not suit."""
        examples = examples if isinstance(examples, tuple) else (examples,)
        names = parameter_names(model, len(examples))
        if len(names) < len(examples):
            raise TypeError(f"expected examples for at most {names}, got {len(examples)}")
        arguments = map_leaves(lambda _, x: from_numpy(x), tuple(examples))
        call = cls(dict(zip(names, arguments, strict=True)))
        for name, leaf in call.leaves.items():
            if not isinstance(leaf, (Tensor, *_CONSTANTS)):
                raise TypeError(
                    "expected examples of tensors and numbers, in lists, tuples and dicts, "
                    f"but {name} is a {type(leaf).__name__}"
                )
        return call

    @property
    def leaves(self) -> dict[str, Any]:
        """Everything in the arguments that is no container."""
        each = (named_leaves(value, name) for name, value in self.arguments.items())
        return {name: leaf for leaves in each for name, leaf in leaves.items()}

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors among the leaves."""
        return {name: x for name, x in self.leaves.items() if isinstance(x, Tensor)}

    def map(self, function: Callable[[str, Tensor], Any]) -> "Call":
        """Returns the call with `function(name, tensor)` in place of each tensor."""

        def visit(name: str, leaf: Any) -> Any:
            return function(name, leaf) if isinstance(leaf, Tensor) else leaf

        return Call({name: map_leaves(visit, x, name) for name, x in self.arguments.items()})

    def copies(self) -> tuple[Any, ...]:
        """Returns arguments that share no memory, and that a model may write to."""
        copied = self.map(lambda _, x: x.detach().clone(memory_format=torch.contiguous_format))
        return tuple(copied.arguments.values())
