"""mmcv's sigmoid focal loss, in plain tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Computes the focal loss of Lin et al. for each sample and class.

    Args:
        input: (N, C) logits.
        target: (N,) classes. Any value outside 0..C - 1 is background.
        gamma: The exponent that quietens easy samples.
        alpha: The factor of positives. Negatives get `1 - alpha`.
        weight: (C,) factors, which a sample takes by its target. Background keeps 1.
        reduction: "none" gives (N, C), "sum" its sum, and "mean" that sum over N.
    """
    if input.dim() != 2 or target.shape != input.shape[:1]:
        raise ValueError(
            f"input and target must have shapes (N, C) and (N,), but got {list(input.shape)} and "
            f"{list(target.shape)}"
        )
    if target.is_floating_point():
        raise TypeError(f"target must hold integer classes, but got {target.dtype}")
    if reduction not in ["none", "mean", "sum"]:
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', but got '{reduction}'")
    logits = input.to(torch.promote_types(input.dtype, torch.float32))
    is_target = target[:, None] == torch.arange(input.size(1), device=input.device)
    margins = torch.where(is_target, logits, -logits)
    # In logarithms, neither the loss nor its gradient overflows for a large logit.
    losses = -F.logsigmoid(margins) * (gamma * F.logsigmoid(-margins)).exp()
    losses = torch.where(is_target, alpha * losses, (1 - alpha) * losses)
    if weight is not None:
        if weight.shape != input.shape[1:]:
            raise ValueError(f"weight must have shape (C,), but got {list(weight.shape)}")
        factors = (is_target * weight).sum(1, keepdim=True)
        losses = losses * factors.masked_fill(~is_target.any(1, keepdim=True), 1)
    if reduction != "none":
        losses = losses.sum() / input.size(0) if reduction == "mean" else losses.sum()
    return losses.to(input.dtype)


class SigmoidFocalLoss(nn.Module):
    """`sigmoid_focal_loss` as mmcv's module. The arguments are that function's options."""

    weight: Tensor | None

    def __init__(
        self, gamma: float, alpha: float, weight: Tensor | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.gamma, self.alpha, self.reduction = float(gamma), float(alpha), reduction
        self.register_buffer("weight", weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """Returns the loss of (N, C) logits for (N,) classes."""
        return sigmoid_focal_loss(
            input, target, self.gamma, self.alpha, self.weight, self.reduction
        )

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return f"gamma={self.gamma}, alpha={self.alpha}, reduction={self.reduction}"
