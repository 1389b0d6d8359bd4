"""A backbone as the layers that one operator runs, and how further steps fold into them."""

import itertools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

_clock = itertools.count()


class Window(NamedTuple):
    """A layer's window, with one size for each axis."""

    is_submanifold: bool
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]


def centred(kernel_size: list[int], dilation: list[int]) -> Window:
    """The window of a submanifold layer."""
    axes = len(kernel_size)
    return Window(True, tuple(kernel_size), (1,) * axes, (0,) * axes, tuple(dilation))


@dataclass(frozen=True, eq=False)
class Value:
    """Features: the backbone's input, or else a `Layer`.

    A value never changes. Folding a step into a layer makes a new one, so if the old one is used
    too, both are computed. A step that cannot be folded gets a layer with one tap.
    """

    axes: int
    channels: int
    device: torch.device
    time: int = field(init=False, default_factory=_clock.__next__)

    def convolved(self, window: Window, weight: Tensor, bias: Tensor | None) -> "Layer":
        """A convolution, whose weight has the elements of (Cout, *kernel_size, Cin)."""
        outputs = weight.size(0)
        weight = weight.reshape(outputs, *window.kernel_size, self.channels)
        bias = weight.new_zeros(outputs) if bias is None else bias
        return Layer(self.axes, outputs, self.device, self, window, weight, bias)

    def multiplied(self, matrix: Tensor, bias: Tensor | None) -> "Layer":
        """A linear layer with a (Cout, Cin) matrix."""
        return self.convolved(centred([1] * self.axes, [1] * self.axes), matrix, bias)

    def scaled(self, scale: Tensor, shift: Tensor) -> "Layer":
        """Each channel times its `scale`, plus its `shift`."""
        layer = self._as_linear()
        weight = layer.weight * scale.view(-1, *[1] * (self.axes + 1))
        return replace(layer, weight=weight, bias=layer.bias * scale + shift)

    def plus(self, other: "Value") -> "Layer":
        """The sum with features on the same sites."""
        # The earlier term may be the later one's input, and would then be computed twice.
        residual, term = sorted([self, other], key=lambda x: (x._is_linear(), x.time))
        return replace(term._as_linear(), residual=residual)

    def rectified(self) -> "Layer":
        """The ReLU."""
        return replace(self.as_layer(), relu=True)

    def as_layer(self) -> "Layer":
        """The same features, as the result of a layer."""
        return self if isinstance(self, Layer) else self._as_linear()

    def _is_linear(self) -> bool:
        return isinstance(self, Layer) and self.residual is None and not self.relu

    def _as_linear(self) -> "Layer":
        if self._is_linear():
            return self.as_layer()
        identity = torch.eye(self.channels, dtype=torch.float64, device=self.device)
        return self.multiplied(identity, None)


@dataclass(frozen=True, eq=False)
class Layer(Value):
    """A convolution of `input`, then the bias, the residual and ReLU."""

    input: Value
    window: Window
    weight: Tensor
    bias: Tensor
    residual: Value | None = None
    relu: bool = False


def layers_of(result: Value) -> list[Layer]:
    """The layers that `result` needs, each after those that it reads."""
    found: set[Layer] = set()
    pending: list[Value | None] = [result.as_layer()]
    while pending:
        value = pending.pop()
        if isinstance(value, Layer) and value not in found:
            found.add(value)
            pending += [value.input, value.residual]
    return sorted(found, key=lambda layer: layer.time)


def table_of(layers: list[Layer]) -> list[int]:
    """The `layers` argument of `_sparse_backbone`, in which 0 names the input."""
    numbers: dict[Value, int] = {layer: number for number, layer in enumerate(layers, 1)}
    table: list[int] = []
    for layer in layers:
        window = layer.window
        residual = -1 if layer.residual is None else numbers.get(layer.residual, 0)
        table += [int(window.is_submanifold), numbers.get(layer.input, 0), residual]
        table += [int(layer.relu), *window.stride, *window.padding, *window.dilation]
    return table
