"""A narrow PWC-Net that trains in minutes."""

import io
import os
from pathlib import Path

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
    NEGATIVE_SLOPE,
    ContextNetwork,
    CostVolume,
    FeaturePyramid,
    FlowDecoder,
    Warp,
    concatenate,
    widen,
)
from .resizing import resize_flow, stack_frames
from .serving import ServedNarrowPWCNet

SHIPPED_WEIGHTS = Path(__file__).parent / "weights" / "narrow.pt"

# Multiples of 8, which tensor cores need.
_PYRAMID_WIDTHS = (32, 48, 64, 96, 96, 96)
_DECODER_WIDTHS = (96, 96, 64, 48, 32)
_CONTEXT_WIDTHS = (96, 96, 96, 64, 48, 32)
_APPEARANCE_CHANNELS = 32
_HIGH_PASS_CHANNELS = 7


class NarrowPWCNet(nn.Module):
    """A PWC-Net with a quarter of the parameters, which is called like `PWCNet`.

    It starts with random weights. `PWCNet.pretrained()` returns one with the shipped weights.

    Three changes make it quick to train. The cost volume holds cosine similarities, so it shows
    matches from the first step. Each level predicts a residual to the flow of the level before. And
    all levels share one decoder, so the coarse levels, which have too few pixels to train one,
    benefit from the fine ones.
    """

    __jit_unused_properties__ = ("_image_inputs",)

    _output_names = ("flow",)

    def __init__(self) -> None:
        super().__init__()
        self.pyramid = FeaturePyramid(_PYRAMID_WIDTHS)
        # Warped features are normalised afterwards, so a sample that is half outside still serves.
        self.warp = Warp(mask_threshold=0.5)
        self.cost_volume = CostVolume()
        self.projections = nn.ModuleList(
            nn.Conv2d(width, _APPEARANCE_CHANNELS, 1) for width in reversed(_PYRAMID_WIDTHS[1:])
        )
        self.decoder = FlowDecoder(
            COST_CHANNELS + _HIGH_PASS_CHANNELS + _APPEARANCE_CHANNELS, _DECODER_WIDTHS
        )
        self.context = ContextNetwork(self.decoder.outputs, _CONTEXT_WIDTHS)
        # Adam moves each of a head's thousands of weights at the full rate; undamped, one step
        # could shift the flow by a whole pixel of every level.
        self.update_gain = 0.2
        self._initialise()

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
        flows = self.estimate(frames, detach_levels=False)
        return resize_flow(nan_unless(in_range, flows[-1]), frame1)

    @property
    def _image_inputs(self) -> dict[str, str]:
        return {"frame1": "RGB", "frame2": "RGB"}

    def estimate(self, frames: Tensor, detach_levels: bool = True) -> list[Tensor]:
        """Returns the flow of every pyramid level, for a multi-scale training loss.

        Args:
            frames: (2N, 3, H, W) floating frames in 0..1: the N first frames, then the N second
                ones. H and W are multiples of 64.
            detach_levels: Whether to stop gradients from flowing into the previous level's flow.
                With a loss on each level, those gradients only add noise.

        Returns:
            Six (N, 2, h, w) flows: five at 1/64 to 1/4 size, and then the refined one at 1/4 size.
            Each is in pixels of its own resolution.
        """
        pyramid = self.pyramid((frames - 0.5) * 4.0)  # About unit variance.
        flow, hidden = _zero_flow(pyramid[0]), pyramid[0]
        flows: list[Tensor] = []
        for level, project in enumerate(self.projections):
            features1, features2 = pyramid[level].chunk(2)
            flow = resize_flow(flow.detach() if detach_levels else flow, features1)
            cost = self._cosines(features1, features2, flow)
            appearance = project(features1)
            inputs = concatenate([appearance, cost, _high_pass(flow)], like=appearance)
            update, hidden = self.decoder(inputs)
            flow = flow + widen(update) * self.update_gain
            flows.append(flow)
        flows.append(flow + widen(self.context(hidden)) * self.update_gain)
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
            return load_weights(cls(), weights).eval()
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
        return ServedNarrowPWCNet(self, dtype) if is_as_built(self, NarrowPWCNet) else self

    def _cosines(self, features1: Tensor, features2: Tensor, flow: Tensor) -> Tensor:
        # What all pixels have in common would push every cosine towards 1.
        mean = (features1.mean([2, 3], keepdim=True) + features2.mean([2, 3], keepdim=True)) / 2
        warped = self.warp(features2 - mean, flow, 1.0)
        return self.cost_volume(_unit_rms(features1 - mean), _unit_rms(warped))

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


@torch.jit.script_if_tracing  # A trace would fix the device.
def _zero_flow(features: Tensor) -> Tensor:
    return widen(torch.zeros_like(features.chunk(2)[0][:, :2]))


def _unit_rms(features: Tensor) -> Tensor:
    """Scales each pixel's features so that the mean product of two of them is their cosine."""
    wide = widen(features)
    return (wide * torch.rsqrt((wide * wide).mean(1, keepdim=True) + 1e-5)).type_as(features)


def _high_pass(flow: Tensor) -> Tensor:
    """Returns the flow minus its local mean at three scales, padded to seven channels.

    The decoder sees this instead of the flow, so what it learns holds at any overall speed.
    """
    differences = [
        flow - F.avg_pool2d(flow, window, stride=1, padding=window // 2, count_include_pad=False)
        for window in [3, 7, 15]
    ]
    return F.pad(torch.cat(differences, dim=1), [0, 0, 0, 0, 0, 1])
