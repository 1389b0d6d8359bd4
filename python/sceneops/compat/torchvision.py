"""Drop-in replacements for the NMS and RoIAlign operators of `torchvision.ops`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sceneops import _nms
from sceneops._correlation import IntOrPair
from sceneops._nms import nms
from sceneops._numbers import plain, takes_numbers
from sceneops._roi_align import roi_align as _roi_align
from sceneops.compat._arguments import as_scale, height_and_width, on_device_of

__all__ = ["RoIAlign", "batched_nms", "nms", "roi_align"]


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
