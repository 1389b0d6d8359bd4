"""One optimisation step, from drawing a batch to updating the weights."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..narrow import NarrowPWCNet
from .camera import photograph
from .loss import multiscale_loss
from .scenes import SceneRenderer

_MAX_GRADIENT_NORM = 1.0


class BatchShape(NamedTuple):
    """The number of frame pairs in a batch, and their size in pixels."""

    pairs: int
    height: int
    width: int


class Trainer:
    """Trains a model with AdamW on rendered scenes. On CUDA a step never synchronises.

    Args:
        model: The network, on the renderer's device.
        renderer: The source of the batches.
        shapes: The batch shapes, which are used in turn.
        use_graphs: Whether to capture each shape's forward and backward pass in a CUDA graph.
    """

    def __init__(
        self,
        model: NarrowPWCNet,
        renderer: SceneRenderer,
        shapes: Sequence[BatchShape],
        use_graphs: bool,
    ) -> None:
        self.steps = 0
        self._model = model
        self._renderer = renderer
        self._gradients = _share_gradient_buffer(model)
        self._loss_sum = self._gradients.new_zeros(())
        self._steps_reported = 0
        self._optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.99), fused=True)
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
        self._optimiser.param_groups[0]["lr"] = learning_rate
        self._optimiser.step()
        self.steps += 1

    def take_mean_loss(self) -> float:
        """Returns this rank's mean loss since the last call. On CUDA it synchronises."""
        mean = self._loss_sum.item() / max(self.steps - self._steps_reported, 1)
        self._loss_sum.zero_()
        self._steps_reported = self.steps
        return mean

    def _compute_gradients(self, shape: BatchShape) -> None:
        frames, truth = self._renderer.render(*shape)
        frames = photograph(frames, self._renderer.draw)
        # Autocast's cache of converted weights does not mix with graph capture.
        with torch.autocast("cuda", torch.bfloat16, enabled=frames.is_cuda, cache_enabled=False):
            flows = self._model.estimate(frames)
        loss = multiscale_loss(flows, truth)
        self._gradients.zero_()
        loss.backward()
        self._loss_sum += loss.detach()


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
