"""Fast, exact operators for flow, detection and 3-D models, usable from Python and from C++."""

from sceneops._correlation import (
    SpatialCorrelationSampler,
    correlation,
    cost_volume,
    spatial_correlation_sample,
    warp,
)
from sceneops._library import built_with_cuda, library_path, runner_path
from sceneops._nms import batched_nms, box_iou_rotated, nms, nms_padded, nms_rotated
from sceneops._roi_align import roi_align

__version__ = "0.1.0"

__all__ = [
    "SpatialCorrelationSampler",
    "batched_nms",
    "box_iou_rotated",
    "built_with_cuda",
    "correlation",
    "cost_volume",
    "library_path",
    "nms",
    "nms_padded",
    "nms_rotated",
    "roi_align",
    "runner_path",
    "spatial_correlation_sample",
    "warp",
]
