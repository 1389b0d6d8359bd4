"""Finds a model's tensors among all that a training script saved."""

from collections.abc import Mapping
from itertools import dropwhile
from typing import TypeVar

from torch import Tensor

_Leaf = TypeVar("_Leaf")

# A key of each bundled model and layout. Whatever precedes it is nesting or a prefix.
_LANDMARKS = (
    ".pyramid.levels.0.0.conv.weight",
    ".conv1a.0.weight",
    ".netExtractor.netOne.0.weight",
    ".moduleExtractor.moduleOne.0.weight",
    ".head.classification_head.cls_logits.weight",
    ".bbox_head.conv_cls.weight",
)
# What DataParallel, torch.compile, FSDP and activation checkpointing add, at any depth.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
# What scripts call the model itself, as opposed to its average, its teacher or its best so far.
_USUAL_NAMES = {"state_dict", "model", "model_state_dict", "model_state", "net", "network"}


def find_state_dict(checkpoint: object) -> dict[str, Tensor]:
    """Returns the model's state dict from a checkpoint in memory."""
    if not isinstance(checkpoint, Mapping):
        raise TypeError(f"expected a state dict, got {type(checkpoint).__name__}")
    return choose_model(flatten(checkpoint, Tensor))


def flatten(checkpoint: object, leaf: type[_Leaf]) -> dict[str, _Leaf]:
    """Returns the tensors in nested mappings and sequences, by their dotted paths."""
    tensors: dict[str, _Leaf] = {}
    seen = set()  # A pickle may hold cycles.

    def visit(container: object, path: list[str]) -> None:
        if id(container) in seen or not isinstance(container, Mapping | list | tuple):
            return
        seen.add(id(container))
        for key, value in (
            container.items() if isinstance(container, Mapping) else enumerate(container)
        ):
            if isinstance(value, leaf):
                names = [*path, *str(key).split(".")]
                tensors[".".join(name for name in names if name not in _WRAPPERS)] = value
            else:
                visit(value, [*path, *str(key).split(".")])

    visit(checkpoint, [])
    return tensors


def choose_model(tensors: Mapping[str, _Leaf]) -> dict[str, _Leaf]:
    """Returns the model's tensors under its own keys. Raises `ValueError` if several may be it."""
    prefixes = [
        key.removesuffix(landmark[1:])
        for key in tensors
        for landmark in _LANDMARKS
        if f".{key}".endswith(landmark)
    ]
    if not prefixes:  # Part of a model, or another one: loading will tell.
        return {_without_usual_names(key): value for key, value in tensors.items()}
    usual = [prefix for prefix in prefixes if not _without_usual_names(prefix)]
    prefix, *others = usual or prefixes
    if others:
        names = ", ".join(repr(name.rstrip(".")) for name in (prefix, *others))
        raise ValueError(f"holds several models, under {names}; save one of them alone")
    return {
        key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)
    }


def _without_usual_names(key: str) -> str:
    return ".".join(dropwhile(_USUAL_NAMES.__contains__, key.split(".")))
