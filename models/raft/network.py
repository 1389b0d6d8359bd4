"""RAFT (Teed and Deng, 2020), with torchvision's layers."""

import os
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sceneops._layers import calls_only_forward, is_as_built
from sceneops._lookup_block import build_block, look_up

from ..checkpoint import load_checkpoint, load_weights
from ..torchvision_parts import import_torchvision
from .frames import pixel_grid, stack_frames, upsample
from .serving import ServedRAFT

NAMES = ("raft_large", "raft_small")


class RAFT(nn.Module):
    """A torchvision RAFT for serving: it takes frames of any size, and returns the last flow alone.

    It shares the network's layers, under torchvision's state-dict keys, and puts it in eval mode.
    Building one needs torchvision, but running a saved one does not.

    Args:
        network: A torchvision `RAFT`, or "large" or "small" to build one.
        updates: The number of refinements, torchvision's `num_flow_updates`.
        weights: For a network that is built here: a state dict, a checkpoint's path, or
            torchvision's weights or their name, such as "DEFAULT", which it downloads. With None
            they are random.
    """

    _image_inputs = {"frame1": "RGB", "frame2": "RGB"}  # noqa: RUF012 - TorchScript knows no ClassVar.
    _output_names = ("flow",)

    # Empty. It has the dtype that the encoders take, also after the model is cast.
    like: Tensor
    if TYPE_CHECKING:
        updates: int
        levels: int
        radius: int
        hidden_channels: int
        feature_encoder: Any
        context_encoder: Any
        update_block: Any
        mask_predictor: Any

    def __init__(
        self, network: nn.Module | str = "large", *, updates: int = 12, weights: Any = None
    ) -> None:
        super().__init__()
        if not isinstance(updates, Integral) or updates < 1:
            raise ValueError(f"RAFT: expected updates to be a positive integer, got {updates!r}")
        if isinstance(network, str):
            network = _build(network, weights)
        elif weights is not None:
            raise TypeError("RAFT: expected weights only with a name, not with a built network")
        parts: Any = _checked(network).eval()
        self.updates = int(updates)
        self.levels, self.radius = int(parts.corr_block.num_levels), int(parts.corr_block.radius)
        self.hidden_channels = int(parts.update_block.hidden_state_size)
        self.feature_encoder = parts.feature_encoder
        self.context_encoder = parts.context_encoder
        self.update_block = parts.update_block
        self.mask_predictor = parts.mask_predictor
        self.register_buffer("like", next(parts.parameters()).new_empty(0), persistent=False)
        self.eval()

    def forward(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        """Estimates the optical flow from `frame1` to `frame2`.

        Args:
            frame1: RGB frames of any size: (N, 3, H, W), floating in 0..1 or uint8, or else uint8
                (N, H, W, 3). torchvision's own network takes -1..1 instead.
            frame2: Frames of the same shape.

        Returns:
            The (N, 2, H, W) flow in pixels, with channel 0 pointing right and channel 1 down. A
            half-precision model gives float32. On a GPU, a pair with values far outside 0..1 gets
            NaN.

        Raises:
            ValueError: The shapes are wrong or, on the CPU, a frame has values far outside 0..1.
        """
        if self.context_encoder.training != self.training:
            raise ValueError(
                "RAFT: the network whose layers it shares is in another mode; call eval() on it"
            )
        frames, in_range = stack_frames(frame1, frame2, self.like)
        first, second = self.feature_encoder(frames).chunk(2)
        block = build_block(first, second, self.levels, False, "auto")
        context = self.context_encoder(frames.chunk(2)[0])
        hidden = context[:, : self.hidden_channels].tanh()
        context = context[:, self.hidden_channels :].relu()
        pixels = pixel_grid(first)
        flow = torch.zeros_like(pixels)
        for _ in range(self.updates):
            flow = flow.detach()
            samples = look_up(block, pixels + flow, self.levels, self.radius)
            hidden, step = self.update_block(
                hidden, context, samples.type_as(context), flow.type_as(context)
            )
            flow = flow + step
        logits = None if self.mask_predictor is None else self.mask_predictor(hidden)
        return upsample(flow, logits, frame1, in_range)

    def _for_serving(self, dtype: torch.dtype) -> nn.Module:
        name = "small" if self.mask_predictor is None else "large"
        is_stock = is_as_built(self, lambda: RAFT(name), ("updates", "multiplier"))
        return ServedRAFT(self, dtype) if is_stock else self


def _build(name: str, weights: Any) -> nn.Module:
    builder = f"raft_{name.removeprefix('raft_')}"
    if builder not in NAMES:
        raise ValueError(f'RAFT: expected network to be "large" or "small", got {name!r}')
    models = import_torchvision("RAFT").models
    published = models.get_model_weights(builder)
    is_named = isinstance(weights, str) and weights.split(".")[-1] in published.__members__
    if weights is None or is_named or isinstance(weights, published):
        return models.get_model(builder, weights=weights)
    # torchvision would take a state dict for True, and load its own weights.
    if isinstance(weights, Mapping):
        return load_weights(models.get_model(builder), weights)
    if isinstance(weights, (str, os.PathLike)):
        return load_checkpoint(models.get_model(builder), weights)
    raise TypeError(
        f"RAFT: expected weights to be a state dict, a path or one of {published.__name__}, "
        f"got {weights!r}"
    )


def _checked(network: nn.Module) -> nn.Module:
    """Refuses changes to the steps that `RAFT` reimplements, since it would ignore them."""
    from sceneops.compat.torchvision import CorrBlock

    stock = import_torchvision("RAFT").models.optical_flow.raft
    if not isinstance(network, stock.RAFT):
        raise TypeError(
            "RAFT: expected network to be a name or a torchvision RAFT, "
            f"got {type(network).__name__}"
        )
    if type(network).forward is not stock.RAFT.forward or not calls_only_forward(network):
        raise ValueError("RAFT: expected torchvision's own RAFT.forward, without hooks")
    block = network.corr_block
    for name in ("build_pyramid", "index_pyramid", "_compute_corr_volume"):
        method = getattr(getattr(block, name, None), "__func__", None)
        if method not in (getattr(stock.CorrBlock, name), getattr(CorrBlock, name, None)):
            raise ValueError(
                f"RAFT: expected torchvision's own CorrBlock.{name}, but {type(block).__name__} "
                "replaces it"
            )
    return network
