"""Finds which of a model's inputs are images or padded clouds, from the model and from its user."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .calls import Call, parameter_names
from .record import Traits, dtype_name

UNIT_RANGE = (0, 1)


def image_traits(channels: str | None) -> Traits:
    """Returns the traits of an image in 0..1 that may also come as uint8."""
    return Traits(channels, UNIT_RANGE, takes_uint8=True)


def from_frames(image: Tensor, is_bgr: bool, dtype: torch.dtype) -> Tensor:
    """Converts uint8 (N, H, W, 3) RGB, or uint8 (N, 3, H, W), to floating (N, 3, H, W) in 0..1."""
    if image.dtype != torch.uint8:
        return image
    if image.dim() == 4 and image.size(1) != 3 and image.size(3) == 3:
        image = (image.flip(3) if is_bgr else image).permute(0, 3, 1, 2)
    return image.contiguous().to(dtype) / 255


def to_frames(image: Tensor, is_bgr: bool) -> Tensor:
    """Converts (N, 3, H, W) in 0..1 to uint8 (N, H, W, 3) RGB."""
    frames = (255 * image).round().clamp(0, 255).byte().permute(0, 2, 3, 1)
    return frames.flip(3) if is_bgr else frames


@contextmanager
def watching_images(model: nn.Module, arguments: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """Finds the `arguments` that `model` passes unchanged to a module that takes images.

    The dict that this yields gets their channel orders, by name, while the model runs.
    """
    found: dict[str, str] = {}
    versions = {
        name: x._version
        for name, x in arguments.items()
        if isinstance(x, Tensor) and x.is_floating_point()
    }

    def watch(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = dict(zip(parameter_names(module, len(args)), args, strict=False)) | kwargs
        for parameter, channels in module._image_inputs.items():
            for name, version in versions.items():
                x = arguments[name]
                if x._version == version and x is given.get(parameter):
                    found.setdefault(name, channels)

    with ExitStack() as stack:
        for module in model.modules():
            if hasattr(module, "_image_inputs") and not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_pre_hook(watch, with_kwargs=True))
        yield found


def find_traits(
    example: Call,
    images: Mapping[str, str],
    ranges: Mapping[str, tuple[float, float]],
    padded: Mapping[str, int],
) -> dict[str, Traits]:
    """Returns the traits of every tensor in `example`, given the arguments of `save_model`."""
    tensors = example.tensors
    traits = dict.fromkeys(tensors, Traits())
    for option, given in (("images", images), ("ranges", ranges), ("padded", padded)):
        require_inputs(option, given, example)
    for name, channels in images.items():
        x = tensors[name]
        if channels not in ("RGB", "BGR"):
            raise ValueError(f"images: expected 'RGB' or 'BGR' for {name}, got {channels!r}")
        if not x.is_floating_point() or x.dim() != 4 or x.size(1) != 3:
            raise ValueError(f"images: expected {name} to be floating (N, 3, H, W), got {_kind(x)}")
        if name not in example.arguments:
            raise ValueError(f"images: expected an argument of its own, got {name}")
        traits[name] = image_traits(channels)
    for name, bounds in ranges.items():
        if len(bounds) != 2 or not -torch.inf < bounds[0] <= bounds[1] < torch.inf:
            raise ValueError(f"ranges: expected a finite (low, high) for {name}, got {bounds}")
        if tuple(bounds) != traits[name].range:
            traits[name] = Traits(traits[name].channels, (float(bounds[0]), float(bounds[1])))
    for name, axis in padded.items():
        x = tensors[name]
        if not x.is_floating_point() or not -x.dim() <= axis < x.dim():
            raise ValueError(
                f"padded: expected {name} to be floating with axis {axis}, got {_kind(x)}"
            )
        traits[name] = dataclasses.replace(traits[name], padding_axis=axis % x.dim() - x.dim())
    return traits


def require_inputs(option: str, given: Mapping[str, Any], example: Call) -> None:
    """Raises `ValueError` unless each key of an option names a tensor in `example`."""
    for name in given.keys() - example.tensors.keys():
        raise ValueError(
            f"{option}: expected one of the inputs {list(example.tensors)}, got {name!r}"
        )


def _kind(x: Tensor) -> str:
    return f"{dtype_name(x.dtype)} {tuple(x.shape)}"
