"""A stored neighbour map, and the check that it still belongs to the sites it is used on."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from sceneops import jit
from sceneops._sparse import invert_neighbors


def _raise_unless_equal(sites: Tensor, others: Tensor, message: str) -> Tensor:
    if not sites.equal(others):
        raise ValueError(message)
    return sites  # A trace can only call a function that returns a tensor.


def require_equal(sites: Tensor, others: Tensor, message: str) -> None:
    """Raises unless both hold the same rows. A captured graph repeats the check on every run."""
    if torch.compiler.is_compiling():
        torch._check(sites.size(0) == others.size(0))
        torch._assert_async((sites == others).all(), message)
    elif torch.jit.is_tracing():
        jit.script(_raise_unless_equal)(sites, others, message)
    else:
        _raise_unless_equal(sites, others, message)


def _version_of(tensor: Tensor) -> int | None:
    """The count of writes to a tensor, or None where torch does not give it."""
    if torch.compiler.is_dynamo_compiling() or tensor.is_inference():
        return None
    return tensor._version


def is_eager() -> bool:
    """Returns whether no graph is being traced, compiled or exported."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def counting_writes() -> AbstractContextManager[object]:
    """Makes new tensors count writes even in inference mode, so a `Snapshot` need not read them."""
    if is_eager() and torch.is_inference_mode_enabled():
        return torch.inference_mode(False)
    return nullcontext()


class Snapshot:
    """Sites as they were when a map was built. Callers do assign to `indices`, and write to it."""

    def __init__(self, sites: Tensor) -> None:
        self.sites = sites
        self._version = _version_of(sites)
        self._copy = sites.clone()

    def require(self, sites: Tensor, message: str) -> None:
        """Raises unless `sites` are these, in this order. It reads them only if in doubt."""
        version = _version_of(sites)
        if version is None or sites is not self.sites or version != self._version:
            require_equal(sites, self._copy, message)


@dataclass
class Route:
    """A neighbour map and its inverse, which is built once, when it is first needed.

    Attributes:
        neighbors: (M, K) int32. For each output site and tap, the input row or -1.
        inputs: The number of input rows.
    """

    neighbors: Tensor
    inputs: int
    is_subm: bool
    _inverse: Tensor | None = None

    def inverse(self) -> Tensor:
        """The map from the output's sites back to the input's."""
        if self._inverse is None and self.is_subm:
            self._inverse = self.neighbors.flip(1)
        elif self._inverse is None:
            self._inverse = invert_neighbors(self.neighbors, self.inputs)
        return self._inverse

    def reversed(self) -> "Route":
        """The route of the inverse convolution."""
        return Route(self.inverse(), self.neighbors.size(0), self.is_subm, self.neighbors)


@dataclass
class NeighborMap:
    """What an `indice_key` names. The attributes that spconv has too have its names."""

    route: Route
    inputs: Snapshot
    outputs: Snapshot
    spatial_shape: list[int]
    out_spatial_shape: list[int]
    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]

    @property
    def neighbors(self) -> Tensor:
        """The (M, K) neighbour map."""
        return self.route.neighbors

    @property
    def is_subm(self) -> bool:
        """Whether a submanifold layer built the map."""
        return self.route.is_subm

    @property
    def indices(self) -> Tensor:
        """The input sites of the layer that built the map."""
        return self.inputs.sites

    @property
    def out_indices(self) -> Tensor:
        """Its output sites."""
        return self.outputs.sites
