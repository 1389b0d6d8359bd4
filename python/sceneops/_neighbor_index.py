"""A kept search structure for point clouds."""

from typing import Any

import torch
from torch import Tensor, nn

import sceneops._library  # noqa: F401 - It defines the operators.
from sceneops._numbers import takes_numbers


@takes_numbers
def _knn(
    query: Tensor, bits: Tensor, tree: Tensor, k: int, lengths: Tensor | None, norm: int
) -> tuple[Tensor, Tensor]:
    found: tuple[Tensor, Tensor] = torch.ops.sceneops._indexed_knn(
        query, bits, tree, k, lengths, norm
    )
    return found


@takes_numbers
def _ball_query(
    query: Tensor,
    bits: Tensor,
    tree: Tensor,
    radius: float,
    k: int,
    lengths: Tensor | None,
    min_radius: float,
) -> tuple[Tensor, Tensor]:
    found: tuple[Tensor, Tensor] = torch.ops.sceneops._indexed_ball_query(
        query, bits, tree, radius, k, lengths, min_radius
    )
    return found


class NeighborIndex(nn.Module):
    """A copy of some points with their search structure, for many searches in them.

    Its two buffers move, save and export with a model. They are integers, so casting the model
    leaves the index as it is. Only the queries get gradients.

    Args:
        points: (B, N, D) clouds, which take (B, M, D) queries; or one cloud of (N, D), which takes
            (..., D). D is at most 3.
        lengths: (B,) numbers of points in the clouds, as in `knn`.
    """

    bits: Tensor
    tree: Tensor

    def __init__(self, points: Tensor, lengths: Tensor | None = None) -> None:
        super().__init__()
        bits, tree = torch.ops.sceneops._neighbor_index(points, lengths)
        self.register_buffer("bits", bits)
        self.register_buffer("tree", tree)

    def forward(self, query: Tensor, k: int = 1) -> tuple[Tensor, Tensor]:
        """Returns `knn(query, k)`."""
        return self.knn(query, k, None, 2)

    @torch.jit.export
    def knn(
        self, query: Tensor, k: int, query_lengths: Tensor | None = None, norm: int = 2
    ) -> tuple[Tensor, Tensor]:
        """Returns the `(dist, idx)` of `sceneops.knn`, bit for bit, with k in place of D."""
        return _knn(query, self.bits, self.tree, k, query_lengths, norm)

    @torch.jit.export
    def ball_query(
        self,
        query: Tensor,
        radius: float,
        k: int,
        query_lengths: Tensor | None = None,
        min_radius: float = 0.0,
    ) -> tuple[Tensor, Tensor]:
        """Returns the `(dist, idx)` of `sceneops.ball_query`, likewise."""
        return _ball_query(query, self.bits, self.tree, radius, k, query_lengths, min_radius)

    def extra_repr(self) -> str:
        """Gives the points' shape for `print(module)`."""
        return f"shape={tuple(self.bits.shape)}"

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *arguments: Any
    ) -> None:
        """Takes an index of any size, and only a whole one."""
        *_, errors = arguments
        bits, tree = (state_dict.get(prefix + name) for name in ("bits", "tree"))
        if bits is not None or tree is not None:
            try:
                if bits is None or tree is None:
                    raise ValueError("bits and tree must be loaded together")
                # A search for nothing checks the two against each other.
                _knn(bits[..., :0, :].float().cpu(), bits.cpu(), tree.cpu(), 0, None, 2)
            except (IndexError, TypeError, ValueError) as error:
                errors.append(f"{prefix}bits and {prefix}tree are no index: {error}")
                return
            if (bits.shape, bits.dtype) != (self.bits.shape, self.bits.dtype):
                self.bits = torch.empty_like(bits, device=self.bits.device)
                self.tree = torch.empty_like(tree, device=self.tree.device)
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        self.tree = self.tree.clone()  # A tree that was written to would make searches wait.
