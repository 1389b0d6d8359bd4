"""The record in a saved model: the names, dtypes and shapes of what it takes and returns.

It is JSON, which a Predictor reads to check its inputs. docs/serving.md describes the fields.
"""

import json
import math
import os
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

EXTRA_FILE = "sceneops.json"  # In TorchScript.
METADATA_KEY = "sceneops.record"  # In a package.

# A number, a name that stands for one size throughout the inputs, or "?" for any size.
Size = int | str

_FORMAT = 1
_TORCHSCRIPT_ENTRY = re.compile(rf"[^/]+/extra/{re.escape(EXTRA_FILE)}")
_PACKAGE_ENTRY = re.compile(r"([^/]+/)?data/aotinductor/.+_metadata\.json")


@dataclass(frozen=True)
class Traits:
    """What is known of an input besides its dtype and shape."""

    channels: str | None = None  # "RGB" or "BGR", for an (N, 3, H, W) image.
    range: tuple[float, float] | None = None
    takes_uint8: bool = False  # In place of floats in 0..1.
    padding_axis: int | None = None  # Negative. Rows of NaN along it change nothing.
    is_batch_optional: bool = False  # Whether a batch of one may come without its first axis.

    @property
    def takes_frames(self) -> bool:
        """Whether the input may also be uint8 (N, H, W, 3) RGB."""
        return self.takes_uint8 and self.channels is not None


def read_record(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Returns what a .pt or .pt2 file records of its inputs and outputs, without loading the model.

    A file that sceneops did not write has no record, and gives None.

    Raises:
        ValueError: The file is not a saved model, or is damaged.
        OSError: The file cannot be read.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if _TORCHSCRIPT_ENTRY.fullmatch(name):
                    return json.loads(archive.read(name))
                if _PACKAGE_ENTRY.fullmatch(name):
                    metadata = json.loads(archive.read(name))
                    if METADATA_KEY in metadata:
                        return json.loads(metadata[METADATA_KEY])
    except (zipfile.BadZipFile, json.JSONDecodeError) as error:
        raise ValueError(f"{path}: is not a saved model, or is damaged: {error}") from None
    return None


def encode_record(**fields: Any) -> str:
    """Returns the text of a record. A field that is None is not known, and is left out."""
    known = {key: value for key, value in fields.items() if value is not None}
    return json.dumps({"format": _FORMAT, **known})


def describe_tensor(
    name: str,
    dtype: torch.dtype,
    shape: Sequence[Size],
    traits: Traits | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Returns the record's entry for an input or an output, with every form that it may have."""
    traits = traits or Traits()

    def form(dtype: torch.dtype, shape: Sequence[Size], **changes: Any) -> dict[str, Any]:
        axis = None if traits.padding_axis is None else len(shape) + traits.padding_axis
        known = {"channels": traits.channels, "range": traits.range, **changes}
        known |= {"padding_axis": axis, "device": device}
        return {"dtype": dtype_name(dtype), "shape": list(shape)} | {
            key: value for key, value in known.items() if value is not None
        }

    forms = [form(dtype, shape)]
    if traits.is_batch_optional:
        forms.insert(0, form(dtype, shape[1:]))
    if traits.takes_uint8:
        forms.append(form(torch.uint8, shape, range=(0, 255)))
    if traits.takes_frames:
        frames = [shape[0], shape[2], shape[3], 3]
        forms.append(form(torch.uint8, frames, channels="RGB", range=(0, 255)))
    return {"name": name, "forms": forms}


def describe_constant(name: str, value: Any) -> dict[str, Any]:
    """Returns the record's entry for an argument that is compiled into a package."""
    is_json = isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    return {"name": name, "value": value if is_json else None}


def dtype_name(dtype: torch.dtype) -> str:
    """Returns the name that a record and a message give to a dtype, such as "float32"."""
    return str(dtype).removeprefix("torch.")
