"""Makes a checked TorchScript file of a model, by scripting or else by tracing."""

import io
import warnings
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn

from sceneops import jit

from .calls import Call
from .checking import check_module, finish_file, without_assignments
from .comparison import Mismatch
from .record import EXTRA_FILE, Size, describe_tensor, encode_record
from .reference import repeatable
from .resizing import Axis, find_output_shape, find_shapes
from .subject import Subject
from .tracing import trace
from .traits import from_frames

_RUN_ERRORS = (RuntimeError, ValueError, torch.jit.Error)


def make_torchscript(
    subject: Subject, model: nn.Module, free: list[Axis], begin: Callable[[str], None]
) -> tuple[bytes, list[str]]:
    """Returns the content of the file, and what its user should be warned of.

    `model` is the form of the subject to save, and `begin` is called with the name of each stage.
    """
    begin("scripting")
    if (content := _try_scripting(model, subject.example)) is not None:
        try:
            return _complete(subject, content, free, begin, is_traced=False)
        except _RUN_ERRORS as error:  # It takes other types, or reaches code that was left out.
            if isinstance(error, Mismatch) or isinstance(model, torch.jit.ScriptModule):
                raise
    begin("tracing")
    with without_assignments(subject, keeps_buffers=False):
        with repeatable(subject.reference.device):
            module, branches = trace(model, subject.example)
        content, notes = _complete(subject, serialize(module), free, begin, is_traced=True)
    return content, notes + [
        f"the model was traced, so the file refuses inputs that take another path at {place}"
        for place in dict.fromkeys(branches)
    ]


def serialize(module: Any, record: str | None = None) -> bytes:
    """Returns the content of a TorchScript module's file."""
    content = io.BytesIO()
    jit.save(module, content, {} if record is None else {EXTRA_FILE: record})
    return content.getvalue()


def _load(content: bytes) -> Any:
    """Returns a module that shares neither tensors nor code with the one that was saved."""
    return jit.load(io.BytesIO(content))


def _try_scripting(model: nn.Module, example: Call) -> bytes | None:
    if model._forward_hooks or model._forward_pre_hooks:  # C++ calls `forward` without them.
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They concern a form that is checked anyway.
            module: Any = jit.script(model)
        # A parameter without an annotation has become a tensor, whatever its example is.
        parameters = module.forward.schema.arguments[1:]
        for parameter, value in zip(parameters, example.arguments.values(), strict=False):
            if parameter.type.kind() == "TensorType" and not isinstance(value, torch.Tensor):
                return None
        return serialize(module)
    except Exception:  # The compiler refuses Python with any type of error.
        return None


def _complete(
    subject: Subject,
    content: bytes,
    free: list[Axis],
    begin: Callable[[str], None],
    is_traced: bool,
) -> tuple[bytes, list[str]]:
    """Adds the record and the conversion of frames, and checks the result."""
    begin("trying other sizes")
    reference, module = subject.reference, _load(content)

    def holds_for(call: Call) -> bool:
        """An operator's integer argument can fix a size in a trace without a sign."""
        try:
            with torch.jit.optimized_execution(False):
                check_module(subject, _load(content) if reference.has_state else module, call)
        except _RUN_ERRORS:
            return False
        return True

    def works(call: Call) -> bool:
        return reference.takes(call) and (not is_traced or holds_for(call))

    shapes, others = find_shapes(subject.example, free, subject.traits, works)
    for name, axis in free if subject.must_be_free else ():
        if isinstance(shapes[name][axis], int):
            if is_traced:
                raise ValueError(f"its trace holds for only one size along axis {axis} of {name}")
            shapes[name][axis] = "?"

    begin("checking the file")
    _accept_frames(module, subject, skipped=() if is_traced else subject.own_images)
    content = serialize(module, _record(subject, shapes, others, is_traced))
    return finish_file(subject, content, ".pt", others)


def _accept_frames(module: Any, subject: Subject, skipped: Collection[str]) -> None:
    """Makes `forward` begin by converting each uint8 image."""
    graph, example = module.forward.graph, subject.example
    for name, value in zip(example.arguments, list(graph.inputs())[1:], strict=False):
        if name in example.tensors and subject.traits[name].takes_uint8 and name not in skipped:
            uses = value.uses()
            options = subject.traits[name].channels == "BGR", example.tensors[name].dtype
            with graph.insert_point_guard(next(iter(graph.nodes()))):
                arguments = [value, *map(graph.insertConstant, options)]
                (image,) = graph.insertGraph(jit.script(from_frames).graph, arguments)
            for use in uses:
                use.user.replaceInput(use.offset, image)


def _record(
    subject: Subject, shapes: dict[str, list[Size]], others: list[Call], is_traced: bool
) -> str:
    reference, example = subject.reference, subject.example
    inputs = [
        describe_tensor(name, x.dtype, shapes[name], subject.traits[name])
        for name, x in example.tensors.items()
    ]
    runs = {call: list(reference.results(call).values()) for call in (example, *others)}
    are_known = others and not reference.has_unknown_sizes and not reference.has_state
    outputs = []
    for index, (name, x) in enumerate(zip(subject.output_names, runs[example], strict=True)):
        shape = find_output_shape(runs, index, shapes) if are_known else ["?"] * x.dim()
        outputs.append(describe_tensor(name, x.dtype, shape))
    return encode_record(
        **subject.facts,
        # A trace keeps no assignment to an attribute.
        has_state=reference.writes_tensors if is_traced else reference.has_state,
        inputs=inputs,
        outputs=outputs,
    )
