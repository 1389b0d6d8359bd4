"""Notices a user's changes to a network, which an operator that replaces its layers would miss."""

from torch import nn


def is_plain(module: nn.Module, cls: type) -> bool:
    """Returns whether calling `module` runs the `forward` of `cls`, and nothing else."""
    has_hooks = module._forward_hooks or module._forward_pre_hooks
    return type(module) is cls and not has_hooks and "forward" not in module.__dict__


def is_like(module: nn.Module, built: nn.Module) -> bool:
    """Returns whether `module` has the layers of `built`, with their sizes and options."""
    pairs = zip(module.modules(), built.modules(), strict=False)
    return repr(module) == repr(built) and all(is_plain(x, type(other)) for x, other in pairs)
