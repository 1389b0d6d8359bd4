"""Fills in the page's template."""

from collections.abc import Mapping
from pathlib import Path
from string import Template

from bench.graphs.results import GraphRun
from bench.page import graphs, tables
from bench.record import Record

# The rows of each family's table, by the table's placeholder in the template.
TABLES = {
    "correlation": [
        "correlation 8x32x112x256 patch 9x9 forward",
        "correlation 8x32x112x256 patch 9x9 backward",
        "correlation 8x32x112x256 float16 patch 9x9 forward",
        "correlation 8x196x7x16 patch 9x9 forward",
        "correlation 1x32x112x256 patch 9x9 forward",
        "correlation 1x32x112x256 patch 9x9 backward",
        "correlation 4x256x48x64 patch 21x21 patch dilation 2 forward",
        "warp 8x32x112x256 forward",
        "warp 8x32x112x256 backward",
        "PWC-Net 8x448x1024 float16",
    ],
    "lookup": [
        "pyramid_lookup 440x1024",
        "pyramid_lookup 1080x1920",
        *(
            f"correlation_pyramid {size}{dtype}"
            for dtype in ("", " float16")
            for size in ("440x1024", "1080x1920")
        ),
        "feature_lookup 440x1024",
        "feature_lookup 1080x1920 float16",
        "feature_lookup 2160x3840 float16",
    ],
    "nms": [
        "nms clustered 1,000",
        "nms clustered 5,000",
        "nms clustered 100,000",
        "nms anchors 490,698",
        "nms dense chain 500,000",
        "batched_nms 30,000, 80 labels",
        "nms_padded 8x8400x80",
        "nms_rotated 4,096",
        "soft_nms linear 1,000",
        "soft_nms gaussian 20,000, 80 labels",
        "box_iou_rotated 1,000 x 1,000",
    ],
    "roi_align": [
        "roi_align 1x256x200x336, 1000 rois, 7x7 forward",
        "roi_align 1x256x200x336, 1000 rois, 7x7 backward",
        "roi_align 1x256x200x336, 10 rois, 7x7 forward",
        "multiscale_roi_align 4 levels from 1x256x200x336, 1000 rois, 7x7 forward",
    ],
    "attention": [
        f"deformable_attention {case}{dtype} {work}"
        for case in ("DETR encoder", "RT-DETR decoder")
        for dtype in ("", " float16")
        for work in ("forward", "with backward")
    ],
    "deform_conv": [
        f"deform_conv2d 2x256x100x168{dtype}, 256 filters of 3x3 {work}"
        for dtype in ("", " float16")
        for work in ("forward", "forward and backward")
    ],
    "voxel": [
        "voxelize KITTI front view, pillars",
        "voxelize 10 sweeps",
        "dynamic_scatter 10 sweeps, 64 channels, mean",
        "scatter_pillars 32,000 onto 4x64x496x432 forward",
    ],
    "sparse": [
        f"{model} backbone{dtype} {work}"
        for work in ("inference", "training step")
        for dtype in (" float16", "")
        for model in ("SECOND", "CenterPoint")
    ],
    "chamfer": [
        "chamfer 32 x 2,048",
        "chamfer 1 x 100,000",
        "chamfer 1 x 1,000,000",
        "knn 1 x 100,000, k=16",
        "knn 100,000, collapsed in a sphere, k=16",
    ],
    "sampling": [
        "farthest_points 32 x 1,024, to 512",
        "farthest_points 16 x 16,384, to 4,096",
        "farthest_points KITTI sweep, to 4,096",
        "farthest_points 1 x 1,000,000, to 4,096",
        "ball_query 16 x 16,384, 4,096 centres",
        "NeighborIndex 1,000,000, 100 queries",
        *(
            f"{name}{suffix}"
            for name in ("gather_points 16x96x1024x32", "interpolate_points 16x256x4096")
            for suffix in ("", " with backward")
        ),
    ],
    "hash": [
        "hash insert 1,000,000",
        "hash find 1,000,000",
        "hash erase 1,000,000",
    ],
    "grid": [
        "grid linear, 8 features",
        "grid linear, 8 features, with backward",
        "integrate_ 640x480",
        "depth_init_ and integrate_ 640x480",
        "marching_cubes, channels of the embeddings",
        "ray_sample 1,000,000 rays, 64 at most",
    ],
    "accelerate": [
        f"accelerate {model}{dtype}"
        for model in (
            "Deformable DETR 800x1333",
            "RT-DETR 640x640",
            "D-FINE 640x640",
            "Mask2Former 800x1344",
            "Faster R-CNN 800x1333",
        )
        for dtype in ("", " float16")
    ],
}
SHOWN = {name for names in TABLES.values() for name in names}


def page(records: Mapping[str, Record], graph_run: GraphRun | None) -> str:
    results = [result for record in records.values() for result in record.results]
    template = Path(__file__).with_name("template.md").read_text(encoding="utf-8")
    return Template(template).substitute(
        {family: tables.times(names, results) for family, names in TABLES.items()},
        sparse=tables.backbones(TABLES["sparse"], results),
        graphs=graphs.tables(graph_run),
        machines=tables.machines(records),
        losses=tables.losses(results),
    )
