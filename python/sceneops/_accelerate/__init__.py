"""`accelerate`: puts sceneops' operators into a model of another library.

Each library's rules are in the module of its name, which is imported when a model needs it.
"""

from collections import Counter
from dataclasses import dataclass

import torch
from torch import nn

from sceneops._accelerate.rule import find_rule
from sceneops._accelerate.swapping import is_swapped, obstacle, swap

__all__ = ["AccelerationReport", "accelerate"]


@dataclass(frozen=True)
class AccelerationReport:
    """What `accelerate` did. The keys are names from `model.named_modules()`.

    Attributes:
        replaced: For each module that this call changed, what it now runs.
        skipped: For each module that could have used sceneops but was left alone, the reason.
    """

    replaced: dict[str, str]
    skipped: dict[str, str]

    def __str__(self) -> str:
        counts = Counter(self.replaced.values())
        lines = [f"Replaced {count} x {operator}" for operator, count in counts.items()]
        skips = [f"Skipped {name or 'the model'}: {why}" for name, why in self.skipped.items()]
        return "\n".join((lines or ["Replaced nothing"]) + skips)


def accelerate(model: nn.Module) -> AccelerationReport:
    """Makes a model of transformers or torchvision call sceneops' operators, in place.

    It replaces deformable attention, NMS, RoIAlign and deformable convolution. The model keeps its
    modules, parameters, hooks and state dict, and no other model changes. A second call does
    nothing. A subclass, or a module whose code has been patched, is left alone and reported.

    Raises:
        TypeError: `model` is not a module, or is already TorchScript.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate: model must be an nn.Module, but got {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            "accelerate: model must not be TorchScript yet; accelerate it before it is scripted "
            "or traced, or run `sceneops convert` on its file"
        )
    report = AccelerationReport({}, {})
    for name, module in model.named_modules():
        if is_swapped(module):
            continue
        for cls in type(module).__mro__:
            if (rule := find_rule(cls)) is None:
                continue
            if reason := obstacle(module, cls, rule):
                report.skipped[name] = reason
            else:
                swap(module, rule)
                report.replaced[name] = rule.operator
            break
    return report
