"""Flow networks whose every layer matters, and frames that move."""

import torch
import torch.nn.functional as F
from sceneops.models import NarrowPWCNet, PWCNet
from torch import nn

NAMES = ["full", "narrow", "shipped"]


def build(name):
    """Random weights give flows of some pixels. A matching stage needs real ones to be stable."""
    if name == "shipped":
        return PWCNet.pretrained().requires_grad_(False)
    model = (PWCNet if name == "full" else NarrowPWCNet)().eval().requires_grad_(False)
    for key, weight in model.named_parameters():
        if weight.dim() == 4:
            nn.init.kaiming_normal_(weight, a=3.0 if "head" in key or "upsample" in key else 0.5)
        else:
            weight.normal_(std=0.05)
    return model


def moving_frames(count, height, width, device="cpu"):
    """Random textures, which move 3 pixels to the left and 2 up."""
    coarse = torch.rand(count, 3, height // 4 + 2, width // 4 + 2)
    scene = F.interpolate(coarse, (height + 2, width + 3), mode="bilinear").to(device)
    return scene[..., :-2, :-3].contiguous(), scene[..., 2:, 3:].contiguous()


def moving_bytes(count, height, width, device="cpu"):
    frames = moving_frames(count, height, width, device)
    return tuple((255 * x).byte().permute(0, 2, 3, 1).contiguous() for x in frames)
