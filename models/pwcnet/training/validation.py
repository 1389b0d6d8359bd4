"""Accuracy on a fixed set of synthetic pairs."""

import torch
from torch import nn

from .camera import photograph
from .scenes import SceneRenderer
from .trainer import BatchShape

_SPEED_BANDS = {"under 4 px": (0, 4), "4-32 px": (4, 32), "over 32 px": (32, float("inf"))}


class Validation:
    """A fixed set of synthetic pairs, rendered once.

    Make them larger than any training crop, which exposes a model that relies on image borders.
    """

    def __init__(self, renderer: SceneRenderer, shape: BatchShape) -> None:
        scenes = (renderer.render(1, shape.height, shape.width) for _ in range(shape.pairs))
        self._pairs = [(photograph(frames, renderer.draw), flow) for frames, flow, _ in scenes]

    @torch.no_grad()
    def report(self, model: nn.Module) -> str:
        """Describes the mean end-point error, overall and by the true motion's length."""
        errors = [(model(*frames.chunk(2)) - flow).norm(dim=1) for frames, flow in self._pairs]
        error = torch.cat(errors)
        speed = torch.cat([flow.norm(dim=1) for _, flow in self._pairs])
        parts = [f"validation error {error.mean():.3f} px (zero flow {speed.mean():.3f})"]
        for name, (low, high) in _SPEED_BANDS.items():
            band = error[(speed >= low) & (speed < high)]
            if len(band):
                parts.append(f"{name}: {band.mean():.3f}")
        return ", ".join(parts)
