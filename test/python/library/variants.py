"""Further calls of the table's operators, each given by the arguments that replace the table's.

A label is the operator's name, a hyphen and what sets the call apart.
"""

from functools import partial

import torch

import sceneops
from chamfer.scenes import PRUNED
from correlation.cases import GENERAL_OPTIONS
from library.table import TABLE, Call, boxes, cells, images, reals, whole
from nms import samples as nms_samples
from nms import scenes as nms_scenes
from nms.switches import CUDA_OWN_SORT_LIMIT
from roi_align.cases import ROUTES
from support.tensors import LAYOUTS
from voxel import samples as voxel_samples


def channels_last(rows, *names):
    return {name: LAYOUTS["channels_last"](images(rows)) for name in names}


# These give the results or the backward pass another form than the table's calls do.
FORMS = {
    "correlation-windowed": lambda: GENERAL_OPTIONS,
    "cost_volume-channels_last": lambda: channels_last(9, "input1", "input2"),
    "warp-channels_last": lambda: channels_last(9, "input"),
    "roi_align-channels_last": lambda: channels_last(2, "input"),
    "_correlation_backward-masked": lambda: {"output_mask": [False, True]},
    "_cost_volume_backward-masked": lambda: {"output_mask": [False, True]},
    "_warp_backward-masked": lambda: {"output_mask": [False, True]},
    "nms_padded-box_per_class": lambda: {"boxes": boxes(2, 9, 3), "class_agnostic": True},
    "box_iou_rotated-aligned": lambda: {"boxes2": reals(9, 5), "aligned": True},
    "dynamic_scatter-max": lambda: {"reduce": "max"},
    "scatter_pillars-channels_last": lambda: {"channels_last": True},
    "_grid_interpolate-keeping_nothing": lambda: {"keep": [False, False]},
}


def aligned_pair(**options):
    """Each row of these images is a whole number of 16-byte vectors."""
    return {"input1": reals(2, 5, 7, 12), "input2": reals(2, 5, 7, 12), **options}


def aligned_warp():
    return {"input": reals(2, 5, 7, 12), "flow": reals(2, 2, 7, 12), "flow_scale": 1.25}


def pooling(route):
    case = ROUTES[route]
    names = "spatial_scale", "pooled_height", "pooled_width", "sampling_ratio", "aligned"
    input, rois, _ = case.tensors("cpu")
    return {"input": input, "rois": rois, **dict(zip(names, case.options, strict=True))}


def channels_last_gradient():
    return {"grad": LAYOUTS["channels_last"](reals(9, 20, 2, 3)), "channels": 20}


def clusters(make_boxes=nms_samples.clusters, **others):
    return {"boxes": make_boxes(100), "scores": nms_samples.tied_scores(100), **others}


def labelled_clusters(make_boxes):
    return clusters(make_boxes, idxs=whole(3, 100))


def bvh_scene(name):
    scene = nms_scenes.HARD[name](CUDA_OWN_SORT_LIMIT + 1, "cpu")
    return {"boxes": scene.boxes, "scores": scene.scores, "iou_threshold": scene.threshold}


def detections(n, box_per_class):
    corners, scores = nms_samples.detections(2, n, 3, box_per_class)
    options = {"class_agnostic": True} if box_per_class else {"score_threshold": 0.85}
    return {"boxes": corners, "scores": scores, "max_output": 40, **options}


def rotated_pairs(n):
    first, second = nms_samples.rotated_clusters(2 * n).tensor_split(2)
    return {"boxes1": first, "boxes2": second}


def lidar(n):
    size, extent = voxel_samples.COARSE
    return {"points": voxel_samples.cloud(n), "voxel_size": size, "point_range": extent}


def voxelization(n):
    return lidar(n) | {"max_points": 3, "max_voxels": 20}


def padded_voxelization(n):
    return voxelization(n) | {"points": voxel_samples.cloud(2 * n).view(2, n, 4)}


def scattering(n, reduce):
    coors = voxel_samples.coordinates(n, (1, 2, 2))
    return {"feats": torch.randn(n, 4), "coors": coors, "reduce": reduce}


def reduction(n, reduce):
    """Five voxels, and a sixth of the points in none."""
    grouping = sceneops.group_points(torch.randperm(n)[:, None] % 6 - 1)
    return {"feats": torch.randn(n, 4), "grouping": list(grouping), "reduce": reduce}


def painting(n):
    coors = voxel_samples.pillars((n,), 2, 4, 5)
    return {"features": torch.randn(n, 4), "coors": coors, "height": 4, "width": 5}


def clouds(n, *names, **others):
    """In multiples of 1/64, so that the sums of a gradient are exact in any order."""
    return {name: (64 * torch.randn(2, n, 3)).round() / 64 for name in names} | others


def smooth_interpolation():
    return {"embeddings": cells(4), "x": torch.randn(300, 3), "interpolation": "smooth_step"}


def rays_through_the_grid():
    origins = torch.randn(20, 3)
    near, far = torch.zeros(20), torch.ones(20)
    rays = {"rays_o": origins, "rays_d": -origins, "rays_near": near, "rays_far": far}
    return rays | {"max_samples_per_ray": 8, "cell_size": 0.5}


# These reach kernels that the table's few rows do not. Each call's shapes follow from its label.
KERNEL_PATHS = {
    "correlation-aligned": partial(aligned_pair, patch_size=(3, 5)),
    "correlation-aligned_windowed": partial(aligned_pair, **GENERAL_OPTIONS),
    "cost_volume-aligned": partial(aligned_pair, radius=2, negative_slope=0.1),
    "warp-aligned": aligned_warp,
    **{f"roi_align-{route}_kernel": partial(pooling, route) for route in ROUTES},
    "_roi_align_backward-channels_last": channels_last_gradient,
    "nms-clusters": clusters,
    "batched_nms-clusters": partial(labelled_clusters, nms_samples.clusters),
    "nms_rotated-clusters": partial(labelled_clusters, nms_samples.rotated_clusters),
    **{f"nms-bvh_{name}": partial(bvh_scene, name) for name in ("fans", "dense_chain")},
    **{f"nms_padded-{n}": partial(detections, n, False) for n in (100, 15_000)},
    **{f"nms_padded-box_per_class_{n}": partial(detections, n, True) for n in (100, 15_000)},
    **{f"box_iou_rotated-{n}": partial(rotated_pairs, n) for n in (100, 300)},
    **{f"voxelize_dynamic-{n}": partial(lidar, n) for n in (60, 3000)},
    **{f"voxelize-{n}": partial(voxelization, n) for n in (60, 3000)},
    **{f"voxelize_padded-{n}": partial(padded_voxelization, n) for n in (60, 3000)},
    **{f"dynamic_scatter-{x}_60": partial(scattering, 60, x) for x in voxel_samples.REDUCTIONS},
    **{f"reduce_groups-{x}_3000": partial(reduction, 3000, x) for x in voxel_samples.REDUCTIONS},
    **{f"scatter_pillars-{n}": partial(painting, n) for n in (60, 3000)},
    # A check of lengths waits for the GPU, which would hide a launch on the wrong stream.
    **{f"chamfer-{n}": partial(clouds, n, "x", "y", x_lengths=None) for n in (300, PRUNED)},
    **{f"knn-{n}": partial(clouds, n, "query", "points", k=5) for n in (300, PRUNED)},
    f"ball_query-{PRUNED}": partial(clouds, PRUNED, "query", "points", radius=0.25, k=5),
    f"farthest_points-{PRUNED}": partial(clouds, PRUNED, "points"),
    "_detect_centers-circles": lambda: {"min_radius": [0.0, 0.5, 2.0]},
    "grid_interpolate-smooth_step": smooth_interpolation,
    "grid_ray_sample-through_the_grid": rays_through_the_grid,
    "hash_embedding-mostly_found": lambda: {"query": whole(4, 60, 3) - 2},
}

# Every call whose results follow from its arguments.
LABELS = [*(name for name in TABLE if name != "grid_uniform_sample"), *FORMS, *KERNEL_PATHS]


def operator_name(label):
    return label.partition("-")[0]


def make_call(label, device="cpu", table=TABLE):
    call = Call(operator_name(label), table=table)
    if label not in table:
        call.arguments |= (FORMS | KERNEL_PATHS)[label]()
    call.move(device)
    return call
