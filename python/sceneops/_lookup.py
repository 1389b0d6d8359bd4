"""RAFT's correlation lookup, from a stored pyramid or on demand."""

import torch
from torch import Tensor

import sceneops._library  # noqa: F401 - It defines the operators.
from sceneops._numbers import takes_numbers

__all__ = ["correlation_pyramid", "feature_lookup", "feature_pyramid", "pyramid_lookup"]


@takes_numbers
def correlation_pyramid(
    first: Tensor, second: Tensor, levels: int = 4, stereo: bool = False
) -> Tensor:
    """Scores every pixel of `first` against every pixel of each level of `second`.

    A score is a dot product over the square root of C. The result grows with the square of the
    area, which `feature_lookup` avoids.

    Args:
        first: (B, C, H, W) features.
        second: (B, C, H2, W2) features of the same dtype and device.
        levels: The number of levels. Each averages 2x2 pixels of the one before.
        stereo: Whether a pixel is scored only against its own row. H2 is then H, and levels average
            pairs along the width.

    Returns:
        (B, H, W, S) scores for `pyramid_lookup`: the levels one after another, each row by row.
        Padding brings S to a multiple of 16.
    """
    output: Tensor = torch.ops.sceneops.correlation_pyramid(first, second, levels, stereo)
    return output


@takes_numbers
def pyramid_lookup(
    pyramid: Tensor, coords: Tensor, size: list[int], levels: int = 4, radius: int = 4
) -> Tensor:
    """Reads a window of scores around a position, bilinearly, for each pixel and level.

    Scores outside a level count as zero, as do all those of a position that is not finite.

    Args:
        pyramid: The result of `correlation_pyramid`.
        coords: (B, 2, H, W) positions in the second map, x and then y. Pixel centres are integers.
            Keep them float32 beside half scores. Stereo needs only x.
        size: The second map's (H2, W2), or for stereo (W2,).
        levels: Those of the pyramid.
        radius: A window has n = 2 * radius + 1 samples a side.

    Returns:
        (B, levels * n * n, H, W) samples in the dtype of `pyramid`, or (B, levels * n, H, W) for
        stereo. Within a level, the x offset is the slower index.
    """
    output: Tensor = torch.ops.sceneops.pyramid_lookup(pyramid, coords, size, levels, radius)
    return output


@takes_numbers
def feature_pyramid(second: Tensor, levels: int = 4, stereo: bool = False) -> Tensor:
    """Pools (B, C, H2, W2) features into the levels that `feature_lookup` reads.

    Returns:
        (B, S, C) features, or (B, H2, S, C) for stereo. `correlation_pyramid` explains S, `levels`
        and `stereo`.
    """
    output: Tensor = torch.ops.sceneops.feature_pyramid(second, levels, stereo)
    return output


@takes_numbers
def feature_lookup(
    first: Tensor,
    features: Tensor,
    coords: Tensor,
    size: list[int],
    levels: int = 4,
    radius: int = 4,
) -> Tensor:
    """Gives what `pyramid_lookup` does, but computes just the scores that it needs.

    Args:
        first: (B, C, H, W) features. Unless they are channels-last, each call copies them.
        features: The `feature_pyramid` of the second map.
        coords: As in `pyramid_lookup`, like the remaining arguments.
        size: The second map's (H2, W2), or for stereo (W2,).
        levels: Those of `features`.
        radius: The number of samples on each side of a position.
    """
    output: Tensor = torch.ops.sceneops.feature_lookup(
        first, features, coords, size, levels, radius
    )
    return output
