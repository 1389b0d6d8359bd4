"""Fast, exact operators for flow, detection and 3-D models, usable from Python and from C++."""

from sceneops import _grid_fakes as _grid_fakes
from sceneops import _hash_ranks as _hash_ranks
from sceneops._chamfer import (
    chamfer,
    chamfer_2DDist,
    chamfer_3DDist,
    chamfer_5DDist,
    chamfer_6DDist,
    fscore,
    knn,
)
from sceneops._correlation import (
    SpatialCorrelationSampler,
    correlation,
    cost_volume,
    spatial_correlation_sample,
    warp,
)
from sceneops._dot_dict import DotDict
from sceneops._grid import BoundedSparseDenseGrid, SparseDenseGrid, UnBoundedSparseDenseGrid
from sceneops._hash_containers import HashEmbedding, HashMap, HashSet
from sceneops._hash_engine import ASHEngine
from sceneops._hash_module import ASHModule
from sceneops._library import built_with_cuda, cmake_prefix_path, library_path, runner_path
from sceneops._mesh import Mesh
from sceneops._neighbor_offsets import enumerate_neighbor_coord_offsets
from sceneops._nms import batched_nms, box_iou_rotated, nms, nms_padded, nms_rotated
from sceneops._roi_align import roi_align, roi_align_max
from sceneops._voxel import (
    Grouping,
    dynamic_scatter,
    gather_voxels,
    group_points,
    reduce_groups,
    scatter_pillars,
    voxelize,
    voxelize_dynamic,
    voxelize_padded,
)
from sceneops._voxel_modules import DynamicScatter, Voxelization

__version__ = "0.1.0"

__all__ = [
    "ASHEngine",
    "ASHModule",
    "BoundedSparseDenseGrid",
    "DotDict",
    "DynamicScatter",
    "Grouping",
    "HashEmbedding",
    "HashMap",
    "HashSet",
    "Mesh",
    "SparseDenseGrid",
    "SpatialCorrelationSampler",
    "UnBoundedSparseDenseGrid",
    "Voxelization",
    "batched_nms",
    "box_iou_rotated",
    "built_with_cuda",
    "chamfer",
    "chamfer_2DDist",
    "chamfer_3DDist",
    "chamfer_5DDist",
    "chamfer_6DDist",
    "cmake_prefix_path",
    "correlation",
    "cost_volume",
    "dynamic_scatter",
    "enumerate_neighbor_coord_offsets",
    "fscore",
    "gather_voxels",
    "group_points",
    "knn",
    "library_path",
    "nms",
    "nms_padded",
    "nms_rotated",
    "reduce_groups",
    "roi_align",
    "roi_align_max",
    "runner_path",
    "scatter_pillars",
    "spatial_correlation_sample",
    "voxelize",
    "voxelize_dynamic",
    "voxelize_padded",
    "warp",
]
