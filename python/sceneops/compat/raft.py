"""Drop-in replacements for the correlation blocks of RAFT and RAFT-Stereo.

TorchScript compiles these classes, and so none can inherit from another.
"""

from torch import Tensor

from sceneops._lookup_block import build_block, look_up

__all__ = [
    "AlternateCorrBlock",
    "CorrBlock",
    "CorrBlock1D",
    "CorrBlockFast1D",
    "PytorchAlternateCorrBlock1D",
]


class CorrBlock:
    """RAFT's block, which is built for a pair of maps and then called once for each update.

    Args:
        fmap1: (B, C, H, W) features of the first frame.
        fmap2: (B, C, H2, W2) features of the second.
        num_levels: The number of levels.
        radius: A window has n = 2 * radius + 1 samples a side.
        method: "stored" keeps all scores, and "on_demand" computes those that a call needs. "auto"
            stores them if they take at most 3 GiB.
    """

    def __init__(
        self,
        fmap1: Tensor,
        fmap2: Tensor,
        num_levels: int = 4,
        radius: int = 4,
        method: str = "auto",
    ) -> None:
        self.num_levels, self.radius = num_levels, radius
        self._block = build_block(fmap1, fmap2, num_levels, False, method)

    def __call__(self, coords: Tensor) -> Tensor:
        """Returns (B, num_levels * n * n, H, W) samples around (B, 2, H, W) positions."""
        return look_up(self._block, coords, self.num_levels, self.radius)


class AlternateCorrBlock:
    """`CorrBlock` with `method="on_demand"`, whose memory is linear in the image."""

    def __init__(self, fmap1: Tensor, fmap2: Tensor, num_levels: int = 4, radius: int = 4) -> None:
        self.num_levels, self.radius = num_levels, radius
        self._block = build_block(fmap1, fmap2, num_levels, False, "on_demand")

    def __call__(self, coords: Tensor) -> Tensor:
        """Returns what `CorrBlock` does."""
        return look_up(self._block, coords, self.num_levels, self.radius)


class CorrBlock1D:
    """RAFT-Stereo's block, which scores a pixel only against its own row.

    It takes the arguments of `CorrBlock`. The maps have one height, but their widths may differ.
    """

    def __init__(
        self,
        fmap1: Tensor,
        fmap2: Tensor,
        num_levels: int = 4,
        radius: int = 4,
        method: str = "auto",
    ) -> None:
        self.num_levels, self.radius = num_levels, radius
        self._block = build_block(fmap1, fmap2, num_levels, True, method)

    def __call__(self, coords: Tensor) -> Tensor:
        """Returns (B, num_levels * n, H, W) samples around the x in channel 0 of `coords`."""
        return look_up(self._block, coords, self.num_levels, self.radius)


CorrBlockFast1D = PytorchAlternateCorrBlock1D = CorrBlock1D
