"""How far training has come, and the learning rate at that point."""

import time

import torch
import torch.distributed as dist

_WARM_UP_END = 0.03
_DECAY_START = 0.35


class Budget:
    """The length of a training run: `steps` or, if that is None, `minutes` from now.

    `device` is where the ranks of a distributed run exchange their progress.
    """

    def __init__(self, minutes: float, steps: int | None, device: torch.device) -> None:
        self._seconds = 60 * minutes
        self._steps = steps
        self._device = device
        self._start = time.monotonic()

    def elapsed_seconds(self) -> float:
        """Returns the wall-clock time since the budget was created."""
        return time.monotonic() - self._start

    def fraction_spent(self, steps_done: int) -> float:
        """Returns the progress, which is 1 or more once the budget is spent.

        In a distributed run every rank must call this at every step, and gets the same answer.
        """
        if self._steps is not None:
            return steps_done / self._steps
        fraction = self.elapsed_seconds() / self._seconds
        if not dist.is_initialized():
            return fraction
        # By their own clocks, ranks would take different rates and stop at different steps.
        shared = torch.tensor(fraction, device=self._device)
        dist.broadcast(shared, src=0)
        return shared.item()


def learning_rate(peak: float, fraction_spent: float) -> float:
    """Returns the rate at this point: a linear warm-up, `peak`, and then a linear decay to zero."""
    rising = 0.01 + fraction_spent / _WARM_UP_END
    falling = (1 - fraction_spent) / (1 - _DECAY_START)
    return peak * min(rising, 1.0, falling)
