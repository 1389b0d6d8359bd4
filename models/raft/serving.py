"""The form in which RAFT is served: the same function, in far fewer kernels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops._convolution import FusedConv2d, join_channels, with_weight
from sceneops._lookup import feature_pyramid
from sceneops._lookup_block import most_stored_bytes

from .frames import prepare_frames, upsample_served
from .fused_encoder import FusedEncoder

_FRAME_CHANNELS = 4
# cuDNN is quickest with multiples of these many channels.
_SAMPLE_MULTIPLE, _STATE_MULTIPLE = 16, 64


class ServedRAFT(nn.Module):
    """An inference-only copy of a `RAFT`, with features in `dtype`. The flow stays float32."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self._image_inputs, self._output_names = model._image_inputs, model._output_names
        self.updates, self.levels, self.radius = model.updates, model.levels, model.radius
        self.hidden_channels, self.frame_channels = model.hidden_channels, _FRAME_CHANNELS
        self.most_stored_bytes, self.dtype = most_stored_bytes(), dtype
        self.feature_encoder = FusedEncoder(model.feature_encoder, dtype, _FRAME_CHANNELS)
        self.context_encoder = FusedEncoder(model.context_encoder, dtype, _FRAME_CHANNELS)

        block = model.update_block
        self.motion = _MotionEncoder(block.motion_encoder, model.hidden_channels, dtype)
        units = list(block.recurrent_block.children())
        self.units: Any = nn.ModuleList(
            _GRU(unit, self.motion, unit is not units[-1], dtype) for unit in units
        )
        head = block.flow_head
        self.head = nn.Sequential(
            FusedConv2d(head.conv1, dtype=dtype, negative_slope=0),
            FusedConv2d(head.conv2, dtype=dtype, float_result=True),
        )
        self.mask = None if model.mask_predictor is None else _mask(model.mask_predictor, dtype)

    def forward(self, frame1: Tensor, frame2: Tensor) -> Tensor:
        """Returns what `RAFT.forward` does."""
        frames, in_range = prepare_frames(frame1, frame2, self.frame_channels, self.dtype)
        first, second = self.feature_encoder(frames).chunk(2)
        context = self.context_encoder(frames.chunk(2)[0])
        hidden = context[:, : self.hidden_channels].tanh()
        context = context[:, self.hidden_channels :].relu()
        constants = [unit.context(context) for unit in self.units]
        features = feature_pyramid(second, self.levels)
        scores = torch.ops.sceneops._scores_if_small(
            first, features, self.levels, self.most_stored_bytes
        )

        flow = torch.zeros_like(first[:, :2], dtype=torch.float32)
        for _ in range(self.updates):
            samples = torch.ops.sceneops._lookup_flow(
                first, features, scores, flow, self.levels, self.radius, self.motion.sample_channels
            )
            hidden = self.motion(samples, flow, hidden)
            for index, unit in enumerate(self.units):
                hidden = unit(hidden, constants[index])
            flow = flow + self.head(hidden)
        logits = None if self.mask is None else self.mask(hidden)
        return upsample_served(flow, logits, frame1, in_range)


class _MotionEncoder(nn.Module):
    """Gives the GRU's state: motion features, `spare` zeros, the flow, and the hidden state."""

    bias: Tensor

    def __init__(self, encoder: Any, hidden_channels: int, dtype: torch.dtype) -> None:
        super().__init__()
        first, last = encoder.convcorr1[0], encoder.conv[0]
        self.dtype = dtype
        self.sample_channels = first.in_channels + -first.in_channels % _SAMPLE_MULTIPLE
        self.motion_channels = last.out_channels
        self.spare = -(encoder.out_channels + hidden_channels) % _STATE_MULTIPLE

        def layer(conv: nn.Conv2d, **options: Any) -> FusedConv2d:
            return FusedConv2d(conv, dtype=dtype, negative_slope=0, **options)

        layers = [layer(first, in_channels=self.sample_channels)]
        if not isinstance(encoder.convcorr2, nn.Identity):
            layers.append(layer(encoder.convcorr2[0]))
        self.before_samples = nn.Sequential(*layers[:-1])
        self.of_samples = layers[-1]
        self.before_flow = layer(encoder.convflow1[0])
        self.of_flow = layer(encoder.convflow2[0])
        biases: Any = [self.of_samples.bias, self.of_flow.bias]
        self.register_buffer("bias", torch.cat(biases))
        self.last = layer(last, out_channels=last.out_channels + self.spare)

    def forward(self, samples: Tensor, flow: Tensor, hidden: Tensor) -> Tensor:
        products = [
            self.of_samples.product(self.before_samples(samples)),
            self.of_flow.product(self.before_flow(flow)),
        ]
        joined = join_channels(products, self.dtype, 1, self.bias, 0.0)
        return self.last(joined, None, [flow, hidden])


class _GRU(nn.Module):
    """torchvision's `ConvGRU`, which takes the hidden state, the context and the motion.

    The context is the same in every update, so its products are taken once, with the biases.
    """

    def __init__(
        self, unit: Any, motion: _MotionEncoder, keeps_input: bool, dtype: torch.dtype
    ) -> None:
        super().__init__()
        convs = unit.convz, unit.convr, unit.convq
        weight, width = torch.cat([x.weight for x in convs]), unit.convz.out_channels
        context_channels = weight.size(1) - width - motion.motion_channels - 2
        sizes = [width, context_channels, motion.motion_channels, 2]
        of_hidden, of_context, of_motion, of_flow = weight.split(sizes, dim=1)
        of_motion = F.pad(of_motion, (0, 0, 0, 0, 0, motion.spare))
        of_state = torch.cat([of_motion, of_flow, of_hidden], dim=1)

        def layer(weight: Tensor, bias: Tensor | None = None) -> FusedConv2d:
            return FusedConv2d(with_weight(unit.convz, weight, bias), dtype=dtype)

        self.context = layer(of_context, torch.cat([x.bias for x in convs]))
        self.gates, self.candidate = layer(of_state[: 2 * width]), layer(of_state[2 * width :])
        self.keeps_input = keeps_input

    def forward(self, state: Tensor, constants: Tensor) -> Tensor:
        gates = self.gates.product(state)
        reset = torch.ops.sceneops._gru_gate(state, gates, constants, None, True)
        candidate = self.candidate.product(reset)
        return torch.ops.sceneops._gru_gate(state, gates, constants, candidate, self.keeps_input)


def _mask(predictor: Any, dtype: torch.dtype) -> nn.Module:
    last, gain = predictor.conv, predictor.multiplier
    return nn.Sequential(
        FusedConv2d(predictor.convrelu[0], dtype=dtype, negative_slope=0),
        FusedConv2d(with_weight(last, gain * last.weight, gain * last.bias), dtype=dtype),
    )
