"""Traces a module's `forward` to a torch.fx graph, or refuses.

torch.fx's own tracer silently keeps one outcome of `isinstance`, `is None` and random numbers,
drops `with` blocks and assignments to attributes, and turns `+=` into `+`. This one runs only
functions that pass `audit`, and gives them stand-ins that cannot change the model. A child that it
cannot follow stays a call.
"""

import inspect
import operator
import sys
import typing
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from types import FunctionType
from typing import Any, NoReturn

from torch import Tensor, fx, nn
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.overrides import TorchFunctionMode

from sceneops import _layers as layers

from .bytecode import Untraceable, audit, is_constant, unpacked_count

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"
_OTHER_OPERATORS = "eq", "ne", "lt", "le", "gt", "ge", "neg", "invert", "getitem", "setitem"
_LISTING_METHODS = ("children", "named_children", "items", "keys", "values")


class Trace:
    """The graph of a module's `forward`.

    A `call_module` node has the module as `meta["module"]`. If that is a layer of torch.nn with no
    hooks, the node also has its class as `meta["stock"]`. A `get_attr` node has `meta["tensor"]`,
    and the module that holds it as `meta["owner"]`.

    Args:
        root: The module.
        volatile: Modules whose attributes may change between calls.
        shared: The ids of lists, dicts and tensors that may.

    Attributes:
        read: The modules whose attributes the graph depends on.

    Raises:
        Untraceable: The graph might not do what `forward` does.
    """

    def __init__(
        self, root: nn.Module, volatile: Collection[nn.Module], shared: Collection[int]
    ) -> None:
        self.graph = fx.Graph()
        self.read: set[nn.Module] = set()
        self._root, self._volatile, self._shared = root, volatile, shared
        self._paths = {module: path for path, module in root.named_modules()}
        self._running: nn.Module | None = None
        self._maybe_none: set[fx.Node] = set()
        try:
            hints = typing.get_type_hints(type(root).forward)
            arguments = self._placeholders(hints)
            with _Recording(self):
                result = self._call_forward(root, arguments, {})
            self.graph.output(self._argument(result), hints.get("return"))
        except Exception as error:  # Code fails on a traced value with any type of error.
            raise Untraceable(str(error)) from error

    def record(self, op: str, target: Any, args: Any = (), kwargs: Any = None) -> "_Value":
        """Adds a node, and returns its value."""
        arguments = self._argument(tuple(args)), self._argument(kwargs or {})
        node = self.graph.create_node(op, target, *arguments)
        if target is operator.getitem and node.args[0] in self._maybe_none:
            self._maybe_none.add(node)
        return _Value(self, node)

    def call(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        """Follows a call of a child, or else records it."""
        arguments = _contents((*args, *kwargs.values()))
        if self._is_transparent(module) and layers.calls_only_forward(module):
            known = set(self.graph.nodes)
            try:
                return self._call_forward(module, args, kwargs)
            except Exception:
                for node in reversed(list(self.graph.nodes)):
                    if node not in known:
                        self.graph.erase_node(node)
        # A graph builds a list anew for each use, and so would lose a change to it.
        if any(isinstance(x, list | dict) for x in arguments):
            raise Untraceable(f"a {type(module).__name__} might change its arguments")
        value = self._record_call(module, args, kwargs)
        self._maybe_none.add(value._node)
        return value

    def attribute(self, module: nn.Module, name: str) -> Any:
        """Returns what traced code gets for an attribute of a module."""
        self.depend_on(module)
        member = inspect.getattr_static(module, name, None)
        if isinstance(member, property) and member.fget is not None:
            return self._run(member.fget, module)
        if name not in vars(module) and isinstance(member, FunctionType):
            if name in _LISTING_METHODS and member.__module__.startswith("torch.nn."):
                return lambda: self.admit(tuple(getattr(module, name)()))
            return partial(self._run, member, module)
        value = getattr(module, name)
        if not isinstance(value, Tensor):
            return self.admit(value)
        if module is not self._running or id(value) in self._shared:
            raise Untraceable(f"it shares {name} with another module")
        path = self._paths[module]
        tensor = self.record("get_attr", f"{path}.{name}" if path else name)
        tensor._node.meta.update(tensor=value, owner=module)
        return tensor

    def depend_on(self, module: nn.Module) -> None:
        """Notes that the graph holds only while the module's attributes stay as they are."""
        if not self._is_transparent(module):
            raise Untraceable(f"it looks into a {type(module).__name__}")
        self.read.add(module)

    def admit(self, value: Any) -> Any:
        """Returns a read-only form of something that the model holds."""
        if isinstance(value, nn.Module):
            return _StandIn(self, value)
        if id(value) in self._shared:
            raise Untraceable(f"it shares a {type(value).__name__} with another module")
        if type(value) in (tuple, list):
            return (tuple if isinstance(value, tuple) else immutable_list)(map(self.admit, value))
        if type(value) in (dict, OrderedDict):
            return immutable_dict({key: self.admit(x) for key, x in value.items()})
        if audit(value):
            raise Untraceable("it holds a function that tests for None")
        return value

    def _is_transparent(self, module: nn.Module) -> bool:
        is_own = hasattr(type(module), "_for_serving") or layers.is_closed(module)
        return module not in self._volatile and (module is self._root or not is_own)

    def _placeholders(self, hints: dict[str, Any]) -> list["_Value"]:
        values = []
        for parameter in list(inspect.signature(self._root.forward).parameters.values()):
            name, default = parameter.name, parameter.default
            has_default = default is not parameter.empty
            if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
                raise Untraceable(f"it takes {parameter}")
            if has_default and not is_constant(default):
                raise Untraceable(f"it takes {parameter}")
            node = self.graph.placeholder(name, hints.get(name), default)
            if has_default or hints.get(name) is not Tensor:
                self._maybe_none.add(node)
            values.append(_Value(self, node))
        return values

    def _call_forward(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        self.depend_on(module)
        stock = layers.stock_class(module)
        if stock is nn.Sequential or (stock is None and not layers.is_identity(module)):
            return self._run(type(module).forward, module, *args, **kwargs)
        if len(args) != 1 or kwargs or not isinstance(args[0], _Value):
            raise Untraceable(f"a {type(module).__name__} takes more than a tensor")
        if layers.is_identity(module):
            return args[0]
        value = self._record_call(module, args, kwargs)
        value._node.meta["stock"] = stock
        return value

    def _record_call(self, module: nn.Module, args: Any, kwargs: Any) -> "_Value":
        value = self.record("call_module", self._paths[module] or "self", args, kwargs)
        value._node.meta["module"] = module
        return value

    def _run(self, function: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        tests_identity = audit(function)
        doubtful = set(self._maybe_none) if tests_identity else set()
        if any(
            x._node in doubtful
            for x in _contents((*args, *kwargs.values()))
            if isinstance(x, _Value)
        ):
            raise Untraceable(f"{function.__qualname__} may test an argument for None")
        outer, self._running = self._running, module
        try:
            result = function(_StandIn(self, module), *args, **kwargs)
        finally:
            self._running = outer
        if tests_identity and self._maybe_none - doubtful:
            raise Untraceable(f"{function.__qualname__} may test a result for None")
        return result

    def _argument(self, value: Any) -> Any:
        """Returns the form of a value that a node can hold."""
        kind = type(value)
        if kind is _Value:
            return value._node
        if kind in (tuple, list, immutable_list):
            return (tuple if kind is tuple else list)(map(self._argument, value))
        if kind is slice:
            return slice(*self._argument((value.start, value.stop, value.step)))
        if kind in (dict, immutable_dict) and all(map(is_constant, value)):
            return {key: self._argument(x) for key, x in value.items()}
        if kind is OrderedDict:
            return self.record("call_function", OrderedDict, [list(value.items())])._node
        if not is_constant(value):
            raise Untraceable(f"a graph cannot hold a {kind.__name__}")
        return value


def _contents(value: Any) -> list[Any]:
    """The value and all that it contains."""
    if not isinstance(value, tuple | list | dict):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [value, *(x for item in items for x in _contents(item))]


class _Recording(TorchFunctionMode):
    """Also records calls without a traced argument, such as those that draw random numbers."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.trace.record("call_function", function, args, kwargs)


def _refuse(*_: Any) -> NoReturn:
    raise Untraceable("Python needs the content of a traced value")


class _Value:
    """Whatever `forward` computes from its arguments or from tensors."""

    def __init__(self, trace: Trace, node: fx.Node) -> None:
        self._trace, self._node = trace, node

    __bool__ = __hash__ = __len__ = __contains__ = __repr__ = __format__ = _refuse

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        _refuse()  # This makes torch accept the value. `_Recording` gets the call first.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(Tensor, name):
            raise Untraceable(f"a tensor has no {name}")
        if not callable(getattr(Tensor, name)):
            return self._trace.record("call_function", getattr, (self, name))
        return lambda *args, **kw: self._trace.record("call_method", name, (self, *args), kw)

    def __iter__(self) -> Iterator["_Value"]:
        count = unpacked_count(sys._getframe(1))
        if count is None:
            _refuse()
        return iter([self._apply(operator.getitem, index) for index in range(count)])

    def _apply(self, function: Any, *others: Any) -> "_Value":
        return self._trace.record("call_function", function, (self, *others))


def _define_operators() -> None:
    def forward(function: Any) -> Callable[..., _Value]:
        return lambda value, *others: value._apply(function, *others)

    def reflected(function: Any) -> Callable[..., _Value]:
        return lambda value, other: value._trace.record("call_function", function, (other, value))

    for name in _ARITHMETIC:
        setattr(_Value, f"__r{name}__", reflected(getattr(operator, f"__{name}__")))
    for name in (*_ARITHMETIC, *(f"i{name}" for name in _ARITHMETIC), *_OTHER_OPERATORS):
        setattr(_Value, f"__{name}__", forward(getattr(operator, f"__{name}__")))


_define_operators()


class _StandIn:
    """A module, as traced code sees it."""

    def __init__(self, trace: Trace, module: nn.Module) -> None:
        self.__trace, self.__module = trace, module

    __eq__ = __hash__ = __repr__ = _refuse

    def __getattr__(self, name: str) -> Any:
        return self.__trace.attribute(self.__module, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__trace.call(self.__module, args, kwargs)

    def __bool__(self) -> bool:
        is_sized = hasattr(self.__module, "__len__") or hasattr(self.__module, "__bool__")
        return not is_sized or len(self) > 0

    def __len__(self) -> int:
        return self.__container("__len__")()

    def __contains__(self, key: Any) -> bool:
        return self.__container("__contains__")(key)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__trace.admit, self.__container("__iter__")())

    def __getitem__(self, key: Any) -> Any:
        return self.__trace.admit(self.__container("__getitem__")(key))

    def __container(self, method: str) -> Any:
        self.__trace.depend_on(self.__module)
        if not any(
            getattr(type(self.__module), method) is vars(x).get(method) for x in _CONTAINERS
        ):
            raise Untraceable(f"it has its own {method}")
        return getattr(self.__module, method)
