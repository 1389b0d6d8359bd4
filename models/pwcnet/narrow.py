"""A narrow PWC-Net that trains in minutes."""

import io
import os
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops._files import write_whole

from ..checkpoint import load_weights, read_checkpoint
from ..images import nan_unless
from . import checkpoints
from .changes import is_as_built
from .layers import (
    COST_CHANNELS,
    GAIN_CHANNELS,
    GAIN_REACH,
    NEGATIVE_SLOPE,
    PROPAGATION,
    ContextNetwork,
    CostVolume,
    FeaturePyramid,
    FlowDecoder,
    Warp,
    centre,
    concatenate,
    unit_rms,
    widen,
)
from .matcher import Matcher
from .matches import best_matches, match_scores, thumbnails
from .resizing import neighbours, propagate, resize_flow, stack_frames, upsample_convex
from .serving import ServedNarrowPWCNet

SHIPPED_WEIGHTS = Path(__file__).parent / "weights" / "narrow.pt"

# Multiples of 8, which tensor cores need.
_PYRAMID_WIDTHS = (32, 48, 64, 96, 96, 96)
_DECODER_WIDTHS = (96, 96, 64, 48, 32)
_CONTEXT_WIDTHS = (96, 96, 96, 64, 48, 32)
_APPEARANCE_CHANNELS = 32
_HIGH_PASS_CHANNELS = 6


class NarrowPWCNet(nn.Module):
    """A PWC-Net with fewer channels, which is called like `PWCNet`.

    It starts with random weights. `PWCNet.pretrained()` returns one with the shipped weights.

    Three changes make it quick to train. The cost volume holds cosine similarities, so it shows
    matches from the first step. Each level predicts a residual to the flow of the level before. And
    all levels share one decoder, so the coarse levels, which have too few pixels to train one,
    benefit from the fine ones.

    Args:
        matching: Whether a `Matcher` takes the place of the two coarsest levels, and the others
            upsample their flow by learnt weights. Loading the whole state dict of a network of the
            other form changes this one to that form.
    """

    __jit_unused_properties__ = ("_image_inputs",)

    _output_names = ("flow",)

    def __init__(self, matching: bool = False) -> None:
        super().__init__()
        widths = _PYRAMID_WIDTHS[:4] if matching else _PYRAMID_WIDTHS
        self.pyramid = FeaturePyramid(widths)
        # Warped features are normalised afterwards, so a sample that is half outside still serves.
        self.warp = Warp(mask_threshold=0.5)
        self.cost_volume = CostVolume()
        self.projections = nn.ModuleList(
            nn.Conv2d(width, _APPEARANCE_CHANNELS, 1) for width in reversed(widths[1:])
        )
        inputs = _APPEARANCE_CHANNELS + COST_CHANNELS + _HIGH_PASS_CHANNELS
        inputs += GAIN_CHANNELS if matching else 1  # A channel of zeros makes a multiple of 8 too.
        self.decoder = FlowDecoder(inputs, _DECODER_WIDTHS)
        self.context = ContextNetwork(self.decoder.outputs, _CONTEXT_WIDTHS)
        # Adam moves each of a head's thousands of weights at the full rate; undamped, one step
        # could shift the flow by a whole pixel of every level.
        self.update_gain = 0.2
        self._initialise()
        if matching:
            self.matcher = Matcher()
            self.upsampler = _bilinear_upsampler(self.decoder.outputs, self.update_gain)

    def forward(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        """Estimates the optical flow from `frame1` to `frame2`.

        Args:
            frame1: (N, 3, H, W) RGB or BGR frames of any size, floating in 0..1 or uint8, or
                uint8 (N, H, W, 3) frames.
            frame2: Frames of the same shape and channel order.

        Returns:
            The (N, 2, H, W) flow in pixels, with channel 0 pointing right and channel 1 down. A
            half-precision model gives float32. On a GPU, a pair with values far outside 0..1 gets
            NaN.

        Raises:
            ValueError: The shapes are wrong or, on the CPU, a frame has values far outside 0..1.
        """
        frames, in_range = stack_frames(frame1, frame2, self.context.head.weight)
        if hasattr(self, "matcher"):
            flow = self.match(thumbnails(frames), detach=False)[0][-1]
        else:
            flow = _zero_flow(frames)
        flows = self.refine(frames, flow, detach=False)
        return resize_flow(nan_unless(in_range, flows[-1]), frame1)

    @property
    def _image_inputs(self) -> dict[str, str]:
        return {"frame1": "RGB", "frame2": "RGB"}

    def match(self, thumbnails: Tensor, detach: bool = True) -> tuple[list[Tensor], Tensor]:
        """Compares all pairs of features, and turns the best matches into a flow in a few passes.

        A search from coarse to fine would lose whatever is small and moves far.

        Args:
            thumbnails: The (2N, 3, H, W) result of `matches.thumbnails`.
            detach: As for `refine`.

        Returns:
            Each pass's (N, 2, H / 8, W / 8) flow in cells, and the (N, cells, cells) scores.
        """
        features1, features2, context = self.matcher(thumbnails)
        units1 = unit_rms(features1)
        scores = match_scores(units1, unit_rms(features2))
        matches = best_matches(scores.detach(), units1)
        flow, hidden = matches[:, :2], context
        flows: list[Tensor] = []
        for _ in range(self.matcher.passes):
            flow = flow.detach() if detach else flow
            cost = self.cost_volume(units1, unit_rms(self.warp(features2, flow, 1.0)))
            gains = self._neighbour_gains(units1, features2, flow)
            flow, hidden = self.matcher.update(flow, hidden, cost, gains, matches, context)
            flows.append(flow)
        return flows, scores

    def refine(
        self, frames: Tensor, flow: Tensor, detach: bool = True, errors: list[Tensor] | None = None
    ) -> list[Tensor]:
        """Takes a flow through the pyramid, and returns every level's for a multi-scale loss.

        Args:
            frames: (2N, 3, H, W) floating frames in 0..1: the N first frames, then the N second
                ones. H and W are multiples of 64.
            flow: The (N, 2, h, w) flow to start from, of any size.
            detach: Whether to stop gradients from flowing into the previous level's flow. With a
                loss on each level, those gradients only add noise.
            errors: For training, a flow of any size to add to the one that each level starts from.

        Returns:
            (N, 2, h, w) flows from coarse to fine. Each is in pixels of its own resolution.
        """
        pyramid = self.pyramid((frames - 0.5) * 4.0)  # About unit variance.
        flows: list[Tensor] = []
        for level, project in enumerate(self.projections):
            features = pyramid[level]
            flow = resize_flow(flow.detach() if detach else flow, features)
            if errors is not None:
                flow = flow + resize_flow(errors[level], features)
            features1, features2 = centre(features)
            units1 = unit_rms(features1)
            if hasattr(self, "matcher"):
                if level > 0:
                    flow = self._propagate(units1, features2, flow)
                gains = self._neighbour_gains(units1, features2, flow)
            else:
                gains = torch.zeros_like(flow[:, :1])
            cost = self.cost_volume(units1, unit_rms(self.warp(features2, flow, 1.0)))
            appearance = project(features.chunk(2)[0])
            inputs = concatenate([appearance, cost, _high_pass(flow), gains], like=appearance)
            update, hidden = self.decoder(inputs)
            flow = flow + widen(update) * self.update_gain
            if level + 1 == len(self.projections):
                flows.append(flow)
                flow = flow + widen(self.context(hidden)) * self.update_gain
            if hasattr(self, "upsampler"):
                flow = upsample_convex(flow, self.upsampler(hidden) * self.update_gain)
            flows.append(flow)
        return flows

    @classmethod
    def from_weights(cls, path: str | os.PathLike[str]) -> "NarrowPWCNet":
        """Builds the network from a checkpoint file, on the CPU, in float32 and in eval mode.

        Raises:
            ValueError: The file does not hold the narrow network's weights.
            OSError: The file cannot be opened.
        """
        weights = read_checkpoint(path)
        if not checkpoints.is_narrow(weights):
            raise ValueError(
                f"NarrowPWCNet: {path} does not hold the narrow network's weights; "
                "PWCNet.from_checkpoint reads those of the full-width one"
            )
        try:
            return load_weights(cls(checkpoints.has_matcher(weights)), weights).eval()
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Writes the weights in float16, for `from_weights`. A failure leaves any earlier file.

        Raises:
            ValueError: A weight is not finite in float16.
            OSError: The file cannot be written.
        """
        weights = {name: x.half().cpu().contiguous() for name, x in self.state_dict().items()}
        for name, values in weights.items():
            if not values.isfinite().all():
                raise ValueError(
                    f"NarrowPWCNet: {name} is not finite in float16, so training has diverged; "
                    f"{path} is left as it was"
                )
        content = io.BytesIO()
        torch.save(weights, content)
        write_whole(path, content.getvalue())

    def _for_serving(self, dtype: torch.dtype) -> nn.Module:
        build = partial(NarrowPWCNet, matching=hasattr(self, "matcher"))
        return ServedNarrowPWCNet(self, dtype) if is_as_built(self, build) else self

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        # The other form's weights have a decoder, and a layer that this form lacks.
        matching = not hasattr(self, "matcher")
        has_layer = (
            checkpoints.has_matcher(state_dict, prefix)
            if matching
            else f"{prefix}projections.4.weight" in state_dict
        )
        if has_layer and f"{prefix}decoder.head.weight" in state_dict:
            self._change_form(matching)
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    @torch.inference_mode(False)
    def _change_form(self, matching: bool) -> None:
        """Takes the other form's layers. Parameters keep their identity, for optimizers' sake."""
        with torch.random.fork_rng(devices=[]):
            other = NarrowPWCNet(matching).to(self.context.head.weight).train(self.training)
        other.requires_grad_(self.context.head.weight.requires_grad)
        own = dict(self.named_parameters())
        for name, fresh in list(other.named_parameters()):
            if name in own:
                if own[name].shape != fresh.shape:
                    own[name].data, own[name].grad = fresh.data, None
                layer, _, kind = name.rpartition(".")
                setattr(other.get_submodule(layer), kind, own[name])
        for name in ("pyramid", "projections", "decoder", "context", "matcher", "upsampler"):
            if hasattr(other, name):
                setattr(self, name, getattr(other, name))
            else:
                delattr(self, name)

    def _propagate(
        self,
        units1: Tensor,
        features2: Tensor,
        flow: Tensor,
        settings: tuple[int, float, float] = PROPAGATION,
    ) -> Tensor:
        """Wins back the parts of an object that look like its surroundings, and got their flow."""
        reach, margin, sharpness = settings
        gains = self._neighbour_gains(units1, features2, flow, reach)
        return propagate(flow, gains, reach, margin, sharpness)

    def _neighbour_gains(
        self, units1: Tensor, features2: Tensor, flow: Tensor, reach: int = GAIN_REACH
    ) -> Tensor:
        """Returns how much each pixel's cosine would rise with the flow of each of 3x3 neighbours.

        A cost volume cannot tell a hidden pixel from one on the wrong side of a motion's edge.
        """
        units1, features2 = units1.detach(), features2.detach()
        cosines = torch.stack(
            [
                widen(units1 * unit_rms(self.warp(features2, other, 1.0))).mean(1)
                for other in neighbours(flow.detach(), reach)
            ],
            dim=1,
        )
        return cosines - cosines[:, 4:5]

    @torch.no_grad()
    def _initialise(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d) and module.bias is not None:
                nn.init.kaiming_normal_(module.weight, a=NEGATIVE_SLOPE)
                module.bias.zero_()
        # Motion shows in the cost volume alone, so appearance must not drown it at first.
        for weight in self.projections.parameters():
            weight.mul_(0.1)
        # Every level doubles the flow before it, so it has to start close to zero.
        self.decoder.head.weight.mul_(0.02)
        self.context.head.weight.mul_(0.02)


@torch.no_grad()
def _bilinear_upsampler(inputs: int, gain: float) -> nn.Conv2d:
    """Returns the layer whose result, times `gain`, makes `upsample_convex` almost bilinear."""
    layer = nn.Conv2d(inputs, 36, 3, padding=1)
    taps = torch.tensor([[0.27, 0.72, 0.01], [0.01, 0.72, 0.27]]).log()
    layer.weight.mul_(0.1)
    layer.bias = nn.Parameter((taps[:, None, :, None] + taps[None, :, None, :]).flatten() / gain)
    return layer


@torch.jit.script_if_tracing  # A trace would fix the device.
def _zero_flow(frames: Tensor) -> Tensor:
    return widen(torch.zeros_like(frames.chunk(2)[0][:, :2, :1, :1]))


def _high_pass(flow: Tensor) -> Tensor:
    """Returns the flow minus its local mean at three scales.

    The decoder sees this instead of the flow, so what it learns holds at any overall speed.
    """
    differences = [
        flow - F.avg_pool2d(flow, window, stride=1, padding=window // 2, count_include_pad=False)
        for window in [3, 7, 15]
    ]
    return torch.cat(differences, dim=1)
