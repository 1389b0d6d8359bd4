"""Reads what Triton must be told of a saved model, and refuses a model that it cannot serve."""

import ast
import json
import os
import pickletools
import zipfile
from dataclasses import dataclass
from typing import Any

import torch

from sceneops import jit

from ..record import read_record


@dataclass(frozen=True)
class Port:
    """An input or an output: its name in Triton, its name in the record, and its forms."""

    name: str
    recorded_name: str
    forms: list[dict[str, Any]]


@dataclass(frozen=True)
class SavedModel:
    """A model file, as Triton's PyTorch backend sees it."""

    is_package: bool
    is_on_gpu: bool  # Whether it was compiled for one, or saved with its tensors there.
    has_state: bool
    inputs: list[Port]
    outputs: list[Port]


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    """Describes a file that `save_model` wrote, or raises `ValueError` with the obstacle."""
    record = read_record(path)
    if record is None:
        raise ValueError(f"{path}: has no record of its inputs; write it with sceneops export")
    with zipfile.ZipFile(path) as archive:
        device = _compiled_for(archive)
        is_on_gpu = _has_gpu_tensors(archive) if device is None else device == "cuda"
    inputs = [x for x in record.get("inputs") or [] if "value" not in x]  # Not compiled in.
    outputs = record.get("outputs") or []
    names = [f"INPUT__{index}" for index in range(len(inputs))]
    try:
        if device is None:
            names = _torchscript_names(path, [entry["name"] for entry in inputs]) or names
        model = SavedModel(
            is_package=device is not None,
            is_on_gpu=is_on_gpu,
            has_state=record.get("has_state", False),
            inputs=list(map(_port, names, inputs)),
            outputs=[_port(f"OUTPUT__{index}", entry) for index, entry in enumerate(outputs)],
        )
        if not model.inputs or not model.outputs:
            raise ValueError("it needs a tensor among the inputs, and one among the results")
    except ValueError as error:
        raise ValueError(f"{path}: Triton cannot serve this model: {error}") from None
    return model


def _port(name: str, entry: dict[str, Any]) -> Port:
    port = Port(name, entry["name"], entry.get("forms") or [])
    if not port.forms:
        raise ValueError(f"the file does not record the dtype and shape of {port.recorded_name}")
    if not port.forms[0]["shape"]:
        raise ValueError(f"{port.recorded_name} is a scalar; give it the shape (1,)")
    if port.forms[0].get("device") == "cpu" and name.startswith("INPUT"):
        raise ValueError(f"{port.recorded_name} is on the host, and Triton puts inputs on the GPU")
    return port


def _compiled_for(archive: zipfile.ZipFile) -> str | None:
    """Returns a package's device type, and None for TorchScript."""
    for name in archive.namelist():
        if "data/aotinductor/" in name and name.endswith("_metadata.json"):
            return json.loads(archive.read(name)).get("AOTI_DEVICE_KEY", "cpu")
    return None


def _has_gpu_tensors(archive: zipfile.ZipFile) -> bool:
    (name,) = (name for name in archive.namelist() if name.partition("/")[2] == "data.pkl")
    texts = (text for _, text, _ in pickletools.genops(archive.read(name)) if isinstance(text, str))
    return any(text.startswith("cuda:") for text in texts)


def _torchscript_names(path: str | os.PathLike[str], recorded: list[str]) -> list[str] | None:
    """Checks the signature of `forward`. If it takes one dict, the keys are the inputs' names."""
    with jit.without_deprecation_warnings():
        schema = jit.load(os.fspath(path), map_location="cpu").forward.schema
    result = schema.returns[0].type
    parts = result.elements() if isinstance(result, torch.TupleType) else [result]
    if not all(isinstance(part, torch.TensorType) for part in parts):
        raise ValueError(f"it returns {result}, not a tensor or a tuple of them; try a .pt2")

    arguments = schema.arguments[1:]
    if len(arguments) == 1 and str(arguments[0].type) == "Dict[str, Tensor]":
        return [ast.literal_eval(name.partition("[")[2][:-1]) for name in recorded]
    for argument in arguments:
        if not isinstance(argument.type, torch.TensorType):
            raise ValueError(f"{argument.name} is {argument.type}, not a tensor; try a .pt2")
    if len(arguments) != len(recorded):
        raise ValueError("the file does not record all of its inputs; give an example for each")
    return None
