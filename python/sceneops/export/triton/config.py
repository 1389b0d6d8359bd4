"""Writes the text of a model's config.pbtxt."""

from typing import Any

from .model import Port, SavedModel

_MAX_BATCH_SIZE = 8
_DATA_TYPES = {
    "bool": "TYPE_BOOL",
    "uint8": "TYPE_UINT8",
    "int8": "TYPE_INT8",
    "int16": "TYPE_INT16",
    "int32": "TYPE_INT32",
    "int64": "TYPE_INT64",
    "float16": "TYPE_FP16",
    "bfloat16": "TYPE_BF16",
    "float32": "TYPE_FP32",
    "float64": "TYPE_FP64",
}


def file_name(model: SavedModel) -> str:
    """Returns the name under which Triton looks for the model's file."""
    return "model.pt2" if model.is_package else "model.pt"


def config_text(model: SavedModel, name: str) -> str:
    """Returns the configuration, or raises `ValueError` for a dtype that Triton lacks."""
    is_batched = _can_batch(model)
    lines = [
        f"name: {_quoted(name)}",
        'backend: "pytorch"',
        f'platform: "{"torch_aoti" if model.is_package else "pytorch_libtorch"}"',
        f'default_model_filename: "{file_name(model)}"',
        f"max_batch_size: {_MAX_BATCH_SIZE if is_batched else 0}",
        *(["dynamic_batching { }"] if is_batched else []),
        f"instance_group [{{ {_instances(model)} }}]",
    ]
    for field, ports in (("input", model.inputs), ("output", model.outputs)):
        entries = ",\n".join(_entry(port, is_batched) for port in ports)
        lines.append(f"{field} [\n{entries}\n]")
    return "\n".join(lines) + "\n"


def _can_batch(model: SavedModel) -> bool:
    """Returns whether requests may be joined along the first axis.

    Only an image is known to be independent of the others in its batch: the first axis of another
    tensor may count a cloud's points. Packages cannot be batched before Triton 26.06.
    """
    forms = [port.forms[0] for port in (*model.inputs, *model.outputs)]
    batch = forms[0]["shape"][0]
    return (
        not (model.is_package or model.has_state)
        and any("channels" in port.forms[0] for port in model.inputs)
        and isinstance(batch, str)
        and batch != "?"
        and all(form["shape"][0] == batch and batch not in form["shape"][1:] for form in forms)
    )


def _instances(model: SavedModel) -> str:
    """The count is for each GPU. A model with state gets one instance in all."""
    if not (model.is_package or model.has_state):
        return "kind: KIND_AUTO, count: 1"
    if not model.is_on_gpu:
        return "kind: KIND_CPU, count: 1"
    return "kind: KIND_GPU, count: 1" + (", gpus: [0]" if model.has_state else "")


def _entry(port: Port, is_batched: bool) -> str:
    """Triton takes one form for a tensor, so the others are left as comments to switch to."""
    lines = [f"  {{  # {_quoted(port.recorded_name)}", f"    name: {_quoted(port.name)}"]
    for index, form in enumerate(port.forms):
        if form["dtype"] in _DATA_TYPES:
            lines.append(f"    {'# or ' if index else ''}{_form(form, is_batched)}")
        elif index == 0:
            raise ValueError(f"{port.recorded_name} is {form['dtype']}, which Triton cannot pass")
    return "\n".join([*lines, "  }"])


def _form(form: dict[str, Any], is_batched: bool) -> str:
    shape = form["shape"][1:] if is_batched else form["shape"]
    dims = [size if isinstance(size, int) and size > 0 else -1 for size in shape]
    # Triton needs an axis besides the batch's, and adds it to a result that has none.
    text = f"data_type: {_DATA_TYPES[form['dtype']]}, dims: {dims or [1]}"
    text += "" if dims else ", reshape { shape: [] }"
    notes = [_quoted(form["channels"])[1:-1]] if "channels" in form else []
    notes += ["{:g} to {:g}".format(*form["range"])] if "range" in form else []
    return f"{text}  # {', '.join(notes)}" if notes else text


def _quoted(text: str) -> str:
    """Returns a string of protobuf's text format. It is one line, so it also suits a comment."""
    return '"{}"'.format("".join(map(_escaped, text)))


def _escaped(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    if character.isascii() and character.isprintable():
        return character
    return "".join(f"\\{byte:03o}" for byte in character.encode())
