"""Reads a checkpoint file into a state dict, and loads that into a model."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from torch import Tensor, nn

from .state_dicts import find_state_dict, unwrap
from .torch_save import read_torch_save

_Model = TypeVar("_Model", bound=nn.Module)


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Reads the state dict of a model from a `torch.save` or a safetensors file.

    The weights of a bundled model are found at any depth of a training checkpoint, and prefixes
    such as "module." are removed. Nothing that the file names is imported or called.

    Returns:
        The tensors by name, on the CPU.

    Raises:
        ValueError: The file is damaged, is not a checkpoint, or holds no model or several.
        OSError: The file cannot be opened.
    """
    return _read(path, None)


def load_checkpoint(model: _Model, path: str | os.PathLike[str]) -> _Model:
    """Loads a model's weights in place, from a `torch.save` or a safetensors file.

    The weights are found by the model's own keys, at any depth of the checkpoint and under any
    prefix. Nothing that the file names is imported or called.

    Args:
        model: Any module, also one inside DataParallel, `torch.compile` or a similar wrapper.
        path: The checkpoint file.

    Returns:
        `model` itself.

    Raises:
        ValueError: The file is not a usable checkpoint, or its weights do not fit the model. The
            model is then unchanged.
        OSError: The file cannot be opened.
    """
    inner = unwrap(model)
    weights = _read(path, inner)
    try:
        load_weights(inner, weights)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return model


def load_weights(model: _Model, weights: Mapping[str, Tensor]) -> _Model:
    """Loads a state dict strictly and in place, and returns `model`.

    Raises:
        ValueError: The weights do not fit. The model is then unchanged, and the message names the
            first mismatch instead of hundreds of keys.
    """
    misfit = f"does not fit {type(model).__name__}"
    # Try a copy first, since torch loads whatever fits before it raises.
    try:
        missing, unexpected = copy.deepcopy(model).load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise ValueError(f"{misfit}: {str(error).splitlines()[1].strip()}") from error
    for keys, verb in ((missing, "lacks"), (unexpected, "has the unknown key")):
        if keys:
            more = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
            raise ValueError(f"{misfit}: it {verb} {keys[0]}{more}")
    model.load_state_dict(weights)
    return model


def _read(path: str | os.PathLike[str], model: nn.Module | None) -> dict[str, Tensor]:
    with open(path, "rb") as file:
        try:
            if file.peek(9)[8:9] == b"{":  # A safetensors header follows its 8-byte length.
                return find_state_dict(_read_safetensors(path), model)
            weights = find_state_dict(read_torch_save(file), model)
            if not weights:
                raise ValueError("holds no state dict; save `model.state_dict()`, not the model")
            weights.update({key: stored.read() for key, stored in weights.items()})
            return weights
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        except ImportError:
            raise
        except Exception as error:  # A damaged file can raise nearly anything.
            raise ValueError(f"{path}: is cut off or damaged: {error}") from error


def _read_safetensors(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    from safetensors.torch import load  # Late, so that a served model does not need it.

    # From bytes: a mapped file would crash the process if it were overwritten later.
    return load(Path(path).read_bytes())
