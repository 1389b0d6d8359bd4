"""Recognises what a node of a traced graph does, in whichever way the model spelled it."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from sceneops._convolution import FusedConv2d, scale_and_shift

Affine = tuple[Tensor, Tensor]  # A scale and a shift, as float64 numbers or one for each channel.

# These work in half types and channels-last, and return no view of their input.
_MAP_FUNCTIONS = {
    *("relu", "leaky_relu", "relu6", "hardtanh", "elu", "gelu", "silu", "mish", "hardswish"),
    *("sigmoid", "hardsigmoid", "tanh"),
    *("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "interpolate", "pixel_shuffle"),
}
_MAP_LAYERS = {
    *(nn.ReLU, nn.LeakyReLU, nn.ReLU6, nn.Hardtanh, nn.ELU, nn.GELU, nn.SiLU, nn.Mish),
    *(nn.Hardswish, nn.Sigmoid, nn.Hardsigmoid, nn.Tanh),
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.PixelShuffle),
    *(nn.Upsample, nn.UpsamplingNearest2d, nn.UpsamplingBilinear2d),
}
_ACTIVATION_LAYERS: dict[Any, str] = {nn.ReLU6: "relu6", nn.SiLU: "silu", nn.Hardswish: "hardswish"}
_ARITHMETIC = {"add", "sub", "mul", "div"}
_CONSTANT_FUNCTIONS = {
    *_ARITHMETIC,
    *("neg", "pow", "sqrt", "rsqrt", "view", "reshape", "unsqueeze", "getitem", "float"),
}
_OPERATORS = {"truediv": "div", "iadd": "add_", "isub": "sub_", "imul": "mul_", "itruediv": "div_"}
_BATCH_NORM_ARGUMENTS: dict[Any, tuple[str, ...]] = {
    F.batch_norm: ("running_mean", "running_var", "weight", "bias", "training", "momentum", "eps"),
    torch.batch_norm: (
        *("weight", "bias", "running_mean", "running_var", "training", "momentum", "eps"),
    ),
}


def name_of(node: Any) -> str:
    """Returns the name of a node's function or method, without the mark of an in-place one."""
    return _full_name(node).removesuffix("_")


def is_in_place(node: fx.Node) -> bool:
    """Returns whether a node that this module knows writes to its first argument."""
    if not node.args:
        return False
    if node.op == "call_module":
        return bool(getattr(node.meta["module"], "inplace", False))
    return _full_name(node).endswith("_") or bool(node.kwargs.get("inplace"))


def convolution(node: fx.Node) -> Any:
    """Returns the node's layer, if it is a convolution that can be fused."""
    if node.meta.get("stock") not in (nn.Conv2d, nn.ConvTranspose2d):
        return None
    conv = node.meta["module"]
    is_real = conv.weight.dtype in (torch.float32, torch.float16, torch.bfloat16)
    has_values = conv.weight.dim() == 4 and conv.weight.numel() > 0 and not conv.weight.is_meta
    return conv if is_real and has_values and FusedConv2d.supports(conv) else None


def negative_slope(node: fx.Node) -> float | None:
    """Returns the slope of a ReLU or a leaky ReLU."""
    stock, name = node.meta.get("stock"), name_of(node)
    if stock is nn.ReLU or name == "relu":
        return 0.0
    if stock is nn.LeakyReLU:
        return float(node.meta["module"].negative_slope)
    if name == "leaky_relu":
        slope = _arguments(node, "negative_slope").get("negative_slope", 0.01)
        return float(slope) if isinstance(slope, int | float) else None
    return None


def other_activation(node: fx.Node) -> str | None:
    """Returns the name of another activation that a fused layer has."""
    name = _ACTIVATION_LAYERS.get(node.meta.get("stock"), name_of(node))
    if name == "relu6" and node.op == "call_module":  # Its limits can be set.
        layer = node.meta["module"]
        return name if (layer.min_val, layer.max_val) == (0, 6) else None
    return name if name in _ACTIVATION_LAYERS.values() else None


def max_pool(node: fx.Node) -> tuple[int, int, int] | None:
    """Returns the size, stride and padding of plain max pooling with a square window."""
    names = "kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices"
    if node.meta.get("stock") is nn.MaxPool2d:
        given = {name: getattr(node.meta["module"], name) for name in names}
    elif name_of(node) == "max_pool2d" and len(node.all_input_nodes) == 1:
        given = _arguments(node, *names)
    else:
        return None
    size = given["kernel_size"]
    values = size, given.get("stride") or size, given.get("padding", 0), given.get("dilation", 1)
    sides = [set(x) if isinstance(x, tuple | list) else {x} for x in values]
    if given.get("ceil_mode") or given.get("return_indices") or any(len(x) != 1 for x in sides):
        return None
    size, stride, padding, dilation = (x.pop() for x in sides)
    return (size, stride, padding) if dilation == 1 and max(size, stride) <= 64 else None


def addends(node: fx.Node) -> tuple[fx.Node, fx.Node] | None:
    """Returns the two different values that a node adds."""
    if name_of(node) != "add" or node.kwargs or len(node.all_input_nodes) != 2:
        return None
    first, second = node.all_input_nodes
    return (first, second) if node.args == (first, second) else None


def resized_like(node: fx.Node) -> Any:
    """Returns `y`, if the node is `interpolate(x, size=y.shape[-2:], mode="nearest")`."""
    if name_of(node) != "interpolate":
        return None
    given = _arguments(node, "size", "scale_factor", "mode")
    size = given.pop("size", None)
    if given.pop("mode", "nearest") != "nearest" or any(given.values()):
        return None
    if name_of(size) != "getitem" or size.args[1] not in (slice(-2, None), slice(2, None)):
        return None
    shape = size.args[0]
    is_shape = name_of(shape) == "getattr" and shape.args[1] == "shape"
    is_size = name_of(shape) == "size" and len(shape.args) == 1 and not shape.kwargs
    return shape.args[0] if is_shape or is_size else None


def is_size_query(node: fx.Node) -> bool:
    """Returns whether the node's result is the same for a map of any dtype and layout."""
    name = node.args[1] if name_of(node) == "getattr" else name_of(node)
    return name in ("shape", "size", "ndim", "dim", "numel", "device")


def map_operands(node: fx.Node) -> list[Any] | None:
    """Returns the maps that a node takes, if they may be half and channels-last."""
    stock, name = node.meta.get("stock"), name_of(node)
    if stock is not None:
        layer = node.meta["module"]
        is_norm = _is_fixed_norm(node) and layer.running_var.dtype == torch.float32
        is_plain = stock in _MAP_LAYERS and not getattr(layer, "return_indices", False)
        return [node.args[0]] if is_norm or is_plain else None
    if not node.args or any(node.kwargs.get(x) for x in ("out", "return_indices", "antialias")):
        return None
    if name in _MAP_FUNCTIONS:
        return [node.args[0]]
    if name in ("add", "sub", "mul") and not node.kwargs:
        return list(node.all_input_nodes)
    if name in ("cat", "concat") and isinstance(node.args[0], tuple | list):
        return list(node.args[0])
    return None


class Constants:
    """The nodes of a graph that are computed from tensors of the model that it never changes."""

    def __init__(self, graph: fx.Graph) -> None:
        self._sources: dict[fx.Node, set[Tensor]] = {}
        self._changed: set[Tensor] = set()
        for node in graph.nodes:
            inputs, name = node.all_input_nodes, name_of(node)
            sources = {x for operand in inputs for x in self._sources.get(operand, ())}
            writes = "out" in node.kwargs or (is_in_place(node) and node.args[0] in self._sources)
            if node.op == "get_attr":
                self._sources[node] = {node.meta["tensor"]}
            elif writes:
                self._changed |= sources
            elif name in _CONSTANT_FUNCTIONS and inputs and all(x in self._sources for x in inputs):
                self._sources[node] = sources
            elif name not in _ARITHMETIC and _batch_norm_arguments(node) is None:
                self._changed |= sources

    def __contains__(self, node: Any) -> bool:
        return node in self._sources and self._changed.isdisjoint(self._sources[node])

    def affine(self, node: fx.Node) -> tuple[Any, Affine] | None:
        """Returns a node's one variable operand, if all it does is scale and shift its channels."""
        if _is_fixed_norm(node):
            return node.args[0], scale_and_shift(node.meta["module"])
        variables = [x for x in node.all_input_nodes if x not in self]
        if len(variables) != 1:
            return None
        if (given := _batch_norm_arguments(node)) is not None:
            if variables[0] is not node.args[0] or given.get("running_var") is None:
                return None
            norm = type("Norm", (), {"weight": None, "bias": None, "eps": 1e-5} | self._of(given))
            return variables[0], scale_and_shift(norm)
        name = name_of(node)
        if name not in _ARITHMETIC or node.kwargs or len(node.args) != 2:
            return None
        first, second = node.args
        is_first = first is variables[0]
        if first is second or not (is_first or (name in ("add", "mul") and not is_in_place(node))):
            return None
        factor = self._per_channel(second if is_first else first)
        if factor is None:
            return None
        one, zero = torch.ones_like(factor), torch.zeros_like(factor)
        forms = {"add": (one, factor), "sub": (one, -factor), "mul": (factor, zero)}
        return variables[0], forms.get(name, (1 / factor, zero))

    def _per_channel(self, operand: Any) -> Tensor | None:
        if isinstance(operand, int | float):
            return torch.tensor(operand, dtype=torch.float64)
        value = self._of(operand)
        if not isinstance(value, Tensor) or value.dim() > 4:
            return None
        # A wider dtype would promote the result.
        if value.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            return None
        images, _, height, width = (1,) * (4 - value.dim()) + value.shape
        return value.double().squeeze() if images == height == width == 1 else None

    def _of(self, argument: Any) -> Any:
        def evaluate(node: Any) -> Any:
            if node.op == "get_attr":
                return node.meta["tensor"]
            args, kwargs = self._of(node.args), self._of(node.kwargs)
            if node.op == "call_method":
                return getattr(args[0], node.target)(*args[1:], **kwargs)
            return node.target(*args, **kwargs)

        return fx.node.map_arg(argument, evaluate)


def _full_name(node: Any) -> str:
    if not isinstance(node, fx.Node) or node.op not in ("call_method", "call_function"):
        return ""
    if isinstance(node.target, str):
        return node.target
    name = node.target.__name__
    if node.target is getattr(operator, name, None):
        return _OPERATORS.get(name, name)
    is_torchs = any(node.target is getattr(space, name, None) for space in (torch, F))
    return name if is_torchs or node.target is getattr else ""


def _arguments(node: fx.Node, *names: str) -> dict[str, Any]:
    """Those after the first, by name."""
    return dict(zip(names, node.args[1:], strict=False)) | dict(node.kwargs)


def _is_fixed_norm(node: fx.Node) -> bool:
    if node.meta.get("stock") not in (nn.BatchNorm2d, nn.SyncBatchNorm):
        return False
    norm = node.meta["module"]
    return not norm.training and norm.running_var is not None


def _batch_norm_arguments(node: fx.Node) -> dict[str, Any] | None:
    """Those of a call of the function with fixed statistics."""
    names = _BATCH_NORM_ARGUMENTS.get(node.target) if node.args else None
    given = None if names is None else _arguments(node, *names)
    return given if given is not None and given.get("training", False) is False else None
