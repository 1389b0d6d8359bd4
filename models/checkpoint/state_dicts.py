"""Finds a model's tensors among all that a training script saved."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from itertools import dropwhile
from typing import Any, NamedTuple

from torch import Tensor, nn

from . import settings
from .torch_save import StoredTensor

_Path = tuple[str, ...]

# A key of each named model and layout. Whatever precedes it is nesting or a prefix.
_MARKER_KEYS = (
    "pyramid.levels.0.0.conv.weight",
    "conv1a.0.weight",
    "netExtractor.netOne.0.weight",
    "moduleExtractor.moduleOne.0.weight",
    "update_block.flow_head.conv1.weight",
    "head.classification_head.cls_logits.weight",
    "head.classification_head.module_list.0.weight",
    "head.classification_head.module_list.0.1.weight",
    "roi_heads.box_predictor.cls_score.weight",
    "bbox_head.conv_cls.weight",
    "pts_bbox_head.shared_conv.conv.weight",
)
# What DataParallel, torch.compile, FSDP and activation checkpointing add, at any depth.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
# What scripts call the model itself, as opposed to its average, its teacher or its best so far.
_USUAL_NAMES = {"state_dict", "model", "model_state_dict", "model_state", "net", "network"}


class _Entry(NamedTuple):
    """A tensor, or the settings of the module at `path`."""

    path: _Path
    depth: int  # How many names of `path` lead to its container. The rest form its key there.
    value: Any

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.value, Tensor | StoredTensor)


def find_state_dict(checkpoint: object, model: nn.Module | None = None) -> dict[str, Any]:
    """Extracts one model's tensors from a checkpoint, without its nesting and key prefixes.

    Args:
        checkpoint: Nested dicts, lists and tuples, as a training script saved them.
        model: The model whose keys to look for. With None, those of the bundled models are used.

    Raises:
        ValueError: Several models in the checkpoint match equally well.
    """
    entries = _flatten(checkpoint)
    own = [] if model is None else _flatten(model.state_dict())
    own_keys = [entry.path for entry in own if entry.is_tensor]
    # A key that starts with a wrapper would leave open where the prefix ends.
    markers = [_unwrapped(path) for path in own_keys if path[0] not in _WRAPPERS][:1]
    models = _find_models(entries, markers) or _find_models(
        entries, [_split(key) for key in _MARKER_KEYS]
    )
    if models:
        entries = [x for x in _choose(models, own_keys) if not _is_counter(x, own_keys)]
    elif set(own_keys).isdisjoint(entry.path for entry in entries):
        # It is part of a model, or another model. Loading reports any mismatch.
        entries = [x._replace(path=_without_usual_names(x.path)) for x in entries]
    return _to_state_dict(entries, [entry.path for entry in own])


def unwrap(model: nn.Module) -> nn.Module:
    """Returns the model inside DataParallel, `torch.compile` and their like."""
    names = {_split(key)[0] for key in model.state_dict()}
    if len(names) == 1 and names <= _WRAPPERS:
        return unwrap(getattr(model, names.pop()))
    return model


def _flatten(checkpoint: object) -> list[_Entry]:
    entries: list[_Entry] = []
    seen = set()  # A pickle may hold cycles.

    def visit(container: object, path: _Path) -> None:
        if id(container) in seen or not isinstance(container, Mapping | list | tuple):
            return
        seen.add(id(container))
        for module, values in settings.settings_by_module(container).items():
            entries.append(_Entry(path + _split(module), len(path), values))
        for key, value in (
            container.items() if isinstance(container, Mapping) else enumerate(container)
        ):
            entry = _Entry(path + _split(str(key)), len(path), value)
            if entry.is_tensor:
                entries.append(entry)
            else:
                visit(value, entry.path)

    visit(checkpoint, ())
    return entries


def _find_models(entries: list[_Entry], markers: list[_Path]) -> list[tuple[_Path, list[_Entry]]]:
    """Returns each prefix under which a marker key occurs, with the entries under that prefix."""
    models = []
    for found in entries:
        places = [i for i, name in enumerate(found.path) if name not in _WRAPPERS]
        for marker in markers:
            if found.is_tensor and _unwrapped(found.path)[-len(marker) :] == marker:
                size = places[-len(marker)]
                members = [
                    x._replace(path=x.path[size:])
                    for x in entries
                    if x.path[:size] == found.path[:size]
                    # A state dict is flat, unless the model was saved part by part.
                    and (x.depth == found.depth or found.depth > size)
                ]
                models.append((found.path[:size], members))
    return models


def _choose(models: list[tuple[_Path, list[_Entry]]], own_keys: list[_Path]) -> list[_Entry]:
    """Picks one of several models, first by a usual name and then by the number of matching keys.

    The name comes first so that a complete moving average is not taken for a model that lacks a
    key.
    """
    own_path = _path_matcher(own_keys)
    ranks = [
        (
            not _without_usual_names(prefix),
            len({own_path(x.path) for x in members if x.is_tensor}.intersection(own_keys)),
        )
        for prefix, members in models
    ]
    top = max(ranks)
    best = [model for model, rank in zip(models, ranks, strict=True) if rank == top]
    if len(best) > 1:
        names = ", ".join(repr(".".join(prefix)) for prefix, _ in best)
        raise ValueError(f"holds several models, under {names}; save one of them alone")
    return best[0][1]


def _is_counter(entry: _Entry, own_keys: list[_Path]) -> bool:
    """Whether it is a number that a script put beside the weights, such as the step."""
    is_number = entry.is_tensor and entry.value.ndim == 0
    return is_number and len(entry.path) == 1 and entry.path not in own_keys


def _path_matcher(own: list[_Path]) -> Callable[[_Path], _Path]:
    """Returns a function that rewrites a path to have the same wrapper names as the model's key."""
    spellings = {_unwrapped(path): path for path in own} | {path: path for path in own}
    return lambda path: spellings.get(path, spellings.get(_unwrapped(path), _unwrapped(path)))


def _to_state_dict(entries: list[_Entry], own: list[_Path]) -> dict[str, Any]:
    own_path = _path_matcher(own)
    weights: Any = OrderedDict()
    weights._metadata = {}
    for entry in entries:
        key = ".".join(own_path(entry.path))
        if not entry.is_tensor:
            weights._metadata[key] = {settings.KEY: entry.value}
        elif weights.setdefault(key, entry.value) is not entry.value:
            raise ValueError(f"holds several tensors for {key}; save one model alone")
    return weights


def _split(key: str) -> _Path:
    return tuple(key.split(".")) if key else ()


def _unwrapped(path: _Path) -> _Path:
    return tuple(name for name in path if name not in _WRAPPERS)


def _without_usual_names(path: _Path) -> _Path:
    return tuple(dropwhile(_USUAL_NAMES.__contains__, _unwrapped(path)))
