"""The steps of an image processor in transformers, in a form that a saved model can hold."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FILTERS = {2: "bilinear", 3: "bicubic"}  # By Pillow's numbers.
_SIZE_RULES = {
    "edges": ("shortest_edge", "longest_edge"),
    "within": ("max_height", "max_width"),
    "fixed": ("height", "width"),
}


class Processor(nn.Module):
    """Resizes, standardises and pads a batch as a detector's image processor does.

    Args:
        processor: The processor of DETR or a relative, from transformers.

    Raises:
        ValueError: It has a setting that this class does not follow.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, processor: Any) -> None:
        super().__init__()
        self.rule, self.bounds, self.filter = "none", [0, 0], "bilinear"
        if processor.do_resize:
            self.rule, self.bounds = _size_rule(processor.size)
            if processor.resample not in _FILTERS:
                raise ValueError(f"its images are resized by filter {processor.resample!r}")
            self.filter = _FILTERS[processor.resample]
        if self.rule == "edges" and type(processor).__name__.startswith("Yolos"):
            self.rule = "yolos"

        padded = processor.pad_size if processor.do_pad else None
        self.padded_size = [padded["height"], padded["width"]] if padded else None
        if self.rule == "fixed" and self.padded_size == self.bounds:
            self.padded_size = None

        statistics = (processor.image_mean, processor.image_std)
        mean, std = (
            torch.tensor(x, dtype=torch.float64).expand(3).reshape(3, 1, 1)
            for x in (statistics if processor.do_normalize else (0, 1))
        )
        factor = processor.rescale_factor if processor.do_rescale else 1
        self.register_buffer("scale", (factor / std).float(), persistent=False)
        self.register_buffer("shift", (-mean / std).float(), persistent=False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns `pixel_values` for uint8 (B, 3, H, W), and `pixel_mask` if they are padded."""
        resized = _resize(pixels, self.rule, self.bounds, self.filter)
        values = torch.addcmul(self.shift, resized, self.scale)
        size = self.padded_size
        if size is None:
            return values, None
        return _pad(values, size), _pad(torch.ones_like(values[:, 0], dtype=torch.long), size)


def resized_size(height: int, width: int, rule: str, bounds: list[int]) -> list[int]:
    """Returns the size that transformers resizes to, with the same floating-point rounding."""
    if rule == "none":
        return [height, width]
    if rule == "fixed":
        return bounds
    if rule == "within":
        scale = min(bounds[0] / height, bounds[1] / width)
        return [max(int(side * scale), 1) for side in [height, width]]

    short, long = min(height, width), max(height, width)
    exact = min(float(bounds[0]), bounds[1] * short / long)
    is_portrait = width < height
    # A short side that is already right leaves the long one alone, even past its limit.
    if short != int(round(exact)) or (rule == "yolos" and is_portrait):  # noqa: RUF046 - TorchScript
        short, long = int(round(exact)), int(exact * long / short)  # noqa: RUF046
    multiple = 16 if rule == "yolos" else 1
    size = [long, short] if is_portrait else [short, long]
    return [max(side // multiple, 1) * multiple for side in size]


def resize_in_floats(pixels: Tensor, size: list[int], mode: str) -> Tensor:
    """Resizes as Pillow does for uint8: along the rows and then the columns, rounding each time."""
    result = pixels.float()
    for step in [[pixels.size(2), size[1]], size]:
        result = F.interpolate(result, step, mode=mode, align_corners=False, antialias=True)
        result = result.add_(0.5).floor_()
        if mode == "bicubic":
            result = result.clamp(0, 255)
    return result


@torch.jit.script_if_tracing
def _resize(pixels: Tensor, rule: str, bounds: list[int], mode: str) -> Tensor:
    size = resized_size(pixels.size(2), pixels.size(3), rule, bounds)
    if pixels.is_cuda:  # Only the CPU resizes uint8.
        return resize_in_floats(pixels, size, mode)
    return F.interpolate(pixels, size, mode=mode, align_corners=False, antialias=True).float()


@torch.jit.script_if_tracing
def _pad(images: Tensor, size: list[int]) -> Tensor:
    below, right = size[0] - images.size(-2), size[1] - images.size(-1)
    if below < 0 or right < 0:
        raise ValueError(f"the resized images, {images.shape[-2:]}, exceed the pad_size {size}")
    return F.pad(images, [0, right, 0, below])


def _size_rule(size: Any) -> tuple[str, list[int]]:
    for rule, keys in _SIZE_RULES.items():
        if all(size.get(key) for key in keys):
            return rule, [int(size[key]) for key in keys]
    raise ValueError(f"its images are resized to {dict(size)}")
