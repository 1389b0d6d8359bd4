"""Imitates a lower precision in an eager model, to show how far rounding can move its results."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# In float32 the order of a long sum matters more than the last bit does.
_LEAST_NOISE = 1e-5
_is_alias_of = torch._C._is_alias_of  # type: ignore[attr-defined]
_MARK = "_sceneops_is_rounded"


class EagerMode(TorchDispatchMode):
    """A dispatch mode that never meets `torch.compile`, and so spares the seconds to import it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class Rounding(EagerMode):
    """A context that disturbs every floating-point value computed from `sources`, and those too.

    Trial 0 rounds to the precision of `dtype`, but keeps the range: an overflow is a fault, and not
    rounding. The other trials add about three times as much noise, in pairs of opposite sign. One
    of a pair is then likely to tip any near-tie that rounding tips.
    """

    def __init__(self, sources: Iterable[Tensor], dtype: torch.dtype, trial: int) -> None:
        super().__init__()
        self.has_chosen = False  # Whether such values led to an index, an order or a mask.
        self._epsilon = max(torch.finfo(dtype).eps, _LEAST_NOISE)
        self._trial = trial
        self._generators: dict[torch.device, torch.Generator] = {}
        for source in sources:
            self._disturb(source)
            setattr(source, _MARK, True)

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = function(*args, **(kwargs or {}))
        inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        marked = [x for x in inputs if hasattr(x, _MARK)]
        if not marked:
            return results
        name = function.overloadpacket.__name__
        for result in tree_leaves(results):
            if isinstance(result, Tensor) and result.is_floating_point():
                self.has_chosen |= name.rstrip("_") in ("round", "floor", "ceil", "trunc", "sign")
                if not any(_is_alias_of(result, x) for x in inputs):
                    self._disturb(result)
                setattr(result, _MARK, True)
            elif isinstance(result, Tensor) and not any(x in name for x in ("pool", "attention")):
                self.has_chosen = True
        return results

    def _disturb(self, x: Tensor) -> None:
        if not x.is_floating_point() or x.layout != torch.strided or 0 in x.stride():
            return
        if self._trial == 0:
            mantissa, exponent = torch.frexp(x)
            steps = round(2 / self._epsilon)
            x.copy_(torch.ldexp((mantissa.double() * steps).round() / steps, exponent))
            return
        if x.device not in self._generators:
            self._generators[x.device] = torch.Generator(x.device).manual_seed(
                (self._trial + 1) // 2
            )
        noise = torch.empty_like(x).uniform_(-1, 1, generator=self._generators[x.device])
        x.mul_(noise.mul_(self._epsilon * (-1) ** self._trial).add_(1))
