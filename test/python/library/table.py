"""A call of every operator, for the tests that take all of them through the same rules.

One row here gives an operator all those tests: layouts, dtypes, modes, opcheck, export, streams,
CUDA graphs and a second GPU. `variants.py` has further calls, for kernels that a row misses.

Each row is a function of a number of items. Its values are eighths, which every dtype holds. If a
graph can capture the operator, that number alone must decide the shapes.
"""

import math

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from support.tensors import moved

ops = torch.ops.sceneops
# Tensors that a map or a grid owns, and that operators read and write where they lie.
OWNED = {"slots", "keys", "live", "heap", "meta", "storage", "source"}
# These change their arguments' shapes, which no compiler can follow.
RESIZING = {"hash_insert_growing_", "hash_reserve_", "hash_resize_", "hash_assign_"}
VOXELS = [1.0, 1.0, 1.0], [-2.0, -2.0, -2.0, 2.0, 2.0, 2.0]
CAPACITY, SIDE = 80, 2
SPARSE_GRID, CUBE, ONES = ([3, 4, 5], 2), [3, 3, 3], [1, 1, 1]
DEFORMING = 2, 1, 1, 1, 1, 2, 2, 2, True
PLACED = 0.5, [0.25, 0.0, 0.0]


def reals(*shape):
    return torch.randint(-16, 17, shape) / 8


def whole(high, *shape, dtype=torch.int32):
    return torch.randint(high, shape, dtype=dtype)


def strided(tensor):
    return torch.stack([(tensor + 1).to(tensor.dtype), tensor], -1)[..., 1]


def images(n, channels=3):
    return reals(n, channels, 5, 6)


def boxes(*shape):
    corner = reals(*shape, 2)
    return torch.cat([corner, corner + 1 + reals(*shape, 2).abs()], -1)


def rotated(n):
    return torch.cat([reals(n, 2), 1 + reals(n, 2).abs(), reals(n, 1)], 1)


def cuboids(n):
    return torch.cat([reals(n, 3) / 2, 1 + reals(n, 3).abs(), reals(n, 1)], 1)


def links(n):
    """Indices into 6 points, of which some name none, and their weights."""
    return whole(8, 2, n, 3) - 1, reals(2, n, 3)


def indexed(n):
    return reals(2, n, 3), *ops._neighbor_index(reals(2, 40, 3), None)


def rois(n):
    return torch.cat([whole(2, n, 1), boxes(n) + 2], 1)


def deformed(n):
    """Input, weight, offset and mask for the options DEFORMING."""
    return images(n, 4), reals(6, 2, 2, 3), reals(n, 24, 3, 4), reals(n, 12, 3, 4)


def grouping(n):
    voxels = torch.randperm(n, dtype=torch.int32) % (math.isqrt(n) + 1)
    return list(ops.group_points(voxels[:, None].repeat(1, 3)))


def pillars(n):
    return whole(3, 2, n, 3)


def grid_for(n):
    return SPARSE_GRID[0], max(SPARSE_GRID[1], n // 30)


def sites(n):
    batch = grid_for(n)[1]
    return torch.stack(
        torch.unravel_index(torch.randperm(60 * batch)[:n], (batch, 3, 4, 5)), 1
    ).int()


def neighbors(n):
    return ops.submanifold_neighbors(sites(n), *grid_for(n), CUBE, ONES)


def sparse_max_pool_backward(n):
    found = neighbors(n)
    return reals(n, 4), reals(n, 4), found, ops.invert_neighbors(found, n)


def attended(n):
    return reals(2, 20, 2, 4), reals(2, n, 2, 3, 2) / 4 + 0.5, reals(2, n, 2, 3), [4, 4, 2, 2]


def places(n):
    """Positions in and around a map of 5x6."""
    return 2 * images(n, 2) + 2


def served_lookup(n):
    first, features = images(n, 4), reals(n, 48, 4)
    return first, features, ops._scores_if_small(first, features, 2, 0), images(n, 2), 2, 1, 24


def filled_map():
    state = ops.hash_create(3, CAPACITY, torch.int32, "cpu")
    ops.hash_insert_(*state, whole(4, 150, 3) - 2)
    return state


def some(*places):
    state = filled_map()
    return [state[place] for place in places]


def searched():
    return some(0, 1, 4)


def grid():
    return *some(0, 1, 2, 4), SIDE


def cells(*channels):
    return reals(CAPACITY, SIDE**3, *channels)


def frame(n):
    pose = torch.eye(4)
    pose[2, 3] = 3
    return 3 + reals(n, 6) / 2, torch.tensor([[4.0, 0, 2.5], [0, 4, 3], [0, 0, 1]]), pose


def gather_voxels(n):
    groups = grouping(n)
    return reals(len(groups[0]), 4), groups


def reduce_max_backward(n):
    feats, groups = reals(n, 4), grouping(n)
    maxima = ops.reduce_groups(feats, groups)
    return reals(*maxima.shape), feats, maxima, groups


TABLE = {
    "_join_channels": lambda n: ([images(n, 8), images(n)], torch.float32, 4, reals(8), 0.5),
    "_fused_conv2d": lambda n: (
        *([images(n), images(n)], reals(8, 4, 1, 1), reals(8), 3, 8),
        *([1, 1], [0, 0], [1, 1], 1, 0.5, images(n, 8), False, 4),
    ),
    "correlation": lambda n: (images(n), images(n), 1, 3),
    "_correlation_backward": lambda n: (
        *(reals(n, 3, 3, 5, 6), images(n), images(n)),
        *(1, 3, 1, 0, 1, 1, [True, True]),
    ),
    "cost_volume": lambda n: (images(n), images(n), 1, 1, True, 0.5),
    "_cost_volume_backward": lambda n: (
        *(images(n, 9), images(n), images(n), images(n, 9)),
        *(1, 1, True, 0.5, [True, True]),
    ),
    "warp": lambda n: (images(n), images(n, 2)),
    "_warp_backward": lambda n: (images(n), images(n), images(n, 2), 1.0, 0.9, [True, True]),
    "_sum_slices": lambda n: ([images(n, 24), images(n, 16)], 8, reals(8, 1, 1), None, 0.5),
    "_sum_pixels": lambda n: (images(n),),
    "_unit_features": lambda n: (images(4, n), reals(4, n), images(2, 2), 0.5, 0.125),
    "_neighbour_gains": lambda n: (images(2 * n, 8), reals(2 * n, 8), images(n, 2), 2, 0.5, 0.125),
    "_high_pass": lambda n: (images(n, 2), [3, 7]),
    "_resize_flow": lambda n: (images(n, 2), [10, 3], 2.0, torch.ones(n).bool()),
    "_upsample_flow": lambda n: (images(n, 2), reals(2, 2, 4, 4), reals(2, 1, 1)),
    "_upsample_convex": lambda n: (images(n, 2), images(n, 36)),
    "_propagate_flow": lambda n: (images(n, 2), images(n, 9), 2, 0.5, 2.0),
    "_log_thumbnails": lambda n: (images(n, 4), [3, 2], 0.5, 1.0, 0.25),
    "_best_matches": lambda n: (reals(n, 6, 6), [2, 3], 2.0),
    "_motion_cues": lambda n: (images(n, 2), images(n, 3).abs()),
    "_update_flow": lambda n: tuple(reals(n, channels, 4, 6) for channels in (2, 3, 16)),
    "correlation_pyramid": lambda n: (images(n, 4), reals(n, 4, 4, 3), 2),
    "pyramid_lookup": lambda n: (reals(n, 5, 6, 48), places(n), [5, 6], 2, 1),
    "feature_pyramid": lambda n: (images(n), 3),
    "feature_lookup": lambda n: (images(n, 4), reals(n, 48, 4), places(n), [5, 6], 2, 1),
    "_feature_pyramid_backward": lambda n: (reals(n, 48, 3), [5, 6], 2),
    "_lookup_backward": lambda n: (
        *(images(n, 18), images(n, 4), reals(n, 48, 4), places(n)),
        *([5, 6], 2, 1, [True] * 3),
    ),
    "_instance_norm": lambda n: (images(n, 8), 0.125, True, images(n, 8)),
    "_scores_if_small": lambda n: (images(n, 4), reals(n, 48, 4), 2, 2**20),
    "_lookup_flow": served_lookup,
    "_gru_gate": lambda n: (*(images(n, channels) for channels in (16, 16, 24, 8)), True),
    "_upsample_eightfold": lambda n: (
        *(reals(n, 2, 1, 2), reals(n, 576, 1, 2)),
        *([5, 11], torch.ones(n).bool()),
    ),
    "_prepare_images": lambda n: (
        *("frame", [whole(256, n, 3, 5, 6, dtype=torch.uint8) for _ in range(2)], [7, 4], [8, 8]),
        *([0.5] * 3, [0.25] * 3, False, 4, torch.float32),
    ),
    "nms": lambda n: (boxes(n), reals(n), 0.2),
    "batched_nms": lambda n: (boxes(n), reals(n), whole(2, n), 0.2),
    "nms_padded": lambda n: (boxes(2, n), reals(2, n, 3), 0.2, 5),
    "nms_rotated": lambda n: (rotated(n), reals(n), 0.2, whole(2, n)),
    "nms_rotated_padded": lambda n: (rotated(2 * n).view(2, n, 5), reals(2, n, 3), 0.2, 5),
    "soft_nms": lambda n: (boxes(n), reals(n), 0.25, 0.5, 0.125, "gaussian", 1, whole(2, n)),
    "soft_nms_padded": lambda n: (boxes(2, n), reals(2, n, 3), 0.2, 5),
    "box_iou_rotated": lambda n: (rotated(n), rotated(4)),
    "box_iou_3d": lambda n: (cuboids(n), cuboids(4)),
    "box_iou_bev": lambda n: (cuboids(n), cuboids(4)),
    "box_intersection_rotated": lambda n: (rotated(n), rotated(4)),
    "_box_intersection_backward": lambda n: (reals(n), rotated(n), rotated(n), True),
    "diff_iou_rotated": lambda n: (cuboids(n), cuboids(n)),
    "nms_3d": lambda n: (cuboids(n), reals(n), 0.2, whole(2, n)),
    "points_in_boxes": lambda n: (reals(n, 4), cuboids(4)),
    "points_in_boxes_mask": lambda n: (reals(2, n, 3), cuboids(4).view(2, 2, 7)),
    "_box_iou_degrees": lambda n: (rotated(n), rotated(4)),
    "_anchor_candidates": lambda n: (
        *([images(n, 10), reals(n, 10, 1, 2)], [images(n, 12), reals(n, 12, 1, 2)]),
        *([], reals(10), reals(12), (8 * boxes(2, 3)).long(), 2, [40, 48], [37, 45], 7, 0.5, 1.0),
    ),
    "_finish_detections": lambda n: (
        *(
            boxes(n, 3),
            reals(n, 3),
            whole(3, n, dtype=torch.int64),
            torch.ones(n, dtype=torch.bool),
        ),
        *([4, 6], [6, 3]),
    ),
    "_pack_maps": lambda n: ([images(n), reals(n, 3, 5, 2)], [0, 0, 5, 6, 0, 6, 5, 2]),
    "_group_norm_regions": lambda n: (
        *(images(n, 10), [0, 0, 5, 3, 0, 4, 2, 2]),
        *(2, reals(10), reals(10), 0.125),
    ),
    "_anchor_proposals": lambda n: (
        *([images(n, 10), reals(n, 10, 1, 2)], [images(n, 12), reals(n, 12, 1, 2)]),
        *([], reals(10), reals(12), (8 * boxes(2, 3)).long(), [40, 48], [37, 45], 7, 0.5, 1.0, 1.0),
    ),
    "_topk_map": lambda n: (images(n, 10), 7, 2, reals(10), 0.5),
    "roi_align": lambda n: (images(2), rois(n), 1.0, 2, 3, 2, True),
    "multiscale_roi_align": lambda n: (
        *([images(2), reals(2, 3, 3, 4)], rois(n)),
        *([1.0, 0.5], 2, 3, 2, True, 2.0, 1),
    ),
    "roi_align_max": lambda n: (images(2), rois(n), 1.0, 2, 4, 2, True),
    "_roi_align_max": lambda n: (images(2), rois(n), 1.0, 2, 4, 2, True),
    "_roi_align_backward": lambda n: (reals(n, 3, 2, 3), rois(n), 1.0, 2, 3, 2, 3, 5, 6, 2, True),
    "deform_conv2d": lambda n: (*deformed(n), reals(6), *DEFORMING),
    "_deform_conv2d_backward": lambda n: (reals(n, 6, 3, 4), *deformed(n), *DEFORMING, [True] * 4),
    "voxelize_dynamic": lambda n: (reals(n, 4), *VOXELS),
    "voxelize": lambda n: (reals(n, 4), *VOXELS, 2, 5),
    "voxelize_padded": lambda n: (reals(2, n, 4), *VOXELS, 2, 5),
    "dynamic_scatter": lambda n: (reals(n, 4), whole(2, n, 3), "mean"),
    "group_points": lambda n: (whole(2, n, 3),),
    "reduce_groups": lambda n: (reals(n, 4), grouping(n)),
    "gather_voxels": gather_voxels,
    "_reduce_max_backward": reduce_max_backward,
    "scatter_pillars": lambda n: (reals(2, n, 4), pillars(n), 2, 3, 3),
    "_encode_pillars": lambda n: (
        *(reals(2, n, 4), reals(9, 10), reals(9)),
        *([1.0, 1.0, 4.0], VOXELS[1], 2, 5, True),
    ),
    "_scatter_pillars_backward": lambda n: (reals(2, 4, 3, 3), pillars(n)),
    "_decode_boxes_3d": lambda n: (
        *(
            images(2, 6),
            images(2, 14),
            images(2, 4),
            reals(24),
            whole(62, 2, n, dtype=torch.int64) - 1,
        ),
        *([-0.5, 0.75, 0.5, 1.75, 0.0, -1.0, 4.0, 1.5, 1.5, 1.57], VOXELS[1], -math.pi / 2),
    ),
    "_list_by_class": lambda n: (
        *(reals(2, 4, 7), reals(2, n), whole(3, 2, n, dtype=torch.int64)),
        *(whole(4, 2, n, dtype=torch.int64), torch.tensor([n // 2, n]), 5),
    ),
    "_center_branches": lambda n: (
        *(images(2, 4), whole(62, 2, 3, n, dtype=torch.int64) - 1, 2),
        *(reals(3, 4, 3, 3, 4), reals(3, 4), reals(3, 3, 3, 3, 2), reals(3, 3), [2, 1]),
    ),
    "_detect_centers": lambda n: (
        *(reals(2, 3, 2, 5, 6), whole(62, 2, 3, n, dtype=torch.int64) - 1, reals(2, 3, n, 10)),
        *([1, 2, 2], [-2.0, -2.0, 0.5, 0.75], VOXELS[1], 0.25, 0.2, None, 4),
    ),
    "submanifold_neighbors": lambda n: (sites(n), *grid_for(n), CUBE, ONES),
    "strided_neighbors": lambda n: (sites(n), *grid_for(n), CUBE, [2, 2, 2], ONES, ONES),
    "invert_neighbors": lambda n: (neighbors(n), 60),
    "sparse_conv": lambda n: (
        *(reals(n, 4), reals(5, *CUBE, 4), neighbors(n)),
        *(reals(5), reals(n, 5), True),
    ),
    "_sparse_backbone": lambda n: (
        *(reals(n, 4), sites(n), reals(n) > -1, *grid_for(n)),
        *([reals(4, *CUBE, 4), reals(5, *CUBE, 4)], [reals(4), reals(5)]),
        [1, 0, 0, 1, *ONES * 3, 0, 1, -1, 1, 2, 2, 2, *ONES * 2],
    ),
    "_sparse_conv_weight_backward": lambda n: (reals(n, 5), reals(n, 4), neighbors(n)),
    "sparse_max_pool": lambda n: (reals(n, 4), neighbors(n)),
    "_sparse_max_pool_backward": sparse_max_pool_backward,
    "sparse_to_dense": lambda n: (reals(n, 4), sites(n), *grid_for(n)),
    "deformable_attention": lambda n: (
        *(reals(2, 18, 2, 4), torch.full((2, 2), 3)),
        *(reals(2, n, 2, 2, 3, 2) / 4 + 0.5, reals(2, n, 2, 2, 3)),
    ),
    "_deformable_attention": lambda n: (*attended(n), None, None, [2, 1], False),
    "_deformable_attention_backward": lambda n: (
        *(reals(2, n, 8), *attended(n)),
        *(None, [2, 1], False, [True, True]),
    ),
    "chamfer": lambda n: (reals(n, 7, 3), reals(n, 5, 3), 1 + whole(7, n, dtype=torch.int64)),
    "knn": lambda n: (reals(2, n, 3), reals(2, 5, 3), 2),
    "_knn_backward": lambda n: (
        *(reals(2, n, 2), reals(2, n, 3), reals(2, 5, 3)),
        *(whole(5, 2, n, 2, dtype=torch.int64), 2),
    ),
    "ball_query": lambda n: (reals(2, n, 3), reals(2, 5, 3), 2.5, 2),
    "_neighbor_index": lambda n: (reals(2, n, 3), None),
    "_indexed_knn": lambda n: (*indexed(n), 2, None, 2),
    "_indexed_ball_query": lambda n: (*indexed(n), 1.5, 2, None, 0.5),
    "farthest_points": lambda n: (reals(2, n, 3), 5),
    "_farthest_by_distances": lambda n: (reals(n, 6, 6), 4),
    "gather_points": lambda n: (reals(2, 5, 6), links(n)[0]),
    "interpolate_points": lambda n: (reals(2, 5, 6), *links(n)),
    "_spread_points": lambda n: (reals(2, 5, n), *links(n), 6),
    "hash_create": lambda n: (3, 1 + n, torch.int32, torch.device("cpu")),
    "hash_find": lambda n: (*searched(), whole(3, n, 3)),
    "hash_insert_": lambda n: (*filled_map(), whole(3, n, 3)),
    "hash_insert_values_": lambda n: (*filled_map(), whole(3, n, 3), [reals(n, 8)], [cells()]),
    "hash_erase_": lambda n: (*filled_map(), whole(3, n, 3)),
    "hash_erase_values_": lambda n: (*filled_map(), whole(3, n, 3), [cells()]),
    "hash_clear_": lambda _: filled_map(),
    "hash_clear_values_": lambda _: (*filled_map(), [cells()]),
    "hash_lookup": lambda n: (*searched(), whole(3, n, 3), [cells(), cells(2)]),
    "hash_embedding": lambda n: (cells(), *searched(), whole(3, n, 3)),
    "_hash_embedding_backward": lambda n: (
        reals(n, 8),
        *ops.hash_find(*searched(), whole(3, n, 3)),
        cells(),
    ),
    "hash_copy": lambda _: (*some(1), [cells()]),
    "hash_entries": lambda _: (*some(1, 2), [cells()]),
    "hash_insert_growing_": lambda n: (
        *filled_map(),
        whole(9, 4 * n, 3),
        [reals(4 * n, 8)],
        [cells()],
    ),
    "hash_reserve_": lambda n: (*filled_map(), CAPACITY + n, [cells()]),
    "hash_resize_": lambda n: (
        *filled_map(),
        CAPACITY + n,
        [cells()],
        [cells()],
        [reals(CAPACITY + n, 8)],
    ),
    "hash_assign_": lambda _: (*filled_map(), [cells()], [*filled_map(), cells()]),
    "hash_items": lambda _: some(1, 2),
    "hash_counts": lambda _: some(1, 4),
    "hash_capacity_for": lambda n: (*searched(), whole(99, 9 * n, 3)),
    "hash_resize": lambda n: (*filled_map()[1:], CAPACITY + n),
    "hash_compact_values": lambda _: (*some(1, 2), CAPACITY, [cells()], [cells()]),
    "hash_pack": lambda _: filled_map()[1:],
    "hash_unpack": lambda _: (*ops.hash_pack(*filled_map()[1:]), torch.int32),
    "hash_verify": lambda _: filled_map(),
    "grid_query": lambda n: (reals(n, 3), *searched(), SIDE),
    "_grid_locate": lambda n: (reals(n, 3), *searched(), SIDE),
    "grid_interpolate": lambda n: (cells(3), reals(n, 3), *searched(), SIDE, "linear", *PLACED),
    "_grid_interpolate": lambda n: (
        *(cells(3), reals(n, 3), *searched()),
        *(SIDE, "smooth_step", *PLACED, True, [True, True]),
    ),
    "_grid_blend": lambda n: (
        *(cells(3), reals(n, 3), whole(CAPACITY, n, 8), reals(n, 3), reals(n, 3), None),
        *(SIDE, "linear", *PLACED, [True] * 3),
    ),
    "grid_cell_to_world": lambda n: (whole(99, n, 3), torch.float32, *PLACED),
    "grid_blocks": lambda n: (reals(n, 3), SIDE, torch.int32),
    "grid_ray_find_near_far": lambda n: (reals(n, 3), reals(n, 3), *grid(), 0.0, 4.0, *PLACED),
    "grid_ray_sample": lambda n: (
        *(reals(n, 3), reals(n, 3), reals(n).abs(), 2 + reals(n).abs()),
        *(*grid(), 4, 0.125),
    ),
    "grid_uniform_sample": lambda n: (n, *grid(), torch.float32),
    "_grid_place_samples": lambda n: (
        *(whole(99, n, dtype=torch.int64), whole(8, n, 3) / 8),
        *(*grid(), *PLACED),
    ),
    "grid_convolution": lambda n: (cells(n), reals(3, 3, 3, n), *grid()),
    "grid_gaussian_filter": lambda n: (cells(n), *grid(), 3, 1.0),
    "grid_gaussian_filter_": lambda n: (cells(n), *grid(), 3, 1.0),
    "grid_marching_cubes": lambda n: (cells(), cells() + 2, *grid(), 0.0625, 0.25 if n else 9.0),
    "grid_integrate_": lambda n: (cells(5), *frame(n), *grid(), 0.5, reals(n, 6, 3), 1.0, *PLACED),
    "grid_depth_blocks": lambda n: (*frame(n), SIDE, torch.int32, 0.5),
}

COMPILABLE = [name for name in TABLE if name not in RESIZING]


class Call:
    """One entry's arguments, by name."""

    def __init__(self, name, rows=9, device="cpu", table=TABLE):
        self.name, self.operator = name, getattr(ops, name).default
        names = (argument.name for argument in self.operator._schema.arguments)
        self.arguments = dict(zip(names, table[name](rows), strict=False))
        self.move(device)

    def move(self, device):
        self.arguments = moved(self.arguments, device)
        if "device" in self.arguments:
            self.arguments["device"] = torch.device(device)

    def copies(self):
        return tree_map_only(torch.Tensor, torch.clone, self.arguments)

    def tensor_names(self, with_owned=False):
        return [
            name
            for name, value in self.arguments.items()
            if any(map(torch.is_tensor, tree_leaves(value))) and (with_owned or name not in OWNED)
        ]

    def changed(self, change, names=None):
        """Copies of the arguments, with `change` applied to the caller's or the named tensors."""
        arguments = self.copies()
        for name in self.tensor_names() if names is None else names:
            arguments[name] = tree_map_only(torch.Tensor, change, arguments[name])
        return arguments

    def outcome(self, arguments=None):
        """The results, and what the call wrote. The order of slots or of a tree may differ."""
        arguments, schema = arguments or self.copies(), self.operator._schema
        results = self.operator(**arguments)
        results = results if isinstance(results, tuple) else (results,)
        named = [(entry.name, value) for entry, value in zip(schema.returns, results, strict=False)]
        named += [
            (entry.name, arguments[entry.name]) for entry in schema.arguments if entry.is_write
        ]
        kept = tree_leaves(
            [value for name, value in named if name not in ("slots", "meta", "tree")]
        )
        return [tensor for tensor in kept if tensor is not None]


class OneCall(nn.Module):
    """A call as a function of its tensors, which it leaves unchanged."""

    def __init__(self, call):
        super().__init__()
        self.outcome = call.outcome
        self.leaves, self.structure = tree_flatten(call.arguments)

    def inputs(self):
        return tuple(filter(torch.is_tensor, self.leaves))

    def forward(self, *tensors):
        copies = (tensor.clone() for tensor in tensors)
        leaves = [next(copies) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        return tuple(self.outcome(tree_unflatten(leaves, self.structure)))
