"""The matching stage, which finds motion of any length in thumbnails of the frames."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import COST_CHANNELS, GAIN_CHANNELS, centre, concatenate
from .matches import CONTROL_CHANNELS, CUE_CHANNELS, motion_cues, update_flow

WIDTH = 128


class Layer(nn.Module):
    """A padded convolution, a residual and a ReLU. `merges` says that the residual is half-size."""

    def __init__(
        self, inputs: int, outputs: int, size: int = 3, stride: int = 1, merges: bool = False
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2)
        self.merges = merges

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Maps (N, inputs, H, W) to (N, outputs, H / stride, W / stride)."""
        x = self.conv(x)
        if residual is not None:
            if self.merges:
                residual = F.interpolate(residual, scale_factor=2.0).type_as(x)
            x = x + residual
        return x.relu_()


class Hourglass(nn.Module):
    """A U-Net over three scales, whose result has the shape of its input."""

    def __init__(self) -> None:
        super().__init__()
        self.to_half, self.to_quarter = (Layer(WIDTH, WIDTH, stride=2) for _ in range(2))
        self.at_half, self.at_quarter = (Layer(WIDTH, WIDTH) for _ in range(2))
        self.from_half, self.from_quarter = (Layer(WIDTH, WIDTH, merges=True) for _ in range(2))
        self.last = Layer(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        """Takes (N, 128, H, W) features, with H and W multiples of 4."""
        half = self.to_half(x)
        quarter = self.to_quarter(half)
        half = self.from_quarter(half, self.at_quarter(quarter, quarter))
        return self.last(self.from_half(x, self.at_half(half, half)), x)


class Encoder(nn.Module):
    """Features at 1/8 size, which combine three scales."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.to_quarter = Layer(3, 32, 5, stride=2), Layer(32, 64, stride=2)
        self.first, self.second = Layer(64, 64), Layer(64, 64)
        self.to_eighth, self.third = Layer(64, WIDTH, stride=2), Layer(WIDTH, WIDTH)
        self.hourglass = Hourglass()

    def forward(self, x: Tensor) -> Tensor:
        """Maps (N, 3, H, W) thumbnails to (N, 128, H / 8, W / 8)."""
        x = self.to_quarter(self.stem(x))
        x = self.to_eighth(self.second(self.first(x), x))
        return self.hourglass(self.third(x, x))


class Matcher(nn.Module):
    """The layers of `NarrowPWCNet.match`, which runs `update` for a number of `passes`."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.describe = nn.Conv2d(WIDTH, WIDTH, 1)
        self.context = Layer(WIDTH, WIDTH, 1)
        self.read = Layer(WIDTH + COST_CHANNELS + CUE_CHANNELS + GAIN_CHANNELS, WIDTH)
        self.hourglass = Hourglass()
        self.head = nn.Conv2d(WIDTH, CONTROL_CHANNELS, 3, padding=1)
        self.passes = 2  # A third takes 0.12 ms on an H200, and gains under 1% on rendered pairs.
        self.control_gain = 0.2  # Like `NarrowPWCNet.update_gain`.
        self._initialise()

    def forward(self, thumbnails: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Describes the (2N, 3, H, W) result of `matches.thumbnails`, at 1/8 of its size.

        Returns:
            The centred features of the N first thumbnails, those of the N second ones, and the
            first ones' context for `update`.
        """
        encoded = self.encoder(thumbnails)
        features1, features2 = centre(self.describe(encoded))
        return features1, features2, self.context(encoded.chunk(2)[0])

    def update(
        self,
        flow: Tensor,
        hidden: Tensor,
        cost: Tensor,
        gains: Tensor,
        matches: Tensor,
        context: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Returns the next pass's flow and hidden state, given the cost and gains around `flow`."""
        inputs = concatenate([hidden, cost, motion_cues(flow, matches), gains], like=hidden)
        hidden = self.hourglass(self.read(inputs, context))
        return update_flow(flow, matches, self.head(hidden) * self.control_gain), hidden

    @torch.no_grad()
    def _initialise(self) -> None:
        for name, module in self.named_modules():
            if isinstance(module, nn.Conv2d) and module.bias is not None:
                # Without normalisation, the sums would otherwise grow from layer to layer.
                gain = 0.5 if "hourglass" in name or name.startswith("read") else 1.0
                nn.init.kaiming_normal_(module.weight).mul_(gain)
                module.bias.zero_()
        # It starts as a smoothing over some cells, with the matches shut out.
        self.head.weight.mul_(0.3)
        assert self.head.bias is not None
        self.head.bias[2], self.head.bias[5] = -3 / self.control_gain, -0.7 / self.control_gain
