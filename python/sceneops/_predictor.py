"""The Python face of `sceneops::Predictor`."""

import json
import numbers
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from sceneops._library import library_path


@dataclass(frozen=True)
class TensorForm:
    """One form in which a model takes or returns a tensor.

    Attributes:
        dtype: The tensor's dtype.
        shape: Each a number, a name that stands for the same size wherever it appears, or "?".
        channels: An image's channel order, such as "RGB", if the file says.
        range: The least and the greatest value that the model expects, if the file says.
        padding_axis: An axis along which rows of NaN may be appended without changing the results.
    """

    dtype: torch.dtype
    shape: tuple[int | str, ...]
    channels: str | None
    range: tuple[float, float] | None
    padding_axis: int | None


@dataclass(frozen=True)
class ValueInfo:
    """An input or an output of a model.

    Attributes:
        name: Its name, with subscripts for a tensor inside a container: "images[0]".
        type: As Python annotates it: "Tensor", "List[Tensor]", "float".
        forms: Every form that a tensor may have. It is empty if the file does not say.
    """

    name: str
    type: str
    forms: tuple[TensorForm, ...]


@dataclass(frozen=True)
class Statistics:
    """What a Predictor has done so far.

    Attributes:
        calls: The calls that reached the model.
        replays: Those that replayed a CUDA graph.
        captures: The graphs that were ever captured.
        graphs: The graphs that are kept now.
        graph_bytes: The GPU memory that they keep.
        has_state: Whether the model is known to change itself, so that its calls take turns.
        plain_because: Why the model or an input shape last got no graph, or "".
    """

    calls: int
    replays: int
    captures: int
    graphs: int
    graph_bytes: int
    has_state: bool
    plain_because: str


class Predictor:
    """A TorchScript file (.pt) or an AOTInductor package (.pt2), ready to be called.

    Any number of threads may call it at once. On CUDA it replays a CUDA graph for each input shape
    that recurs, wherever that cannot change a result.

    Args:
        path: The file. Both formats can execute arbitrary code, so it must be one that you trust.
        device: "cpu", "cuda" or "cuda:INDEX".
        method: A TorchScript method, or one of a package's models.
        results_on_host: Whether a GPU's results are returned in pinned host memory.
        max_graphs: The most CUDA graphs that are kept for each stream. With 0 there are none.
        max_graph_bytes: The most GPU memory that all graphs may keep, by default an eighth of it.

    Attributes:
        device: Where the model runs.
        inputs: What `run` takes.
        outputs: What it returns.

    Raises:
        OSError: The file cannot be opened.
        ValueError: It is not a model that can run here, or the device is missing.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        *,
        method: str = "forward",
        results_on_host: bool = False,
        max_graphs: int = 64,
        max_graph_bytes: int | None = None,
    ) -> None:
        if min(max_graphs, max_graph_bytes or 0) < 0:
            raise ValueError(
                "Predictor: expected max_graphs and max_graph_bytes to be 0 or more, "
                f"got {max_graphs} and {max_graph_bytes}"
            )
        open(path, "rb").close()  # For Python's own OSError.
        torch.ops.load_library(str(Path(library_path()).with_name("libsceneops_serving.so")))
        self._operators = torch.ops.sceneops_serving
        options = method, results_on_host, max_graphs, max_graph_bytes
        self._handle = self._operators.open(os.fsencode(path), torch.device(device), *options)
        description = self._describe()
        self.device = torch.device(description["device"])
        if self.device.type == "cuda":
            torch.cuda.init()  # Until then torch.cuda would report no memory in use.
        self.inputs = tuple(map(_decode_value, description["inputs"]))
        self.outputs = tuple(map(_decode_value, description["outputs"]))

    def run(self, *inputs: Any) -> list[Tensor]:
        """Calls the model, waits for it, and returns its result tensors, flattened depth first.

        Args:
            *inputs: The model's arguments: tensors, NumPy arrays, numbers, strings, None, and
                lists, tuples and dicts of them. Tensors may have any strides, and be on the host
                or on a GPU. They are never written to.

        Returns:
            Contiguous tensors that belong to the caller, on the Predictor's device unless it has
            `results_on_host`. A number becomes a 0-d tensor on the host, and None is skipped.

        Raises:
            ValueError: An input does not fit the model. The message names the argument.
            TypeError: An input is of none of these types.
            RuntimeError: The model failed.
        """
        tensors: list[Tensor] = []
        structure = [_encode(x, tensors, f"input {i + 1}") for i, x in enumerate(inputs)]
        return self._operators.run.default(self._handle, tensors, json.dumps(structure))

    def statistics(self) -> Statistics:
        """Returns how many calls replayed a CUDA graph, and why others did not."""
        return Statistics(**self._describe()["statistics"])

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Predictor cannot be pickled or copied; open its file again")

    def _describe(self) -> Any:
        return json.loads(self._operators.describe(self._handle))


def _encode(value: Any, tensors: list[Tensor], name: str) -> Any:
    """Returns `value` as JSON, in which a tensor is its index in `tensors` and a float its bits."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return {"tensor": len(tensors) - 1}
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        if not -(2**63) <= int(value) < 2**63:
            raise ValueError(f"{name}: expected an integer of 64 bits, got {value}")
        return int(value)
    if isinstance(value, numbers.Real):
        return {"float": struct.unpack("q", struct.pack("d", value))[0]}
    if isinstance(value, list | tuple):
        return [_encode(item, tensors, f"{name}[{i}]") for i, item in enumerate(value)]
    if isinstance(value, Mapping):
        if not all(isinstance(key, str | numbers.Real) for key in value):
            raise TypeError(f"{name}: expected strings or numbers as keys, got {list(value)}")
        entries = ((key, item, f"{name}[{key!r}]") for key, item in value.items())
        return {"dict": [[_encode(k, tensors, n), _encode(x, tensors, n)] for k, x, n in entries]}
    if isinstance(value, np.ndarray | np.generic):
        try:
            return _encode(from_numpy(np.asarray(value)), tensors, name)
        except TypeError:
            raise TypeError(f"{name}: no tensor can hold an array of {value.dtype}") from None
    raise TypeError(
        f"{name}: expected a tensor, a NumPy array, a number, a string, or a list, tuple or dict "
        f"of them, got {type(value).__name__}"
    )


def from_numpy(value: Any) -> Any:
    """Turns a NumPy array into a tensor, and a NumPy scalar into a number. Other values stay.

    The tensor shares the array's memory, unless torch cannot: as for `frame[..., ::-1]`.
    """
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        return value
    has_odd_strides = any(step < 0 or step % value.itemsize for step in value.strides)
    if has_odd_strides or not (value.flags.writeable and value.dtype.isnative):
        value = value.astype(value.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(value)


def _decode_value(value: dict[str, Any]) -> ValueInfo:
    forms = (
        TensorForm(
            getattr(torch, form["dtype"]),
            tuple(int(size) if size.isdigit() else size for size in form["shape"]),
            form["channels"] or None,
            form["range"] and tuple(form["range"]),
            form["padding_axis"],
        )
        for form in value["forms"]
    )
    return ValueInfo(value["name"], value["type"], tuple(forms))
