"""The training losses of the matching stage and of the pyramid's levels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..resizing import resize_flow

_PASS_DECAY = 0.7  # Each pass of the matching stage counts this much of the next.
_HIDDEN_WEIGHT = 0.4  # Where the second frame hides a point, its flow is partly a guess.
_SCORE_WEIGHT = 0.5
# For `refine`'s flows from coarse to fine.
_LEVEL_WEIGHTS = (0.2, 0.3, 0.2, 1.0)
# Below 1, a few large errors do not drown the sub-pixel ones.
_ERROR_POWER = 0.8


def matching_loss(flows: list[Tensor], scores: Tensor, truth: Tensor, visible: Tensor) -> Tensor:
    """Returns the scalar loss of `NarrowPWCNet.match`'s results.

    `truth` is the (N, 2, h, w) flow in cells, and `visible` says in 0..1 if a cell has a match.
    """
    weight = _HIDDEN_WEIGHT + (1 - _HIDDEN_WEIGHT) * visible[:, 0]
    loss = _SCORE_WEIGHT * _cross_entropy(scores, truth, visible)
    for age, flow in enumerate(reversed(flows)):
        loss = loss + _PASS_DECAY**age * (weight * _smooth_length(flow - truth, 0.02)).mean()
    return loss


def multiscale_loss(flows: list[Tensor], truth: Tensor) -> Tensor:
    """Returns the scalar loss of `NarrowPWCNet.refine`'s flows against the (N, 2, H, W) truth."""
    # The output is scored as it is used, at full size.
    flows = [*flows[:-1], resize_flow(flows[-1], truth)]
    loss = truth.new_zeros(())
    for flow, weight in zip(flows, _LEVEL_WEIGHTS, strict=True):
        stride = truth.size(2) // flow.size(2)
        # The truth at a pixel's centre: its mean would be the motion of neither side of an edge.
        error = (flow - resize_flow(truth, flow)) * stride
        loss = loss + weight * _smooth_length(error, 0.03 * stride).pow(_ERROR_POWER).mean()
    return loss


def _cross_entropy(scores: Tensor, truth: Tensor, visible: Tensor) -> Tensor:
    """Shares each true match bilinearly among four cells. Every third cell is enough to learn."""
    count, _, height, width = truth.shape
    xs, ys = (torch.arange(size, device=truth.device) for size in (width, height))
    targets = (truth + torch.stack(torch.meshgrid(xs, ys, indexing="xy"))).flatten(2)[..., ::3]
    u, v = targets.flatten(2).unbind(1)
    grid = torch.stack([(2 * u + 1) / width - 1, (2 * v + 1) / height - 1], dim=-1)
    logs = scores[:, ::3].float().log_softmax(2).view(-1, 1, height, width)
    at_targets = F.grid_sample(logs, grid.view(-1, 1, 1, 2), "bilinear", "border", False)
    return -(at_targets.view(count, -1) * visible.flatten(1)[:, ::3]).mean()


def _smooth_length(error: Tensor, tolerance: float) -> Tensor:
    """Returns the errors' lengths, smoothed below `tolerance`: the Charbonnier loss."""
    return torch.sqrt(error.square().sum(1) + tolerance**2)
