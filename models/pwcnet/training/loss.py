"""The multi-scale training loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..resizing import resize_flow

# For the levels at 1/64 to 1/4 size. Coarse maps have few pixels, so their gradients are noisy.
_LEVEL_WEIGHTS = (0.15, 0.25, 0.4, 0.6, 0.4)
# In each level's own pixels. A level need only bring the next one well within its search window.
_LEVEL_TOLERANCE = 0.05
_OUTPUT_TOLERANCE = 0.01


def multiscale_loss(flows: list[Tensor], truth: Tensor) -> Tensor:
    """Returns the scalar loss of `NarrowPWCNet.estimate`'s flows against the true flow.

    `truth` is (N, 2, H, W), in pixels. The loss is a weighted sum of the levels' end-point errors.
    """
    *levels, refined = flows
    # The output is scored as it is used, at full size, but in the units of its level.
    loss = _smooth_distance((resize_flow(refined, truth) - truth) / 4, _OUTPUT_TOLERANCE)
    truth = F.avg_pool2d(truth, 2) / 2
    for flow, weight in zip(reversed(levels), reversed(_LEVEL_WEIGHTS), strict=True):
        truth = F.avg_pool2d(truth, 2) / 2
        loss = loss + weight * _smooth_distance(flow - truth, _LEVEL_TOLERANCE)
    return loss


def _smooth_distance(error: Tensor, tolerance: float) -> Tensor:
    """Returns the Charbonnier loss: the errors' mean length, smoothed below `tolerance`."""
    return torch.sqrt(error.square().sum(1) + tolerance**2).mean()
