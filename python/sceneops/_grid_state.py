"""Saves, loads and checks the geometry of a grid."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sceneops._hash_checkpoints import Load, is_sealed
from sceneops._hash_module import ASHModule


class GridState(ASHModule):
    """The base class of the grids that keeps their geometry in the state dict.

    The operators take `cell_size` and `origin` as numbers. The buffer `geometry` holds a copy of
    them, so that loading the state of a grid with another geometry is detected.
    """

    if TYPE_CHECKING:
        embeddings: nn.Parameter
        geometry: Tensor
        cell_size: float
        origin: list[float]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("cell_size", "origin") and "geometry" in self._buffers:
            self._store_geometry()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "geometry" not in self._buffers:  # Format version 1.
            self._store_geometry()

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        had_no_values = self.geometry.is_meta
        super()._apply(*arguments, **options)
        if had_no_values:  # As after `to_empty`.
            self._store_geometry()
        return self

    def _store_geometry(self) -> None:
        self.register_buffer("geometry", self._geometry_bits(self.embeddings.device))

    def _geometry_bits(self, device: torch.device) -> Tensor:
        numbers = torch.tensor([self.cell_size, *self.origin], dtype=torch.float64, device="cpu")
        return numbers.view(torch.int64).to(device, copy=True)

    def _rows(self) -> list[Tensor]:
        return [self.embeddings]

    def _stored_geometry(self) -> Tensor:
        if not torch.jit.is_scripting():  # Saves a microsecond in nn.Module.__getattr__.
            held: dict[str, Any] = self._buffers
            return held["geometry"]
        return self.geometry

    def _check_geometry(self) -> None:
        if not torch.compiler.is_compiling():
            torch.ops.sceneops._check_stored_geometry(
                self._stored_geometry(), self.cell_size, self.origin
            )

    def _check_entries(self, load: Load) -> None:
        entries = load.entries()
        if "geometry" in entries:
            try:
                torch.ops.sceneops._check_stored_geometry(
                    entries["geometry"], self.cell_size, self.origin
                )
            except (RuntimeError, TypeError, ValueError) as error:
                load.refuse(str(error))
        elif "embeddings" in entries and not is_sealed(entries.get("engine.meta")):
            # Format version 1 does not record the geometry, so assume this grid's.
            device = getattr(entries["embeddings"], "device", self.device)
            load.state_dict[f"{load.prefix}geometry"] = self._geometry_bits(device)
