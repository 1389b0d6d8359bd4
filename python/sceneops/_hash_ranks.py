"""Raises if the ranks of a DistributedDataParallel (DDP) model hold different hash maps.

Otherwise DDP would sum the gradients of rows that belong to different keys, or overwrite a rank's
keys when it broadcasts buffers.
"""

import sys
import traceback
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_leaves

import sceneops._library  # noqa: F401 - It defines the operators.

# Odd, with well-mixed bits.
_MULTIPLIER = 0x2545F4914F6CDD1D


def _engines(model: nn.Module) -> dict[str, Any]:
    """Finds the model's engines by their buffers, since a scripted engine is no `ASHEngine`."""
    return {
        name: module
        for name, module in model.named_modules()
        if "stored_keys" in module._buffers and "live" in module._buffers
    }


def _fingerprint(engine: Any) -> Tensor:
    """The number of keys, and a hash of which index each has."""
    keys, live = torch.ops.sceneops.hash_copy(engine.stored_keys, [engine.stored_keys, engine.live])
    mixed = torch.arange(1, len(live) + 1, device=live.device)
    for column in keys.unbind(1):
        mixed = (mixed * _MULTIPLIER + column) * _MULTIPLIER
        mixed ^= mixed >> 29
    return torch.stack([live.sum(), (mixed * live).sum()])


def _compare(wrapper: Any, engines: dict[str, Any], is_broadcast: bool) -> None:
    """Raises on every rank if the maps differ. A broadcast may overwrite an empty map."""
    group = wrapper.process_group
    if not engines or dist.get_world_size(group) == 1:
        return
    device = next(iter(wrapper._module_parameters)).device
    own = torch.stack([_fingerprint(engine).to(device) for engine in engines.values()])
    gathered = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, own, group=group)
    first, *others = torch.stack(gathered).tolist()
    for rank, fingerprints in enumerate(others, 1):
        for name, expected, found in zip(engines, first, fingerprints, strict=True):
            if found != expected and not (is_broadcast and found[0] == 0):
                raise RuntimeError(
                    f"sceneops: the map {name!r} differs between rank 0 ({expected[0]} keys) and "
                    f"rank {rank} ({found[0]} keys). Under DistributedDataParallel all ranks must "
                    "insert and erase the same keys: see sceneops.distributed.all_gather_rows"
                )


# These hooks compare only where DDP runs a collective anyway, so that they cannot add a deadlock.


@torch._disable_dynamo
def _before_forward(wrapper: Any, *_: Any) -> None:
    if wrapper.will_sync_module_buffers() and not wrapper._join_config.enable:
        _compare(wrapper, _broadcast_engines(wrapper, wrapper.module), True)


@torch._disable_dynamo
def _after_forward(wrapper: Any, _: Any, results: Any) -> None:
    def before_reducing(_: Any) -> None:
        # False under `autograd.grad`, for which DDP reduces no gradients.
        if torch.autograd._is_checkpoint_valid():
            _compare(wrapper, _trained_engines(wrapper, wrapper.module), False)

    outputs = [x for x in tree_leaves(results) if isinstance(x, Tensor) and x.grad_fn is not None]
    if outputs and wrapper.require_backward_grad_sync and not wrapper._join_config.enable:
        torch.autograd.graph.register_multi_grad_hook(outputs, before_reducing, mode="any")


def _broadcast_engines(wrapper: Any, model: nn.Module) -> dict[str, Any]:
    engines, ignored = _engines(model), wrapper.parameters_to_ignore
    return {name: x for name, x in engines.items() if f"{name}.live".lstrip(".") not in ignored}


def _trained_engines(wrapper: Any, model: nn.Module) -> dict[str, Any]:
    """Returns the engines whose rows have gradients that DDP reduces. The others may differ."""
    reduced = {id(parameter) for parameter in wrapper._module_parameters if parameter.requires_grad}
    return {
        name: engine
        for name, engine in _engines(model).items()
        if any(id(rows) in reduced for rows in _container_rows(model, name, engine))
    }


def _container_rows(model: nn.Module, name: str, engine: Any) -> list[Tensor]:
    container = model.get_submodule(name.rpartition(".")[0])
    holders = [container, *(x for x in container.children() if isinstance(x, nn.Embedding))]
    parameters = [x for holder in holders for x in holder.parameters(recurse=False)]
    return [x for x in parameters if x.shape[:1] == engine.live.shape]


def _constructor_arguments() -> dict[str, Any]:
    """Reads DDP's arguments from the stack, since it registers its module before it stores them."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((dict(x.f_locals) for x in frames if "init_sync" in x.f_code.co_varnames), {})


def _hook_ddp(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if not (isinstance(parent, DistributedDataParallel) and name == "module" and child is not None):
        return
    if not _engines(child):
        return
    parent.register_forward_pre_hook(_before_forward)
    parent.register_forward_hook(_after_forward)
    given = _constructor_arguments()
    if given.get("init_sync"):  # DDP is about to overwrite every rank's state with rank 0's.
        skips_buffers = given.get("broadcast_buffers") is False
        overwritten = _trained_engines if skips_buffers else _broadcast_engines
        _compare(parent, overwritten(parent, child), True)


register_module_module_registration_hook(_hook_ddp)
