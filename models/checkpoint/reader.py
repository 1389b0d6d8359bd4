"""From a file to a state dict, and from that into a model."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from torch import Tensor, nn

from .state_dicts import choose_model, flatten
from .torch_save import StoredTensor, read_torch_save

_Model = TypeVar("_Model", bound=nn.Module)


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Returns the model's state dict, on the CPU, from a `torch.save` or a safetensors file.

    It may be nested in a training checkpoint, and have prefixes. Nothing that the file names is
    imported or called. Raises `OSError` or `ValueError`.
    """
    with open(path, "rb") as file:
        try:
            if file.peek(9)[8:9] == b"{":  # A safetensors header follows its 8-byte length.
                return _read_safetensors(path)
            stored = choose_model(flatten(read_torch_save(file), StoredTensor))
            if not stored:
                raise ValueError("holds no state dict; save `model.state_dict()`, not the model")
            return {key: tensor.read() for key, tensor in stored.items()}
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        except ImportError:
            raise
        except Exception as error:  # A damaged file can raise nearly anything.
            raise ValueError(f"{path}: is cut off or damaged: {error}") from error


def load_checkpoint(model: _Model, path: str | os.PathLike[str]) -> _Model:
    """Loads the weights that `read_checkpoint` finds, and returns the model."""
    weights = read_checkpoint(path)
    try:
        return load_weights(model, weights)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def load_weights(model: _Model, weights: Mapping[str, Tensor]) -> _Model:
    """As strict loading, whose message would list hundreds of keys."""
    misfit = f"does not fit {type(model).__name__}"
    # A copy takes the first try, since torch loads whatever fits before it complains.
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


def _read_safetensors(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    from safetensors.torch import load  # Late, so that a served model does not need it.

    # From bytes: a mapped file would crash the process if it were overwritten later.
    return choose_model(flatten(load(Path(path).read_bytes()), Tensor))
