"""RoIAlign: pools regions of a feature map into fixed grids of bins."""

import torch
from torch import Tensor

from sceneops._numbers import has_onnx_form, takes_numbers
from sceneops.onnx import _boxes as forms

__all__ = ["multiscale_roi_align", "roi_align", "roi_align_max"]


@has_onnx_form(forms.roi_align)
def roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Divides each region of interest (RoI) into bins, and averages bilinear samples in each bin.

    A sample more than one pixel outside the map counts as zero. An RoI that is not finite, or whose
    image index is out of range, gives zeros. Only `input` gets a gradient, and the call never
    synchronises with the GPU. `sceneops.compat.torchvision.roi_align` takes torchvision's
    arguments.

    Args:
        input: (N, C, H, W) features.
        rois: (K, 5) rows of image index, x1, y1, x2, y2. They have the dtype of `input`, or may be
            float32 if that is a half type.
        spatial_scale: The factor from the RoIs' coordinates to pixels of `input`, such as 1 / 16.
        pooled_height: The number of bins along y.
        pooled_width: The number of bins along x.
        sampling_ratio: The number of samples along each side of a bin. If it is not positive, the
            side's length in pixels, rounded up, is used.
        aligned: If True, pixel centres lie at 0.5, 1.5 and so on. If False they lie on integers,
            and an RoI is at least one pixel wide and high.

    Returns:
        A contiguous (K, C, pooled_height, pooled_width) tensor in the dtype of `input`.
    """
    return torch.ops.sceneops.roi_align(
        input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned
    )


@has_onnx_form(forms.multiscale_roi_align)
def multiscale_roi_align(
    levels: list[Tensor],
    rois: Tensor,
    spatial_scales: list[float],
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
) -> Tensor:
    """Pools each RoI, as `roi_align` does, from the level of a feature pyramid that suits its size.

    The level is torchvision's: `floor(canonical_level + log2(sqrt(area) / canonical_scale))`,
    clamped to -log2 of the first and the last scale, and counted from the first. Among several
    levels, an RoI whose area is negative or whose level is missing gives zeros. Only `levels` get
    gradients, and the call never synchronises with the GPU.

    Args:
        levels: Up to 8 maps of (N, C, H, W) features, the finest first. Only H and W may differ.
        rois: (K, 5) rows of image index, x1, y1, x2, y2, or (N, K, 4) boxes for each image. They
            have the dtype of `levels`, or may be float32 if that is a half type.
        spatial_scales: For each level, the factor from the RoIs' coordinates to its pixels.
        pooled_height: The number of bins along y.
        pooled_width: The number of bins along x.
        sampling_ratio: As in `roi_align`.
        aligned: As in `roi_align`.
        canonical_scale: The side of the smallest square that `canonical_level` takes.
        canonical_level: The level whose scale is 2 ** -canonical_level.

    Returns:
        A contiguous (K or N * K, C, pooled_height, pooled_width) tensor in the dtype of `levels`.
    """
    return torch.ops.sceneops.multiscale_roi_align(
        levels,
        rois,
        spatial_scales,
        pooled_height,
        pooled_width,
        sampling_ratio,
        aligned,
        canonical_scale,
        canonical_level,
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
    """Pools like `roi_align`, but takes the maximum of each bin's samples instead of their mean.

    The arguments, and the result's shape and dtype, are those of `roi_align`. NaN samples are
    skipped, and the first of several equal maxima gets the gradient. On CUDA the gradient repeats
    bit for bit only under `torch.use_deterministic_algorithms(True)`.
    """
    return torch.ops.sceneops.roi_align_max(
        input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned
    )
