"""Drop-in replacements for torchvision's NMS, RoIAlign, deformable convolution and `CorrBlock`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops import _nms
from sceneops._correlation import IntOrPair
from sceneops._nms import nms
from sceneops._numbers import plain, takes_numbers
from sceneops._roi_align import multiscale_roi_align
from sceneops._roi_align import roi_align as _roi_align
from sceneops.compat._arguments import as_scale, height_and_width, on_device_of
from sceneops.compat._torchvision_deform_conv import DeformConv2d, deform_conv2d
from sceneops.compat._torchvision_raft import CorrBlock

__all__ = [
    "CorrBlock",
    "DeformConv2d",
    "MultiScaleRoIAlign",
    "RoIAlign",
    "batched_nms",
    "deform_conv2d",
    "nms",
    "roi_align",
]


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Performs NMS within each class, with `sceneops.batched_nms`. On CUDA it synchronises.

    As in torchvision, empty `boxes` may have any shape, and the other arguments may then be None.

    Args:
        boxes: (N, 4) rows of x1, y1, x2, y2.
        scores: (N,) scores.
        idxs: (N,) labels, on any device.
        iou_threshold: The largest IoU that does not suppress.

    Returns:
        The (K,) int64 indices of the kept boxes, by descending score.
    """
    is_incomplete = scores is None or idxs is None or iou_threshold is None
    if (is_incomplete or boxes.dim() != 2) and boxes.numel() == 0:
        return boxes.new_empty([0], dtype=torch.int64)
    return _nms.batched_nms(boxes, scores, on_device_of(boxes, idxs), iou_threshold)


@takes_numbers
def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Runs `sceneops.roi_align` with torchvision's arguments.

    Args:
        input: (N, C, H, W) features.
        boxes: (K, 5) rows of image index, x1, y1, x2, y2, or a list with an (L, 4) tensor of x1,
            y1, x2, y2 for each image.
        output_size: The number of bins, as an int or a (height, width) pair.
        spatial_scale: The factor from the boxes' coordinates to pixels of `input`.
        sampling_ratio: The number of samples along each side of a bin. If it is not positive, the
            side's length in pixels, rounded up, is used.
        aligned: Whether pixel centres lie at 0.5, 1.5 and so on, instead of on integers.

    Returns:
        A (K, C, height, width) tensor in the dtype of `input`.
    """
    height, width = height_and_width(output_size)
    rois = boxes if isinstance(boxes, Tensor) else _boxes_to_rois(boxes, input)
    return _roi_align(input, rois, spatial_scale, height, width, sampling_ratio, aligned)


def _boxes_to_rois(boxes_of_images: list[Tensor], input: Tensor) -> Tensor:
    if len(boxes_of_images) == 0:
        return input.new_empty((0, 5))
    rois = []
    for image, boxes in enumerate(boxes_of_images):
        if not torch.jit.is_tracing() and (boxes.dim() != 2 or boxes.size(1) != 4):
            raise ValueError(f"boxes[{image}] must have shape (L, 4), but got {list(boxes.shape)}")
        # A half type would round the image's index: bfloat16 from 257 on.
        wide = boxes.to(torch.promote_types(boxes.dtype, torch.float32))
        rois.append(F.pad(wide, [1, 0], value=float(image)))
    return torch.cat(rois)


torch.fx.wrap("roi_align")  # Its branches depend on its arguments, which FX cannot follow.


class RoIAlign(nn.Module):
    """`roi_align` as torchvision's module. The arguments are that function's options."""

    def __init__(
        self,
        output_size: IntOrPair,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = plain(output_size)
        self.spatial_scale = as_scale(spatial_scale)
        self.sampling_ratio = plain(sampling_ratio)
        self.aligned = plain(aligned)

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        """Pools K RoIs from (N, C, H, W) features, giving (K, C, height, width).

        `rois` is (K, 5) with the image index first, or a list with an (L, 4) tensor for each image.
        """
        return roi_align(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}, aligned={self.aligned}"
        )


class MultiScaleRoIAlign(nn.Module):
    """`sceneops.multiscale_roi_align` as torchvision's module. It never synchronises.

    Args:
        featmap_names: The keys of the maps to pool from.
        output_size: The number of bins, as an int or a (height, width) pair.
        sampling_ratio: As in `roi_align`.
        canonical_scale: The side of the smallest square that `canonical_level` takes.
        canonical_level: The level whose stride is 2 ** canonical_level.

    Attributes:
        scales: Each map's scale. As in torchvision, the first call infers them from the heights of
            the maps and the images, and later calls keep them.
    """

    scales: list[float] | None

    def __init__(
        self,
        featmap_names: list[str],
        output_size: IntOrPair,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        self.featmap_names = list(featmap_names)
        self.output_size = height_and_width(plain(output_size))
        self.sampling_ratio = plain(sampling_ratio)
        self.canonical_scale = plain(canonical_scale)
        self.canonical_level = plain(canonical_level)
        self.scales = None

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        """Pools all K boxes, giving (K, C, height, width) in the dtype of the first map.

        Args:
            x: (N, C, H, W) maps by name, the finest first.
            boxes: An (L, 4) tensor of x1, y1, x2, y2 for each image.
            image_shapes: The height and width of each image.
        """
        levels: list[Tensor] = []
        for name, level in x.items():
            if name in self.featmap_names:
                levels.append(level)
        if len(levels) == 0:
            raise ValueError(f"x must have one of the maps {self.featmap_names}")
        scales = self.scales
        if scales is None:
            scales = _infer_scales(levels, image_shapes)
            self.scales = scales
        return multiscale_roi_align(
            _in_one_dtype(levels),
            _rois_for_pyramid(boxes, levels[0]),
            scales,
            self.output_size[0],
            self.output_size[1],
            self.sampling_ratio,
            False,
            float(self.canonical_scale),
            self.canonical_level,
        )

    def extra_repr(self) -> str:
        """Lists the options for `print(module)`."""
        return (
            f"featmap_names={self.featmap_names}, output_size={self.output_size}, "
            f"sampling_ratio={self.sampling_ratio}"
        )


def _in_one_dtype(levels: list[Tensor]) -> list[Tensor]:
    """Casts the maps to the first one's dtype, since autocast may give them different ones."""
    return [x if x.dtype == levels[0].dtype else x.to(levels[0].dtype) for x in levels]


def _rois_for_pyramid(boxes: list[Tensor], level: Tensor) -> Tensor:
    # One image's boxes need no index, which saves three launches.
    is_single = len(boxes) == 1 and not torch.jit.is_tracing() and level.size(0) == 1
    if is_single and boxes[0].dim() == 2 and boxes[0].dtype in [torch.float32, torch.float64]:
        return boxes[0].unsqueeze(0)
    return _boxes_to_rois(boxes, level)


def _infer_scales(levels: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    """The power of two nearest to each map's height over that of the highest image."""
    heights = [shape[0] for shape in image_shapes]
    if len(heights) == 0 or max(heights) < 1:
        raise ValueError(f"image_shapes must have an image with pixels, but got {image_shapes}")
    scales: list[float] = []
    # A variable would name a map in the first call's trace only, which the trace's check refuses.
    for index in range(len(levels)):
        height = levels[index].size(2)
        # Comparisons, unlike a logarithm, leave a compiled graph's sizes free within a range.
        ours, theirs, scale = height * height, max(heights) * max(heights), 1.0
        while ours > 2 * theirs:
            theirs, scale = 4 * theirs, 2 * scale
        while 0 < 2 * ours < theirs:
            ours, scale = 4 * ours, scale / 2
        scales.append(scale)
    return scales
