"""What the wrappers of torchvision's RetinaNet and R-CNNs share: settings, and loading weights."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..checkpoint import read_setting, write_settings
from .batch_norms import get_epsilon, infer_epsilon, set_epsilon


class Wrapper(nn.Module):
    """A detector on the `backbone` of a torchvision network, which can infer its epsilon."""

    if TYPE_CHECKING:  # TorchScript would take it for an attribute's type.
        backbone: nn.Module
    _takes_loaded_epsilon = False
    _image_inputs = {"images": "RGB"}  # noqa: RUF012 - TorchScript knows no ClassVar.
    _output_names = ("boxes", "scores", "labels", "count")

    def _has_cocos_classes(self, state_dict: Mapping[str, Any], prefix: str) -> bool:
        raise NotImplementedError

    def _adopt_sizes(self, transform: Any) -> None:
        self.min_size, self.max_size = int(transform.min_size[-1]), int(transform.max_size)
        self.size_divisible = int(transform.size_divisible)
        # torchvision's is (width, height).
        self.fixed_size = None if transform.fixed_size is None else list(transform.fixed_size)[::-1]

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Loads weights as `torch.nn.Module.load_state_dict` does.

        It may also set the batch norms' epsilon, as the class's `epsilon` argument describes. If
        loading fails, the epsilon stays as it was.

        Raises:
            ValueError: The epsilon is to come from the weights, but they do not determine it.
        """
        epsilon = get_epsilon(self.backbone)
        try:
            return super().load_state_dict(state_dict, strict, assign)
        except RuntimeError:
            if epsilon is not None:
                set_epsilon(self.backbone, epsilon)
            raise

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if (epsilon := get_epsilon(self.backbone)) is not None:
            write_settings(destination, prefix, epsilon=float(epsilon))

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *arguments: Any
    ) -> None:
        if self._takes_loaded_epsilon:
            epsilon = read_setting(local_metadata, "epsilon")
            if epsilon is None:
                is_coco = self._has_cocos_classes(state_dict, prefix)
                epsilon = infer_epsilon(state_dict, prefix, is_coco)
            if epsilon is not None:
                set_epsilon(self.backbone, epsilon)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *arguments)


def check_epsilon(owner: str, epsilon: float | None) -> None:
    """Raises `ValueError` unless it is None or suits a batch norm. `owner` starts the message."""
    if epsilon is not None and not 0 <= epsilon < math.inf:
        raise ValueError(f"{owner}: expected epsilon to be 0 or more, got {epsilon}")


def positive(owner: str, settings: dict[str, Any], name: str) -> int:
    """Returns the named setting, or raises `ValueError` unless it is a positive integer."""
    value = settings[name]
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{owner}: expected {name} to be a positive integer, got {value!r}")
    return int(value)


def cell_anchors_of(generator: Any, device: torch.device) -> Tensor:
    """Returns the (levels, A, 4) anchors of an `AnchorGenerator`, centred on the origin."""
    cells = torch.stack(generator.cell_anchors).to(device)
    # As integers they stay exact when the model is cast to a half type.
    return cells.long() if cells.equal(cells.round()) else cells
