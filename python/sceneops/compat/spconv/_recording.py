"""Finds a module's layers by calling it on stand-ins for tensors.

A stand-in holds no data, not even a number of rows. It takes only the operations listed here, so
whatever is recorded holds for every input.
"""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ._layer_graph import Value, Window, centred
from ._window import strided_shape
from .core import SparseConvTensor

_OPS = torch.ops.sceneops
_CAUSES = {
    _OPS.invert_neighbors: "an inverse convolution",
    _OPS.sparse_max_pool: "max pooling",
    _OPS.sparse_to_dense: "dense(), since the module must return a SparseConvTensor",
}


def dtype_of(module: nn.Module) -> torch.dtype:
    """That of the first weight matrix, since batch norms may be kept in float32."""
    return next((x.dtype for x in module.parameters() if x.dim() > 1), torch.get_default_dtype())


def record(module: nn.Module, in_channels: int, spatial_shape: list[int]) -> Value:
    """Returns the features of the module's result, with float64 weights.

    The module sees its own dtypes, since its code may depend on them.
    """
    # In inference mode, even a dropout that is switched off would count as random.
    with torch.inference_mode(False), torch.no_grad():
        return _Recording(_scratch_copy(module)).run(in_channels, spatial_shape)


def _scratch_copy(module: Any) -> Any:
    """A module that may store what it likes. `deepcopy` would refuse some, as under weight norm."""
    if module is None or isinstance(module, torch.jit.ScriptModule):
        return module
    twin = object.__new__(type(module))
    vars(twin).update({name: _copied(x) for name, x in vars(module).items()})
    for table in (twin._parameters, twin._buffers):
        table.update({name: _copied(x) for name, x in table.items()})
    twin._modules.update({name: _scratch_copy(x) for name, x in module._modules.items()})
    return twin


def _copied(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    return copy.copy(value) if isinstance(value, (dict, list, set)) else value


class _Recording:
    """One call of a module."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.dtype = module, dtype_of(module)
        self.device = next((x.device for x in module.parameters()), torch.device("cpu"))
        self.batch_size: Any = _Unknown(self, "the batch size")
        self.error: ValueError | None = None

    def run(self, in_channels: int, spatial_shape: list[int]) -> Value:
        level = _Level(self, spatial_shape)
        features = _Features(level, Value(len(spatial_shape), in_channels, self.device), self.dtype)
        x = SparseConvTensor(features, _Sites(level), spatial_shape, self.batch_size)
        # A refusal stands, even if the module catches it or TorchScript wraps it.
        try:
            with _NoRandomness(self):
                result = self.module(x)
        finally:
            if self.error is not None:
                raise self.error
        if not isinstance(result, SparseConvTensor):
            raise TypeError(
                "FusedBackbone: the module must return a SparseConvTensor, "
                f"but it returned a {type(result).__name__}"
            )
        level = self.level_of(result.indices, result.spatial_shape, result.batch_size)
        return level.value_of(result.features)

    def level_of(self, sites: Any, spatial_shape: list[int], batch_size: Any) -> "_Level":
        if not isinstance(sites, _Sites):
            self.refuse("indices that come neither from the input nor from a layer")
        if list(spatial_shape) != sites.level.spatial_shape or batch_size is not self.batch_size:
            self.refuse("a change of spatial_shape or batch_size")
        return sites.level

    def refuse(self, cause: str) -> NoReturn:
        self.error = ValueError(f"FusedBackbone: cannot fuse {cause} (in {self._place()})")
        raise self.error

    def _place(self) -> str:
        """The innermost module that is running."""
        names = {id(module): name for name, module in self.module.named_modules()}
        frame = inspect.currentframe()
        while frame is not None and id(frame.f_locals.get("self")) not in names:
            frame = frame.f_back
        module = self.module if frame is None else frame.f_locals["self"]
        name = names[id(module)]
        return type(module).__name__ + (f" {name!r}" if name else "")


class _NoRandomness(TorchDispatchMode):
    """Refuses random numbers, of which a recording would keep one draw."""

    def __init__(self, recording: _Recording) -> None:
        super().__init__()
        self.recording = recording

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(issubclass(kind, _StandIn) for kind in types):
            return NotImplemented
        if torch.Tag.nondeterministic_seeded in func.tags:
            self.recording.refuse(f"the random numbers of {func.overloadpacket.__name__}")
        return func(*args, **(kwargs or {}))


class _Unknown:
    """A size that differs from call to call. It may be passed on, and it equals itself."""

    def __init__(self, recording: _Recording, name: str) -> None:
        self.recording, self.name = recording, name

    def _refuse(self, *_: Any) -> NoReturn:
        self.recording.refuse(f"code that depends on {self.name}")

    def __eq__(self, other: object) -> bool:
        return other is self or self._refuse()

    __hash__ = __bool__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = _refuse


class _Level:
    """A set of sites. As in the operator, equal windows lead from one level to the same other."""

    def __init__(self, recording: _Recording, spatial_shape: list[int]) -> None:
        self.recording, self.spatial_shape = recording, spatial_shape
        self.rows = _Unknown(recording, "the number of sites")
        self._next: dict[Window, _Level] = {}

    def after(self, window: Window) -> "_Level":
        if window.is_submanifold:
            return self
        coarse = _Level(self.recording, strided_shape(self.spatial_shape, *window[1:]))
        return self._next.setdefault(window, coarse)

    def value_of(self, features: Any) -> Value:
        if not isinstance(features, _Features):
            self.recording.refuse("features that do not come from the input")
        if features.level is not self:
            self.recording.refuse("a use of features on other sites than their own")
        return features.value


@dataclass
class _Unsupported(Exception):
    """A known operation with arguments that cannot be fused."""

    detail: str


class _StandIn(Tensor):
    """A matrix with a row for each site of a level."""

    noun: str
    level: _Level
    columns: int
    element: torch.dtype

    def __new__(cls, *_: Any) -> Any:
        return Tensor._make_subclass(cls, torch.empty(0, device="meta"))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<{self.noun} of a module that is being fused>"

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Only TorchScript and C++ get past `__torch_function__`.
        x = _first_stand_in([args, list((kwargs or {}).values())])
        x.level.recording.refuse(f"{func} on {x.noun} in compiled code")

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # A property arrives as the `__get__` of its descriptor.
        is_script = isinstance(func, (torch.ScriptFunction, torch.ScriptMethod))
        name = "TorchScript" if is_script else func.__name__
        name = func.__self__.__name__ if name == "__get__" else name
        x = _first_stand_in([args, list(kwargs.values())])
        if name in _QUERIES:
            return _QUERIES[name](*args, **kwargs)
        cause = _CAUSES.get(func, f"{name} on {x.noun}")
        handler = _HANDLERS[type(x)].get(func)
        recording: _Recording = x.level.recording
        if handler is None or "out" in kwargs:
            recording.refuse(cause)
        try:
            return handler(*args, **kwargs)
        except _Unsupported as error:
            detail = error.detail
        recording.refuse(f"{cause} {detail}")


def _first_stand_in(values: Any) -> Any:
    if isinstance(values, (list, tuple)):
        return next((x for x in map(_first_stand_in, values) if x is not None), None)
    return values if isinstance(values, _StandIn) else None


class _Sites(_StandIn):
    noun, element = "indices", torch.int32

    def __init__(self, level: _Level) -> None:
        self.level, self.columns = level, 1 + len(level.spatial_shape)


class _Neighbors(_StandIn):
    noun, element = "a neighbour map", torch.int32

    def __init__(self, source: _Level, window: Window) -> None:
        self.source, self.window = source, window
        self.level, self.columns = source.after(window), torch.Size(window.kernel_size).numel()


class _Features(_StandIn):
    """An operation in place replaces `value`, which every holder of the tensor then sees."""

    noun = "features"

    def __init__(self, level: _Level, value: Value, element: torch.dtype) -> None:
        self.level, self.columns, self.value, self.element = level, value.channels, value, element

    def holding(self, value: Value, element: torch.dtype | None = None) -> "_Features":
        """Another tensor on these sites."""
        return _Features(self.level, value, element or self.element)


def _size(x: _StandIn, dim: int | None = None) -> Any:
    shape = x.level.rows, x.columns
    return shape if dim is None else shape[dim]


_QUERIES: dict[str, Callable[..., Any]] = {
    "dim": lambda _: 2,
    "ndim": lambda _: 2,
    "size": _size,
    "shape": _size,
    "__len__": lambda x: int(x.level.rows),
    "dtype": lambda x: x.element,
    "device": lambda x: x.level.recording.device,
    "requires_grad": lambda _: False,
    "is_inference": lambda _: False,
    "_version": lambda _: 0,
}


def _submanifold_neighbors(
    sites: Any, shape: list[int], batch_size: Any, kernel_size: list[int], dilation: list[int]
) -> _Neighbors:
    level = sites.level.recording.level_of(sites, shape, batch_size)
    return _Neighbors(level, centred(kernel_size, dilation))


def _strided_neighbors(
    sites: Any, shape: list[int], batch_size: Any, *window: list[int]
) -> tuple[_Sites, _Neighbors]:
    level = sites.level.recording.level_of(sites, shape, batch_size)
    neighbors = _Neighbors(level, Window(False, *map(tuple, window)))
    if min(neighbors.level.spatial_shape) < 1:
        level.recording.refuse(f"a window that is larger than its padded grid of {list(shape)}")
    return _Sites(neighbors.level), neighbors


def _equal_sites(sites: Any, other: Any) -> bool:
    if (
        not isinstance(sites, _Sites)
        or not isinstance(other, _Sites)
        or sites.level is not other.level
    ):
        raise _Unsupported("of different levels, as in a sum or under one indice_key")
    return True


def _sparse_conv(
    features: _Features,
    weight: Tensor,
    neighbors: Any,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
    inverse: Tensor | None = None,
) -> _Features:
    if not isinstance(neighbors, _Neighbors):
        raise _Unsupported("with a neighbour map that does not come from the indices")
    value = neighbors.source.value_of(features)
    layer = value.convolved(neighbors.window, _constant(weight), _constant(bias))
    if residual is not None:
        layer = layer.plus(neighbors.level.value_of(residual))
    return _Features(neighbors.level, layer.rectified() if relu else layer, features.element)


def _linear(input: _Features, weight: Tensor, bias: Tensor | None = None) -> _Features:
    matrix = _constant(weight)
    if matrix.shape[1:] != (input.columns,):
        raise _Unsupported(f"with {input.columns} channels and a weight of {list(matrix.shape)}")
    product = input.holding(input.value.multiplied(matrix, None))
    return product if bias is None else product.holding(_scaled(product, 1, bias))


def _constant(value: Any) -> Any:
    """A float64 copy, since the module may yet write to the tensor."""
    if isinstance(value, _StandIn):
        raise _Unsupported("with a factor that depends on the input")
    return value.to(torch.float64, copy=True) if isinstance(value, Tensor) else value


def _promoted(x: _Features, other: Any) -> torch.dtype:
    """The dtype of a sum or product."""
    if isinstance(other, _StandIn):
        return torch.promote_types(x.element, other.element)
    return torch.result_type(torch.empty(0, dtype=x.element), other)


def _scaled(x: _Features, scale: Any, shift: Any) -> Value:
    terms = [
        torch.as_tensor(_constant(term), dtype=torch.float64, device=x.value.device)
        for term in (scale, shift)
    ]
    if any(
        term.shape[:-1] not in [(), (1,)] or term.numel() not in (1, x.columns) for term in terms
    ):
        raise _Unsupported("with a constant that is neither a number nor one for each channel")
    return x.value.scaled(*[term.flatten().expand(x.columns) for term in terms])


def _batch_norm(
    input: _Features,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> _Features:
    if training:
        raise _Unsupported("with the batch's own statistics")
    scale = (1 if weight is None else _constant(weight)) / (_constant(running_var) + eps).sqrt()
    shift = (0 if bias is None else _constant(bias)) - _constant(running_mean) * scale
    return input.holding(_scaled(input, scale, shift))


def _add(input: Any, other: Any, *, alpha: float = 1) -> _Features:
    if alpha != 1:
        raise _Unsupported("with an alpha")
    x, term = (input, other) if isinstance(input, _Features) else (other, input)
    if not isinstance(term, _StandIn):
        return x.holding(_scaled(x, 1, term), _promoted(x, term))
    value = x.level.value_of(term)
    if value.channels != x.columns:
        raise _Unsupported(f"with {x.columns} and {value.channels} channels")
    return x.holding(x.value.plus(value), _promoted(x, term))


def _mul(input: Any, other: Any) -> _Features:
    x, factor = (input, other) if isinstance(input, _Features) else (other, input)
    return x.holding(_scaled(x, factor, 0), _promoted(x, factor))


def _addcmul(input: Any, tensor1: Any, tensor2: Any, *, value: float = 1) -> _Features:
    return _add(input, torch.mul(tensor1, tensor2), alpha=value)


def _relu(input: _Features, inplace: bool = False) -> _Features:
    result = input.holding(input.value.rectified())
    return _written(input, result) if inplace else result


def _written(target: Any, result: _Features) -> _Features:
    if not isinstance(target, _Features):
        raise _Unsupported("that writes to another tensor")
    target.value = result.value
    return target


def _dropout(input: _Features, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    if training and p > 0:
        raise _Unsupported("with training=True")
    return input


def _cast(x: Any, target: Any = None, *others: Any, dtype: Any = None, **options: Any) -> Any:
    """A cast that loses nothing. As in torch, it copies only if the dtype changes."""
    wanted = getattr(target, "dtype", target) if dtype is None else dtype
    if isinstance(wanted, torch.dtype) and not others and not options:
        if not isinstance(x, _StandIn):
            return x.to(target.device, wanted)
        if wanted == x.element:
            return x
        least = x.level.recording.dtype
        wide = torch.promote_types(least, torch.float32)
        if isinstance(x, _Features) and wanted in (least, wide, torch.float64):
            return x.holding(x.value, wanted)
    raise _Unsupported("other than to the weights' dtype or a wider one")


def _handlers(*rows: tuple[Any, ...]) -> dict[Any, Callable[..., Any]]:
    return {function: handler for handler, *functions in rows for function in functions}


_SHARED = [(lambda x: x, Tensor.contiguous, Tensor.detach), (_cast, Tensor.to, Tensor.type_as)]
_HANDLERS: dict[type, dict[Any, Callable[..., Any]]] = {
    _Neighbors: {},
    _Sites: _handlers(
        *_SHARED,
        (_submanifold_neighbors, _OPS.submanifold_neighbors),
        (_strided_neighbors, _OPS.strided_neighbors),
        (_equal_sites, Tensor.equal, torch.equal),
        (lambda x: x, Tensor.clone, torch.clone, Tensor.int),
    ),
    _Features: _handlers(
        *_SHARED,
        (_sparse_conv, _OPS.sparse_conv),
        (_linear, F.linear),
        (_batch_norm, F.batch_norm),
        (_add, torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__),
        (lambda x, y, **k: _written(x, _add(x, y, **k)), Tensor.add_, Tensor.__iadd__),
        (_mul, torch.mul, Tensor.mul, Tensor.__mul__, Tensor.__rmul__),
        (_addcmul, torch.addcmul),
        (_relu, F.relu, torch.relu, Tensor.relu),
        (lambda x: _relu(x, inplace=True), torch.relu_, Tensor.relu_),
        (_dropout, F.dropout, F.dropout1d, F.alpha_dropout),
        (lambda x: x.holding(x.value), Tensor.clone, torch.clone),
        (lambda x: _cast(x, torch.float16), Tensor.half),
        (lambda x: _cast(x, torch.bfloat16), Tensor.bfloat16),
        (lambda x: _cast(x, torch.float32), Tensor.float),
        (lambda x: _cast(x, torch.float64), Tensor.double),
    ),
}
