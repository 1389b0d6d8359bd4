"""A call of each Python function that takes numbers, with those numbers apart from its tensors."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves

import sceneops
from library.table import (
    CUBE,
    DEFORMING,
    ONES,
    SPARSE_GRID,
    VOXELS,
    boxes,
    cuboids,
    deformed,
    images,
    reals,
    rois,
    rotated,
    sites,
    whole,
)
from sceneops.compat import mmcv, pytorch3d, torchvision


class Wrapper(NamedTuple):
    function: Callable
    make: Callable  # The tensors, for a number of rows.
    numbers: tuple
    axes: tuple = (0, 0, 0)  # Along which each tensor has those rows; None if it has none.

    def results(self, tensors, numbers=None):
        results = self.function(*tensors, *(self.numbers if numbers is None else numbers))
        return tuple(x for x in tree_leaves(results) if x is not None)


def scored(n):
    return boxes(n), reals(n)


def labelled(n):
    return boxes(n), reals(n), whole(2, n)


def pair(n):
    return images(n), images(n)


def pyramid(n):
    return images(2), reals(2, 3, 3, 4), rois(n)


def two_levels(fine, coarse, rois, *numbers):
    return sceneops.multiscale_roi_align([fine, coarse], rois, *numbers)


def pooled(n):
    return images(2), rois(n)


def clouds(n):
    return reals(2, n, 3), reals(2, n, 3)


def knn(x, y, k, norm):
    return sceneops.knn(x, y, k, norm=norm)


def mmcv_balls(x, y, *numbers):
    return mmcv.ball_query(*numbers, x, y)


def knn_points(x, y, k, return_nn):
    return pytorch3d.knn_points(x, y, K=k, return_nn=return_nn)


def chamfer_distance(x, y, norm, single_directional):
    options = {"norm": norm, "single_directional": single_directional}
    return [
        pytorch3d.chamfer_distance(x, y, None, None, x, y, **options),
        pytorch3d.chamfer_distance(x, y, point_reduction="max", **options),
    ]


def mmcv_batched_nms(boxes, scores, idxs, iou_threshold, max_num):
    config = {"iou_threshold": iou_threshold, "max_num": max_num}
    return mmcv.batched_nms(boxes, scores, idxs, config)


def mmcv_roi_align(input, rois, size, scale, ratio, aligned):
    return mmcv.RoIAlign(size, scale, ratio, "max", aligned)(input, rois)


def torchvision_deform_conv(input, weight, offset, mask, stride, padding, dilation):
    return torchvision.deform_conv2d(input, offset, weight, None, stride, padding, dilation, mask)


def mmcv_deform_conv(input, weight, offset, mask, *options):
    return mmcv.modulated_deform_conv2d(input, offset, mask, weight, None, *options)


def mmcv_iou(first, second, aligned, clockwise):
    return mmcv.box_iou_rotated(first, second, "iof", aligned, clockwise)


def mmcv_correlation(first, second, *options):
    return mmcv.Correlation(*options)(first, second)


def sparse_network(features, sites, weight, shape, batch_size, kernel_size, stride, relu):
    same = sceneops.submanifold_neighbors(sites, shape, batch_size, kernel_size, ONES)
    _, down = sceneops.strided_neighbors(sites, shape, batch_size, kernel_size, stride, ONES, ONES)
    up = sceneops.invert_neighbors(down, sites.size(0))
    features = sceneops.sparse_conv(features, weight, same, None, features, relu)
    features = sceneops.sparse_conv(sceneops.sparse_max_pool(features, down), weight, up)
    return sceneops.sparse_to_dense(features, sites, shape, batch_size)


def attention(value, locations, weights, points, discrete):
    shapes = [(value.size(1) // 2, 2), (1, value.size(1) % 2)]
    return sceneops.deformable_attention(value, shapes, locations, weights, points, None, discrete)


def lookups(first, second, coords, levels, radius, stereo):
    window = coords, [second.size(2), second.size(3)], levels, radius
    return (
        sceneops.pyramid_lookup(
            sceneops.correlation_pyramid(first, second, levels, stereo), *window
        ),
        sceneops.feature_lookup(first, sceneops.feature_pyramid(second, levels, stereo), *window),
    )


WRAPPERS = {
    "correlation": Wrapper(sceneops.correlation, pair, (2, [3, 2], 1, 1)),
    "cost_volume": Wrapper(sceneops.cost_volume, pair, (2, 1, False, 0.25)),
    "warp": Wrapper(sceneops.warp, lambda n: (images(n), images(n, 2)), (2.0, 0.5)),
    "lookups": Wrapper(
        lookups,
        lambda n: (images(2), reals(2, 3, n, 6), images(2, 2)),
        (2, 1, False),
        (None, 2, None),
    ),
    "nms": Wrapper(sceneops.nms, scored, (0.25,)),
    "batched_nms": Wrapper(sceneops.batched_nms, labelled, (0.25,)),
    "nms_padded": Wrapper(
        sceneops.nms_padded, lambda n: (boxes(2, n), reals(2, n, 3)), (0.25, 5, 0.5, True), (1, 1)
    ),
    "soft_nms": Wrapper(sceneops.soft_nms, scored, (0.25, 0.5, 0.125)),
    "soft_nms_padded": Wrapper(
        sceneops.soft_nms_padded,
        lambda n: (boxes(2, n), reals(2, n, 3)),
        (0.25, 5, 0.5, True, 0.5, 0.125),
        (1, 1),
    ),
    "nms_rotated": Wrapper(sceneops.nms_rotated, lambda n: (rotated(n), reals(n)), (0.25,)),
    "nms_rotated_padded": Wrapper(
        sceneops.nms_rotated_padded,
        lambda n: (rotated(2 * n).view(2, n, 5), reals(2, n, 3)),
        (0.25, 5, 0.5, True),
        (1, 1),
    ),
    "box_iou_rotated": Wrapper(
        sceneops.box_iou_rotated, lambda n: (rotated(n), rotated(n)), (True,)
    ),
    "roi_align": Wrapper(sceneops.roi_align, pooled, (1.0, 2, 3, 2, True), (None, 0)),
    "multiscale_roi_align": Wrapper(
        two_levels, pyramid, ([2.0, 1.0], 2, 3, 2, True, 2.0, 0), (None, None, 0)
    ),
    "roi_align_max": Wrapper(sceneops.roi_align_max, pooled, (1.0, 2, 3, 2, True), (None, 0)),
    "deform_conv2d": Wrapper(
        sceneops.deform_conv2d, lambda n: (*deformed(n), reals(6)), DEFORMING, (0, None, 0, 0, None)
    ),
    "voxelize_dynamic": Wrapper(sceneops.voxelize_dynamic, lambda n: (reals(n, 4),), VOXELS),
    "voxelize": Wrapper(sceneops.voxelize, lambda n: (reals(n, 4),), (*VOXELS, 2, 5)),
    "voxelize_padded": Wrapper(
        sceneops.voxelize_padded, lambda n: (reals(2, n, 4),), (*VOXELS, 2, 5), (1,)
    ),
    "scatter_pillars": Wrapper(
        sceneops.scatter_pillars, lambda n: (reals(n, 4), whole(3, n, 4)), (2, 3, 3, True)
    ),
    "sparse_network": Wrapper(
        sparse_network,
        lambda n: (reals(n, 2), sites(n), reals(2, *CUBE, 2)),
        (*SPARSE_GRID, CUBE, [2, 2, 2], True),
        (0, 0, None),
    ),
    "deformable_attention": Wrapper(
        attention,
        lambda n: (reals(2, n, 2, 4), reals(2, 3, 2, 3, 2) / 4 + 0.5, reals(2, 3, 2, 3)),
        ([2, 1], False),
        (1, None, None),
    ),
    "knn": Wrapper(knn, clouds, (3, 1), (1, 1)),
    "ball_query": Wrapper(sceneops.ball_query, clouds, (2.5, 3), (1, 1)),
    "farthest_points": Wrapper(sceneops.farthest_points, lambda n: clouds(n)[:1], (3,), (1,)),
    "nms_3d": Wrapper(sceneops.nms_3d, lambda n: (cuboids(n), reals(n)), (0.25,)),
    "box_iou_3d": Wrapper(sceneops.box_iou_3d, lambda n: (cuboids(n), cuboids(n)), (True,)),
    "mmcv.ball_query": Wrapper(mmcv_balls, clouds, (0.5, 2.5, 3), (1, 1)),
    "knn_points": Wrapper(knn_points, clouds, (3, True), (1, 1)),
    "chamfer_distance": Wrapper(chamfer_distance, clouds, (1, False), (1, 1)),
    "torchvision.batched_nms": Wrapper(torchvision.batched_nms, labelled, (0.25,)),
    "torchvision.roi_align": Wrapper(
        torchvision.roi_align, pooled, ([2, 3], 0.5, 2, True), (None, 0)
    ),
    "torchvision.deform_conv2d": Wrapper(
        torchvision_deform_conv, deformed, ([2, 1], 1, [1, 2]), (0, None, 0, 0)
    ),
    "mmcv.modulated_deform_conv2d": Wrapper(
        mmcv_deform_conv, deformed, ([2, 1], 1, [1, 2], 2, 2), (0, None, 0, 0)
    ),
    "mmcv.Correlation": Wrapper(mmcv_correlation, pair, (1, 2)),
    "mmcv.nms": Wrapper(mmcv.nms, scored, (0.25, 1, 0.5, 3)),
    "mmcv.soft_nms": Wrapper(mmcv.soft_nms, scored, (0.25, 0.5, 0.125)),
    "mmcv.batched_nms": Wrapper(mmcv_batched_nms, labelled, (0.25, 3)),
    "mmcv.box_iou_rotated": Wrapper(mmcv_iou, lambda n: (rotated(n), rotated(n)), (False, False)),
    "mmcv.RoIAlign": Wrapper(mmcv_roi_align, pooled, ([2, 3], 0.5, 2, False), (None, 0)),
    "mmcv.voxelization": Wrapper(mmcv.voxelization, lambda n: (reals(n, 4),), (*VOXELS, 2, 5)),
}


class Function(torch.nn.Module):
    """For `torch.export`, which takes only modules."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)
