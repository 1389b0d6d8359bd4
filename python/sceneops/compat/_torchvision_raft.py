"""The correlation block of torchvision's RAFT."""

import torch
from torch import Tensor, nn

from sceneops._lookup_block import build_block, look_up


class CorrBlock(nn.Module):
    """torchvision's correlation block, for maps of any size.

    It stores the scores if they take at most 3 GiB, and otherwise computes them on demand. Like the
    original it holds one pair of maps at a time, so threads must not share it.

    Args:
        num_levels: The number of levels.
        radius: A window has n = 2 * radius + 1 samples a side.
    """

    def __init__(self, *, num_levels: int = 4, radius: int = 4) -> None:
        super().__init__()
        self.num_levels, self.radius = num_levels, radius
        self.out_channels = num_levels * (2 * radius + 1) ** 2
        self.corr_pyramid = [torch.zeros(0)]  # TorchScript cannot tell the type of an empty list.

    # These two also serve on torchvision's own class, and so use only its attributes.

    def build_pyramid(self, fmap1: Tensor, fmap2: Tensor) -> None:
        """Takes the (B, C, H, W) features of two frames, in place of any earlier ones."""
        self.corr_pyramid = [fmap1.new_empty([0])]  # The old pyramid's memory can serve the new.
        table, first, size = build_block(fmap1, fmap2, self.num_levels, False, "auto")
        self.corr_pyramid = [table, first, size]

    def index_pyramid(self, centroids_coords: Tensor) -> Tensor:
        """Returns (B, out_channels, H, W) samples around (B, 2, H, W) positions."""
        if len(self.corr_pyramid) != 3:
            raise ValueError("CorrBlock: build_pyramid must come before index_pyramid")
        block = self.corr_pyramid[0], self.corr_pyramid[1], self.corr_pyramid[2]
        return look_up(block, centroids_coords, self.num_levels, self.radius)

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return f"num_levels={self.num_levels}, radius={self.radius}"
