"""One optimisation step, from drawing a batch to updating the weights."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from ..matches import thumbnails
from ..narrow import NarrowPWCNet
from ..resizing import resize_flow
from .camera import photograph
from .loss import matching_loss, multiscale_loss
from .muon import Muon
from .sampling import Sampler
from .scenes import SceneRenderer

_MAX_GRADIENT_NORM = 1.0
_MUON_RATE = 5.0  # As a multiple of AdamW's.
_SLOWEST_THUMBNAIL = 8.0  # In pixels. Slower motion is left to the pyramid.


class BatchShape(NamedTuple):
    """The number of frame pairs in a batch, and their size in pixels."""

    pairs: int
    height: int
    width: int


class Trainer:
    """Trains a model on rendered scenes. On CUDA a step never synchronises.

    Args:
        model: A network with a matching stage, on the renderer's device.
        renderer: The source of the batches.
        shapes: The batch shapes, which are used in turn.
        extra_pairs: The further pairs in each batch that only the matching stage sees. They are
            cheap, since they are rendered at the thumbnails' size.
        use_graphs: Whether to capture each shape's forward and backward pass in a CUDA graph.
    """

    def __init__(
        self,
        model: NarrowPWCNet,
        renderer: SceneRenderer,
        shapes: Sequence[BatchShape],
        extra_pairs: int,
        use_graphs: bool,
    ) -> None:
        self.steps = 0
        self._model = model
        self._renderer = renderer
        self._gradients = _share_gradient_buffer(model)
        self._loss_sum = self._gradients.new_zeros(())
        self._steps_reported = 0
        self._extra_pairs = extra_pairs
        hidden, others = _split_parameters(model)
        self._muon = Muon(hidden)
        self._adam = torch.optim.AdamW(others, betas=(0.9, 0.99), fused=True)
        self._passes: list[Callable[[], None]] = [
            partial(self._compute_gradients, shape) for shape in shapes
        ]
        if use_graphs:
            self._passes = _capture(self._passes)
            self._loss_sum.zero_()

    def step(self, learning_rate: float) -> None:
        """Renders a batch and updates the weights, with gradients averaged over the ranks."""
        self._passes[self.steps % len(self._passes)]()
        if dist.is_initialized():
            dist.all_reduce(self._gradients)
            self._gradients /= dist.get_world_size()
        # Clipping turns a batch that overflowed into NaN; zeroing that keeps the weights finite.
        self._gradients *= (_MAX_GRADIENT_NORM / self._gradients.norm()).clamp(max=1.0)
        self._gradients.nan_to_num_(nan=0.0)
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.step()
        self._muon.step(_MUON_RATE * learning_rate)
        self.steps += 1

    def take_mean_loss(self) -> float:
        """Returns this rank's mean loss since the last call. On CUDA it synchronises."""
        mean = self._loss_sum.item() / max(self.steps - self._steps_reported, 1)
        self._loss_sum.zero_()
        self._steps_reported = self.steps
        return mean

    def _compute_gradients(self, shape: BatchShape) -> None:
        render, draw = self._renderer.render, self._renderer.draw
        main = render(*shape, shiny=0.3)
        frames = photograph(main.frames, draw)
        small = thumbnails(frames)
        height, width = small.shape[2:]
        extra = render(self._extra_pairs, height, width, slowest=_SLOWEST_THUMBNAIL, shiny=0.7)
        halves = zip(
            small.chunk(2), thumbnails(photograph(extra.frames, draw)).chunk(2), strict=True
        )
        small = torch.cat([part for half in halves for part in half])
        errors = [_random_errors(draw, shape, stride) for stride in (16, 8, 4)]
        # Autocast's cache of converted weights does not mix with graph capture.
        with torch.autocast("cuda", torch.bfloat16, enabled=frames.is_cuda, cache_enabled=False):
            coarse, scores = self._model.match(small)
            fine = self._model.refine(frames, coarse[-1][: shape.pairs], errors=errors)
        truth = torch.cat([resize_flow(x.flow, coarse[0]) for x in (main, extra)])
        visible = torch.cat(
            [F.interpolate(x.visible, truth.shape[2:], mode="bilinear") for x in (main, extra)]
        )
        loss = matching_loss(coarse, scores, truth, visible) + multiscale_loss(fine, main.flow)
        self._gradients.zero_()
        loss.backward()
        self._loss_sum += loss.detach()


def _random_errors(draw: Sampler, shape: BatchShape, stride: int) -> Tensor:
    """Returns patches of wrong flow for some pairs, at a quarter of one level's size.

    Coarser levels leave few errors in rendered scenes, but do in large frames of real ones.
    """
    size = shape.height // (4 * stride), shape.width // (4 * stride)
    noise = draw.normal(1.0, shape.pairs, 3, size[0] // 3 + 2, size[1] // 3 + 2)
    noise = F.interpolate(noise, size, mode="bicubic")
    length = draw.chance(0.3, shape.pairs, 1, 1, 1) * draw.log_uniform(
        0.3, 2.0, shape.pairs, 1, 1, 1
    )
    return length / 4 * noise[:, :2] * (2 * noise[:, 2:] - 0.5).clamp(0, 1)


def _split_parameters(model: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the hidden layers' weights, and the parameters that do not suit Muon."""
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, x in model.named_parameters():
        is_hidden = name.endswith("conv.weight") and x.size(1) > 3
        (hidden if is_hidden else others).append(x)
    return hidden, others


def _share_gradient_buffer(model: nn.Module) -> Tensor:
    """Makes every `.grad` a view of one tensor, which all graphs fill and one call reduces."""
    parameters = list(model.parameters())
    sizes = [parameter.numel() for parameter in parameters]
    buffer = parameters[0].new_zeros(sum(sizes))
    for parameter, part in zip(parameters, buffer.split(sizes), strict=True):
        # The fused optimiser needs a gradient to have its parameter's strides.
        parameter.grad = part.as_strided(parameter.shape, parameter.stride())
    return buffer


def _capture(functions: Sequence[Callable[[], None]]) -> list[Callable[[], None]]:
    """Records each function in a CUDA graph and returns the calls that replay them."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    replays: list[Callable[[], None]] = []
    for function in functions:
        with torch.cuda.stream(stream):
            for _ in range(2):  # cuDNN plans and kernels load on first use, which capture forbids.
                function()
        graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog thread queries events, which the default mode would count as an error.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            function()
        replays.append(graph.replay)
    torch.cuda.current_stream().wait_stream(stream)
    return replays
