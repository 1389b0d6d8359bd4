"""Fast, exact operators for flow, detection and 3-D models, usable from Python and from C++.

Operators run on the CPU and on CUDA, and take tensors of any strides in float16, bfloat16, float32
or float64. A wrong shape, range or device raises `ValueError`, and a wrong dtype `TypeError`.
"""

from sceneops import (
    _attention,
    _boxes,
    _chamfer,
    _correlation,
    _deform_conv,
    _lookup,
    _nms,
    _roi_align,
    _sampling,
    _sparse,
    _voxel,
)
from sceneops import _grid_fakes as _grid_fakes
from sceneops import _hash_ranks as _hash_ranks
from sceneops import _transforms as _transforms
from sceneops import compat as compat
from sceneops import jit as jit
from sceneops import onnx as onnx
from sceneops._accelerate import AccelerationReport, accelerate
from sceneops._attention import *
from sceneops._boxes import *
from sceneops._chamfer import *
from sceneops._correlation import *
from sceneops._deform_conv import *
from sceneops._dot_dict import DotDict
from sceneops._grid import BoundedSparseDenseGrid, SparseDenseGrid, UnBoundedSparseDenseGrid
from sceneops._hash_containers import HashEmbedding, HashMap, HashSet
from sceneops._hash_engine import ASHEngine
from sceneops._hash_module import ASHModule
from sceneops._library import built_with_cuda, cmake_prefix_path, library_path, runner_path
from sceneops._lookup import *
from sceneops._mesh import Mesh
from sceneops._neighbor_index import NeighborIndex
from sceneops._neighbor_offsets import enumerate_neighbor_coord_offsets
from sceneops._nms import *
from sceneops._predictor import Predictor
from sceneops._roi_align import *
from sceneops._sampling import *
from sceneops._sparse import *
from sceneops._voxel import *
from sceneops._voxel_modules import DynamicScatter, Voxelization

__version__ = "0.2.0"

__all__ = [
    "ASHEngine",
    "ASHModule",
    "AccelerationReport",
    "BoundedSparseDenseGrid",
    "DotDict",
    "DynamicScatter",
    "HashEmbedding",
    "HashMap",
    "HashSet",
    "Mesh",
    "NeighborIndex",
    "Predictor",
    "SparseDenseGrid",
    "UnBoundedSparseDenseGrid",
    "Voxelization",
    "accelerate",
    "built_with_cuda",
    "cmake_prefix_path",
    "enumerate_neighbor_coord_offsets",
    "library_path",
    "runner_path",
]
# Each family's module lists its own functions.
__all__ += _attention.__all__
__all__ += _boxes.__all__
__all__ += _chamfer.__all__
__all__ += _correlation.__all__
__all__ += _deform_conv.__all__
__all__ += _lookup.__all__
__all__ += _nms.__all__
__all__ += _roi_align.__all__
__all__ += _sampling.__all__
__all__ += _sparse.__all__
__all__ += _voxel.__all__
