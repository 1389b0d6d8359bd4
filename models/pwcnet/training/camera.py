"""Photometric augmentation: what real cameras and lighting add to a rendered pair."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .sampling import Sampler


def photograph(frames: Tensor, draw: Sampler) -> Tensor:
    """Randomly varies the colours, focus, lighting and noise of N pairs of frames in 0..1.

    `frames` is (2N, 3, H, W): the N first frames, then the N second ones.
    """
    total, _, height, width = frames.shape
    count = total // 2

    def per_pair(values: Tensor) -> Tensor:
        return values.repeat(2).view(total, 1, 1, 1)

    frames = torch.where(per_pair(draw.chance(0.5, count)), frames.flip(1), frames)
    frames = frames ** per_pair(draw.log_uniform(0.7, 1.5, count))
    greyness = per_pair(draw.uniform(-1.0, 1.1, count).clamp(0, 1))
    frames = frames.lerp(frames.mean(1, keepdim=True), greyness)
    frames = frames * per_pair(
        torch.where(draw.chance(0.015, count), 0.01, 1.0)
    )  # A fade to black.
    softness = per_pair(draw.chance(0.4, count)) * draw.uniform(0.3, 1.0, total, 1, 1, 1)
    frames = frames.lerp(F.avg_pool2d(frames, 3, 1, 1, count_include_pad=False), softness)

    # Exposure, white balance and soft shadows differ between the two frames, mostly by little.
    flicker = per_pair(draw.log_uniform(0.004, 0.08, count))
    shadows = draw.normal(0.7, total, 1, height // 32 + 1, width // 32 + 1)
    light = draw.normal(1.0, total, 1, 1, 1) + draw.normal(0.4, total, 3, 1, 1) + shadows
    gain = F.interpolate(1 + flicker * light, (height, width), mode="bilinear", align_corners=True)

    noise_level = per_pair(draw.log_uniform(0.001, 0.02, count))
    frames = torch.addcmul(frames * gain, noise_level, torch.randn_like(frames)).clamp_(0, 1)
    return frames.mul_(255).round_().div_(255)
