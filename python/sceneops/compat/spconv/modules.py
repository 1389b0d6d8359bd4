"""The base class of sparse modules, their container, and the layers that need no neighbours."""

from typing import Any

from torch import Tensor, nn

from .core import SparseConvTensor


class SparseModule(nn.Module):
    """A module to which `SparseSequential` passes the sparse tensor, and not just its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


def is_spconv_module(module: nn.Module) -> bool:
    """Returns whether a module takes a `SparseConvTensor`."""
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))


class SparseSequential(nn.Sequential, SparseModule):
    """An `nn.Sequential` that applies ordinary modules to a sparse tensor's features.

    It takes modules in order, in an `OrderedDict`, or by keyword.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__(*args)
        for name, module in kwargs.items():
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Appends a module, by default with its position as its name."""
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"SparseSequential: there is already a module named {name!r}")
        self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        """Calls each module, even if there are no sites: a graph could not keep that branch."""
        for module in self:
            if isinstance(input, SparseConvTensor) and not is_spconv_module(module):
                input = input.replace_feature(module(input.features))
            else:
                input = module(input)
        return input


class ToDense(SparseModule):
    """`SparseConvTensor.dense` as a module."""

    def forward(self, x: SparseConvTensor) -> Tensor:
        """Returns the (B, C, *spatial_shape) tensor."""
        return x.dense()


class Identity(nn.Identity):
    """Returns its input, sparse or not."""


class SparseIdentity(Identity):
    """spconv's other name for `Identity`."""


class SparseBatchNorm(nn.BatchNorm1d):
    """An `nn.BatchNorm1d` that also takes a sparse tensor."""

    def forward(self, input: Any) -> Any:
        """Normalises the features."""
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseReLU(nn.ReLU):
    """An `nn.ReLU` that also takes a sparse tensor."""

    def forward(self, input: Any) -> Any:
        """Rectifies the features."""
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)
