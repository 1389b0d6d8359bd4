"""Traces a model into TorchScript that takes the model's arguments, and checks what it assumes.

A plain trace takes only tensors, and silently keeps the branches and the numbers that Python
computed from its example. This one raises an error where an input would lead to others.
"""

import inspect
import linecache
import os
import sys
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sceneops import jit

from .calls import Call, map_leaves, named_leaves
from .state import Snapshot

_TO_NUMBER = (Tensor.__int__, Tensor.__index__, Tensor.__float__, Tensor.item)
_TO_ARRAY = (Tensor.tolist, Tensor.numpy, Tensor.__array__)
_FROM_NUMBERS = (torch.tensor, torch.as_tensor, Tensor.new_tensor)


def trace(model: nn.Module, example: Call) -> tuple[Any, list[str]]:
    """Returns the traced module, and what it assumes of its inputs' values.

    Raises `ValueError` if Python computes with a floating-point value from an input, since the
    trace would then hold for no other input.
    """
    flat = _Flat(model, example)
    state = [(x, x.clone()) for x in Snapshot(model).tensors]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # `_Assumptions` sees to these.
        tensors = tuple(x.detach().clone() for x in example.tensors.values())
        traced: Any = jit.trace(flat, tensors, check_trace=False)
    for x, before in state:  # Tracing has made a call.
        if not x.equal(before):
            x.set_(before.untyped_storage(), 0, before.shape, before.stride())

    module: Any = jit.script(_Holder(traced))
    module.define(_forward_source(example, flat.structure, _defaults(model, example)))
    if tensors:
        _follow_device(module.forward.graph, traced.forward.graph)
    _follow_settings(module.forward.graph)
    _keep_sizes_on_host(module.forward.graph)
    return module, flat.assumptions.on_values


class _Holder(nn.Module):
    def __init__(self, traced: nn.Module) -> None:
        super().__init__()
        self.traced = traced


class _Flat(nn.Module):
    """The model as a function from tensors to tensors."""

    def __init__(self, model: nn.Module, example: Call) -> None:
        super().__init__()
        self.model, self.example = model, example
        self.assumptions = _Assumptions()
        self.structure: Any = None

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.example.tensors, tensors, strict=True))
        arguments = self.example.map(lambda name, _: given[name]).arguments.values()
        with self.assumptions:
            self.structure = map_leaves(lambda _, x: x, self.model(*arguments))
        return tuple(x for x in named_leaves(self.structure).values() if isinstance(x, Tensor))


def _require_truth(x: Tensor, expected: bool, message: str) -> Tensor:
    if bool(x) != expected:
        raise ValueError(message)
    return x


def _require_number(x: Tensor, expected: float, message: str) -> Tensor:
    if float(x) != expected:
        raise ValueError(message)
    return x


def _require_array(x: Tensor, expected: Tensor, message: str) -> Tensor:
    if not x.cpu().equal(expected.cpu()):
        raise ValueError(message)
    return x


class _Assumptions(TorchFunctionMode):
    """Adds a check to the trace wherever a tensor, or a size, becomes a Python value."""

    def __init__(self) -> None:
        super().__init__()
        self.on_values: list[str] = []

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.jit.is_tracing():  # Inside a Python operator, whose steps are not recorded.
            return function(*args, **(kwargs or {}))
        if function is Tensor.__setitem__ and _is_size(args[2]):
            args = *args[:2], _write_number(args[2], like=args[0])
        result = function(*args, **(kwargs or {}))
        if function in (Tensor.__bool__, Tensor.is_nonzero, torch.is_nonzero):
            self._assume(_require_truth, args[0], result)
        elif function in (Tensor.equal, torch.equal) and args[0].shape == args[1].shape:
            self._assume(_require_truth, (args[0] == args[1]).all(), result)
        elif function in (Tensor.allclose, torch.allclose):
            self._assume(_require_truth, torch.isclose(*args, **(kwargs or {})).all(), result)
        elif function in _TO_NUMBER:
            self._assume(_require_number, args[0], float(args[0]))
        elif function in _TO_ARRAY:
            self._assume(
                _require_array, args[0], torch.tensor(args[0].tolist(), dtype=args[0].dtype)
            )
        elif function in _FROM_NUMBERS and args and isinstance(args[-1], list | tuple):
            numbers = list(named_leaves(args[-1]).values())
            traced = [x for x in numbers if isinstance(x, Tensor)]
            if traced and not any(x.dim() or _depends_on_values(_value(x)) for x in traced):
                items = [_write_number(x, like=result) for x in numbers]  # Sizes stay live.
                return torch.stack(items).view(_nesting(args[-1]))
            for x in traced:
                self._assume(_require_number, x, float(x))
        return result

    def _assume(self, check: Any, x: Tensor, value: Any) -> None:
        place = _caller()
        if _depends_on_values(_value(x)):
            if x.is_floating_point() and check is not _require_truth:
                raise ValueError(f"{place} computes in Python with a value from an input")
            self.on_values.append(place)
        message = f"the model was traced, and this input would take another path at {place}"
        jit.script(check)(x, value, message)


def _value(x: Tensor) -> Any:
    """What stands for a tensor in the trace."""
    return torch._C._get_value_trace(x)  # type: ignore[attr-defined]


def _is_size(x: Any) -> bool:
    return isinstance(x, Tensor) and _value(x).node().kind() == "prim::NumToTensor"


def _write_number(number: Any, like: Tensor) -> Tensor:
    """Makes a tensor on the device of `like`, since a CUDA graph can hold no copy from the host."""
    return torch.full((), number, dtype=like.dtype, device=like.device)


def _nesting(items: Any) -> list[int]:
    return [len(items), *_nesting(items[0])] if isinstance(items, list | tuple) else []


def _caller() -> str:
    """The innermost line that is neither torch's nor this file's."""
    frame: Any = sys._getframe()
    skipped = (__file__, os.path.dirname(torch.__file__) + os.sep)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(skipped):
        frame = frame.f_back
    path, number = frame.f_code.co_filename, frame.f_lineno
    line = linecache.getline(path, number).strip()
    return f"{os.path.basename(path)}:{number}" + (f" ({line})" if line else "")


def _depends_on_values(value: Any) -> bool:
    """Whether a value in the trace is computed from an input's elements, and not just its sizes."""
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        node = value.node()
        if node.kind() == "prim::Param" and value.offset() > 0:  # The first is the module.
            return True
        if value.unique() not in seen and node.kind() not in ("aten::size", "aten::numel"):
            seen.add(value.unique())
            pending += node.inputs()
    return False


def _follow_device(graph: Any, traced: Any) -> None:
    """Replaces the example's device, which a trace keeps as a constant, by the input's."""
    call = graph.findNode("prim::CallMethod")
    first, device = call.inputsAt(1), list(traced.inputs())[1].type().device()
    with graph.insert_point_guard(call):
        current = graph.insert("prim::device", [first])
    torch._C._jit_pass_inline(graph)
    for node in graph.findAllNodes("prim::Constant"):
        constant = node.output()
        is_device = constant.type().kind() == "DeviceObjType"
        if is_device and constant.toIValue() == device:
            constant.replaceAllUsesAfterNodeWith(current.node(), current)


def _keep_sizes_on_host(graph: Any) -> None:
    """Turns the constants in arithmetic on sizes from tensors into numbers.

    Loading moves a file's tensors to the GPU, and then each such size would have to be waited for.
    """
    sizes: set[int] = set()
    for node in list(graph.nodes()):
        tensors = [x for x in node.inputs() if x.type().kind() == "TensorType"]
        others = [x for x in tensors if x.unique() not in sizes]
        are_numbers = all(isinstance(x.toIValue(), int | float) for x in others)
        if node.kind() == "prim::NumToTensor" or (len(others) < len(tensors) and are_numbers):
            sizes.update(x.unique() for x in node.outputs())
            for x in others:
                with graph.insert_point_guard(node):
                    number = graph.insertConstant(x.toIValue())
                    node.replaceInputWith(x, graph.insert("prim::NumToTensor", [number]))


def _follow_settings(graph: Any) -> None:
    """Makes convolutions obey the settings of the process that runs them, such as TF32."""
    for node in graph.findAllNodes("aten::_convolution"):
        with graph.insert_point_guard(node):
            # The arguments after these are the settings that held while tracing.
            plain = graph.insert("aten::convolution", list(node.inputs())[:9])
        node.output().replaceAllUsesWith(plain)
        node.destroy()


def _defaults(model: nn.Module, example: Call) -> dict[str, Any]:
    """The defaults of the example's last arguments, as far as those are constants of their type."""
    parameters, defaults = inspect.signature(model.forward).parameters, {}
    for name, value in reversed(example.arguments.items()):
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        if isinstance(value, float) and type(default) is int:
            default = float(default)
        if type(default) is not type(value) or not isinstance(value, int | float | str | None):
            break
        defaults[name] = default
    return defaults


def _forward_source(example: Call, structure: Any, defaults: dict[str, Any]) -> str:
    """Returns a method that unpacks the arguments, calls the trace and packs its results."""
    lines: list[str] = []
    tensors: list[str] = []

    def require(condition: str, name: str, expectation: str) -> None:
        message = f"argument '{name}': the model was traced with {expectation}"
        lines.extend([f"if not ({condition}):", f"    raise ValueError({message!r})"])

    def unpack(name: str, source: str, value: Any) -> None:
        variable = f"_{len(lines)}"
        lines.append(f"{variable} = {source}")
        if value is None:
            return require(f"{variable} is None", name, "None")
        require(f"isinstance({variable}, {_annotation(value)})", name, f"a {_annotation(value)}")
        if isinstance(value, Tensor):
            tensors.append(variable)
        elif isinstance(value, dict | list | tuple):
            require(f"len({variable}) == {len(value)}", name, f"{len(value)} items")
            for key in value if isinstance(value, dict) else range(len(value)):
                if isinstance(value, dict):
                    require(f"{key!r} in {variable}", name, f"the key {key!r}")
                unpack(f"{name}[{key!r}]", f"{variable}[{key!r}]", value[key])
        else:
            require(f"{variable} == {_literal(value)}", name, f"the value {value!r}")

    results = iter(range(len(named_leaves(structure))))

    def pack(value: Any) -> str:
        if isinstance(value, Tensor):
            return f"_results[{next(results)}]"
        if isinstance(value, tuple):
            return "(" + "".join(f"{pack(x)}, " for x in value) + ")"
        if isinstance(value, list):
            display = "[" + ", ".join(map(pack, value)) + "]"
        elif isinstance(value, dict):
            display = "{" + ", ".join(f"{key!r}: {pack(x)}" for key, x in value.items()) + "}"
        else:
            return _literal(value)
        return f"torch.jit.annotate({_annotation(value)}, {display})"

    arguments = example.map(lambda _, x: x).arguments
    for name, value in arguments.items():
        unpack(name, name, value)
    lines += [f"_results = self.traced({', '.join(tensors)})", f"return {pack(structure)}"]
    parameters = "".join(
        f", {name}: {_annotation(x)}"
        + (f" = {_literal(defaults[name])}" if name in defaults else "")
        for name, x in arguments.items()
    )
    return f"def forward(self{parameters}):\n" + "".join(f"    {line}\n" for line in lines)


def _literal(value: Any) -> str:
    return f"float('{value}')" if isinstance(value, float) else repr(value)


def _annotation(value: Any) -> str:
    def shared(items: Any, default: str) -> str:
        types = set(map(_annotation, items)) or {default}
        return types.pop() if len(types) == 1 else "Any"

    if isinstance(value, dict):
        return f"Dict[{shared(value, 'str')}, {shared(value.values(), 'Tensor')}]"
    if isinstance(value, list):
        return f"List[{shared(value, 'Tensor')}]"
    if isinstance(value, tuple):
        return f"Tuple[{', '.join(map(_annotation, value)) or '()'}]"
    if value is None:
        return "Optional[Tensor]"
    return next(x.__name__ for x in (Tensor, bool, int, float, str) if isinstance(value, x))
