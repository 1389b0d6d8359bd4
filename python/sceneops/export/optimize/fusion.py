"""Rewrites a traced graph to use fused convolutions.

A convolution's result is *private*: channels-last, and in the chosen precision. So is what known
operations compute from it on the way to another convolution. Any other node gets it restored to the
dtype and layout that the model would give. That node might keep or change the map, so from then on
the restored one is the map.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from sceneops._convolution import FusedConv2d, aligned_channels, conv_channels

from . import operations
from .bytecode import Untraceable
from .operations import Affine, Constants
from .runtime import half_linear, restore

# Narrower linear layers gain nothing, and are those that take or give coordinates.
_LEAST_HALF_FEATURES = 64
_AUGMENTED = {
    *(operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ifloordiv),
    *(operator.imod, operator.ipow, operator.imatmul, operator.iand, operator.ior, operator.ixor),
}


class TensorPool:
    """Lets programs share equal weights, as when a layer is called at several scales."""

    def __init__(self) -> None:
        self._tensors: dict[nn.Module, list[Tensor]] = {}

    def share(self, layer: nn.Module, tensor: Tensor) -> Tensor:
        """Returns an equal tensor that was made from `layer` before, or else this one."""
        known = self._tensors.setdefault(layer, [])
        for other in known:
            if other.dtype == tensor.dtype and other.equal(tensor):
                return other
        known.append(tensor)
        return tensor


@dataclass
class _Layer:
    """A convolution, and what has been fused into it so far."""

    conv: Any
    scale: Tensor
    shift: Tensor
    slope: float = 1.0
    activation: str = "leaky_relu"
    resizes: bool = False
    pool: tuple[int, ...] = ()
    is_wide: bool = False  # The result has the dtype of the residual.
    in_channels: int | None = None
    out_channels: int | None = None

    @property
    def channels(self) -> int:
        return len(self.scale)

    @property
    def is_activated(self) -> bool:
        return self.slope != 1 or self.activation != "leaky_relu"


class Program:
    """A module's new `forward`, which is made from the traced `graph` in place.

    Attributes:
        tensors: The buffers that the module needs for it.
        copied: The layers whose weights are among these.
        called: The modules that it calls.
        read: The modules whose tensors it reads.
        is_faster: Whether it is worth having.

    Raises:
        Untraceable: Some weights do not fit `dtype` once they are folded.
    """

    def __init__(self, graph: fx.Graph, dtype: torch.dtype, pool: TensorPool) -> None:
        self.graph, self._dtype, self._pool = graph, dtype, pool
        self.tensors: dict[str, Tensor] = {}
        self.copied: set[nn.Module] = set()
        self._constants = Constants(graph)
        self._layers: dict[fx.Node, _Layer] = {}
        # For each private map, the other arguments of `restore`.
        self._private: dict[fx.Node, tuple[fx.Node, bool]] = {}
        self._wide: set[fx.Node] = set()  # Private maps that may not be rounded further.
        self._channels: dict[fx.Node, int] = {}  # Of the nodes that are known to be maps.
        self._fusions = 0

        self._features = self._find_features()
        for node in list(graph.nodes):
            self._order_write(node)
            if not (self._start_layer(node) or self._fuse(node) or self._keep_private(node)):
                self._restore_operands(node)
        self._pad_between_layers()
        for node in list(graph.nodes):
            self._lower(node)
        for node in reversed(list(graph.nodes)):
            if node in self._constants and not node.users:
                graph.erase_node(node)

        self.called = [x.meta["module"] for x in graph.nodes if x.op == "call_module"]
        self.read = [x.meta["owner"] for x in graph.nodes if "owner" in x.meta]
        # A lone float32 convolution would only gain two changes of layout.
        self.is_faster = bool(self.copied) and (dtype != torch.float32 or self._fusions > 0)

    def _order_write(self, node: fx.Node) -> None:
        """Makes what follows an in-place operation on a private map use that one's result."""
        if _computes_map(node) and operations.is_in_place(node) and node.args[0] in self._private:
            self._replace_later_uses(node.args[0], node)

    def _find_features(self) -> set[fx.Node]:
        """Those on the way to a convolution or an activation. Others may be boxes or scores."""
        features: set[fx.Node] = set()
        for node in reversed(self.graph.nodes):
            is_end = operations.convolution(node) or operations.other_activation(node)
            is_end = is_end or operations.negative_slope(node) is not None
            if is_end or (node in features and _computes_map(node)):
                features.update(node.all_input_nodes)
        return features

    def _start_layer(self, node: fx.Node) -> bool:
        conv = operations.convolution(node)
        if conv is None:
            return False
        x: Any = node.args[0]
        self._channels[x], self._channels[node] = conv_channels(conv)
        ones = conv.weight.new_ones(self._channels[node], dtype=torch.float64)
        self._layers[node] = _Layer(conv, ones, torch.zeros_like(ones))
        like, is_channels_last = self._private.get(x, (x, False))
        is_channels_last |= conv.weight.stride(1) < conv.weight.stride(3)
        self._private[node] = like, is_channels_last
        self._fusions += x in self._private
        return True

    def _fuse(self, node: fx.Node) -> bool:
        """Makes `node` part of the layer whose result only it takes, if it can be."""
        fusing = self._fuse_affine, self._fuse_residual, self._fuse_activation
        host = next(filter(None, (fuse(node) for fuse in fusing)), None)
        if host is None:
            return False
        node.replace_all_uses_with(host)
        self.graph.erase_node(node)
        self._fusions += 1
        return True

    def _sole_layer(self, x: Any) -> _Layer | None:
        return self._layers.get(x) if isinstance(x, fx.Node) and len(x.users) == 1 else None

    def _is_linear(self, x: fx.Node) -> bool:
        """Whether a layer has no residual, activation or pooling yet."""
        return len(x.args) == 1 and not (self._layers[x].is_activated or self._layers[x].pool)

    def _fuse_affine(self, node: fx.Node) -> fx.Node | None:
        if not any(self._sole_layer(x) and self._is_linear(x) for x in node.all_input_nodes):
            return None
        found: tuple[fx.Node, Affine] | None = self._constants.affine(node)
        if found is None:
            return None
        x, (scale, shift) = found
        layer = self._layers[x]
        is_norm = node.op == "call_module" or operations.name_of(node) == "batch_norm"
        may_round = is_norm or node in self._features or self._dtype == torch.float32
        if not may_round or scale.numel() not in (1, layer.channels):
            return None
        layer.scale, layer.shift = layer.scale * scale, layer.shift * scale + shift
        return x

    def _fuse_residual(self, node: fx.Node) -> fx.Node | None:
        addends = operations.addends(node)
        if addends is None:
            return None
        if operations.is_in_place(node) and addends[0] not in self._private:
            return None
        for x, other in (addends, addends[::-1]):
            if x not in self._layers or not self._is_linear(x):
                continue
            resizing = self._resizing(other, x)
            residual: Any = other.args[0] if resizing else other
            layer = self._layers[x]
            if len(x.users) != 1 + bool(resizing) or self._channels.get(residual) != layer.channels:
                continue
            # The layer reads the residual earlier than the model does.
            between = list(_nodes_between(x, node))
            is_shared = residual not in self._private
            if residual in between or (is_shared and not all(map(self._is_harmless, between))):
                continue
            if (source := self._sole_layer(residual)) and self._is_linear(residual):
                _move_bias(source, layer)  # That layer then needs no epilogue.
            x.args = (x.args[0], residual)
            layer.resizes = bool(resizing)
            # As under autocast, a sum with a float32 map is float32, unless it is made in place.
            is_narrow = operations.is_in_place(node) and addends[0] not in self._wide
            if (is_shared or residual in self._wide) and not is_narrow:
                layer.is_wide = True
                self._wide.add(x)
            node.replace_input_with(other, x)
            for unused in resizing:
                self.graph.erase_node(unused)
            return x
        return None

    def _resizing(self, node: fx.Node, like: fx.Node) -> list[Any]:
        """The nodes that resize a private map to the size of `like`, if nothing else uses them."""
        if operations.resized_like(node) is not like or node not in self._private:
            return []
        size = node.all_input_nodes[-1]
        chain = [node, size, size.all_input_nodes[0]]
        return chain if all(len(x.users) == 1 for x in chain) else []

    def _is_harmless(self, node: fx.Node) -> bool:
        return node in self._private or node in self._constants

    def _fuse_activation(self, node: fx.Node) -> fx.Node | None:
        x: Any = node.args[0] if node.args else None
        if (layer := self._sole_layer(x)) is None:
            return None
        slope, pool = operations.negative_slope(node), operations.max_pool(node)
        activation = operations.other_activation(node)
        # Pooling and a leaky ReLU may come in either order, if that never decreases.
        may_pool = layer.slope >= 0 and layer.activation == "leaky_relu" and len(x.args) == 1
        if slope is not None and not layer.is_activated and (slope >= 0 or not layer.pool):
            layer.slope = slope
        elif activation is not None and not (layer.is_activated or layer.pool):
            layer.activation = activation
        elif pool is not None and not layer.pool and may_pool:
            layer.pool = pool
        else:
            return None
        return x

    def _keep_private(self, node: fx.Node) -> bool:
        if operations.is_size_query(node):
            return True
        maps = operations.map_operands(node)
        if not maps or any(x not in self._private for x in maps):
            return False
        is_exact = operations.negative_slope(node) == 0 or operations.max_pool(node)
        if not (is_exact or node in self._features):
            return False
        self._private[node] = self._private[maps[0]]
        if self._wide.intersection(maps):
            self._wide.add(node)
        return True

    def _restore_operands(self, node: fx.Node) -> None:
        for x in node.all_input_nodes:
            if x in self._private:
                with self.graph.inserting_before(node):
                    restored = self.graph.call_function(restore, (x, *self._private[x]))
                self._replace_later_uses(x, restored)

    def _replace_later_uses(self, old: Any, new: fx.Node) -> None:
        for user in list(old.users):
            if user > new:
                user.replace_input_with(old, new)

    def _pad_between_layers(self) -> None:
        """Leaves aligned channels in a map that only convolutions take."""
        for node, layer in self._layers.items():
            takers = [self._layers.get(x) for x in node.users if node not in x.args[1:]]
            layers = [x for x in (layer, *takers) if x is not None and x.conv.groups == 1]
            if len(layers) == 1 + len(node.users) and len(node.args) == 1:
                layer.out_channels = aligned_channels(layer.channels, self._dtype_for(layer.conv))
                for taker in layers[1:]:
                    taker.in_channels = layer.out_channels

    def _dtype_for(self, layer: Any) -> torch.dtype:
        return self._dtype if layer.weight.dtype == torch.float32 else layer.weight.dtype

    def _lower(self, node: fx.Node) -> None:
        with self.graph.inserting_before(node):
            if node in self._layers:
                self._lower_layer(node, self._layers[node])
            elif node.meta.get("stock") is nn.Linear:
                self._lower_linear(node, node.meta["module"])
            elif node.target in _AUGMENTED:
                # fx writes `a += b`, which must not rebind a number that has other uses.
                node.update_arg(0, self.graph.call_function(operator.getitem, (node.args[:1], 0)))

    def _lower_layer(self, node: fx.Node, layer: _Layer) -> None:
        try:
            fused = FusedConv2d(
                layer.conv,
                (layer.scale, layer.shift),
                dtype=self._dtype_for(layer.conv),
                negative_slope=layer.slope,
                activation=layer.activation,
                in_channels=layer.in_channels,
                out_channels=layer.out_channels,
                resize_residual=layer.resizes,
                max_pool=layer.pool,
            )
        except ValueError as error:
            raise Untraceable(str(error)) from error
        x, residual = (*node.args, None)[:2]
        dtype = self.graph.call_function(getattr, (residual, "dtype")) if layer.is_wide else None
        tensors = (self._buffer(layer.conv, tensor) for tensor in (fused.weight, fused.bias))
        arguments = (
            *([x], *tensors, fused.in_channels, fused.out_channels),
            *(fused.stride, fused.padding, fused.dilation, fused.groups, fused.negative_slope),
            *(residual, fused.resize_residual, 1, dtype),
            *(fused.max_pool, fused.output_padding, fused.upscale, fused.activation),
        )
        self._substitute(node, torch.ops.sceneops._fused_conv2d, arguments)

    def _lower_linear(self, node: fx.Node, linear: Any) -> None:
        weight, bias = linear.weight, linear.bias
        if self._dtype_for(linear) == weight.dtype or min(weight.shape) < _LEAST_HALF_FEATURES:
            return
        tensors = [None if x is None else x.detach().to(self._dtype) for x in (weight, bias)]
        if all(x is None or x.isfinite().all() for x in tensors):
            buffers = [self._buffer(linear, x) for x in tensors]
            self._substitute(node, half_linear, (node.args[0], *buffers))

    def _buffer(self, layer: nn.Module, tensor: Any) -> fx.Node | None:
        if tensor is None:
            return None
        self.copied.add(layer)
        tensor = self._pool.share(layer, tensor)
        known = (name for name, other in self.tensors.items() if other is tensor)
        name = next(known, f"_fused_{len(self.tensors)}")
        self.tensors[name] = tensor
        return self.graph.create_node("get_attr", name)

    def _substitute(self, node: fx.Node, function: Any, arguments: tuple[Any, ...]) -> None:
        node.replace_all_uses_with(self.graph.call_function(function, arguments))
        self.graph.erase_node(node)


def _computes_map(node: fx.Node) -> bool:
    is_affine = operations.name_of(node) in ("div", "batch_norm") and bool(node.args)
    return is_affine or bool(operations.map_operands(node))


def _nodes_between(first: fx.Node, last: fx.Node) -> Iterator[fx.Node]:
    while (first := first.next) is not last:
        yield first


def _move_bias(source: _Layer, target: _Layer) -> None:
    bias = 0 if source.conv.bias is None else source.conv.bias.double() * source.scale
    target.shift = target.shift + (bias + source.shift)
    source.shift = torch.zeros_like(source.shift) - bias
