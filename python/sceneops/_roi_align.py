"""RoIAlign: pools regions of a feature map into fixed grids of bins."""

import torch
from torch import Tensor

from sceneops._numbers import takes_numbers


@takes_numbers
def roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Divides each roi into bins, and averages bilinear samples of `input` within each bin.

    A sample more than one pixel outside the map counts as zero. A roi that is not finite, or whose
    image index is out of range, gives zeros. Only `input` gets a gradient.

    Args:
        input: (N, C, H, W) features.
        rois: (K, 5) rows of image index, x1, y1, x2, y2, in the dtype of `input`, or in float32
            beside a half type.
        spatial_scale: Turns the rois' coordinates into pixels of `input`.
        pooled_height: The number of bins down a roi.
        pooled_width: The number of bins across a roi.
        sampling_ratio: The samples along each side of a bin. If not positive, the side's length
            in pixels, rounded up.
        aligned: If true, pixel centres lie at 0.5, 1.5 and so on. If false they lie on integers,
            and a roi is at least one pixel wide and high.

    Returns:
        A contiguous (K, C, pooled_height, pooled_width) tensor in the dtype of `input`.
    """
    return torch.ops.sceneops.roi_align(
        input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned
    )


@takes_numbers
def roi_align_max(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """`roi_align` with the largest of each bin's samples in place of their mean.

    NaN samples are skipped, and the first of equal ones gets the gradient. On CUDA the gradient
    repeats bit for bit only under `torch.use_deterministic_algorithms(True)`.
    """
    return torch.ops.sceneops.roi_align_max(
        input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned
    )
