"""Puts the replacements under the originals' own module names."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from sceneops.compat._stand_ins import StandIn, add_stand_in

Members = dict[str, Any]


def _members(module: str, *names: str) -> Members:
    """The named or else the public members of a module, relative to `sceneops.compat`."""
    found = importlib.import_module(module, __package__)
    public = getattr(found, "__all__", [x for x in vars(found) if not x.startswith("_")])
    return {name: getattr(found, name) for name in names or public}


def _add_with_submodules(name: str, members: Members, *submodules: str) -> None:
    for module in (name, *(f"{name}.{each}" for each in submodules)):
        add_stand_in(module, members)


def _mmcv(name: str) -> None:
    ours = _members(".mmcv") | _members("._mmcv_sparse")
    if importlib.util.find_spec("mmcv") is None:
        add_stand_in("mmcv", {"__version__": "2.1.0"})
        add_stand_in("mmcv._ext", _members("._extensions.mmcv"))
        submodules = (
            "ball_query box_iou_rotated chamfer_distance correlation deform_conv diff_iou_rotated "
            "focal_loss furthest_point_sample gather_points group_points iou3d knn "
            "modulated_deform_conv multi_scale_deform_attn nms points_in_boxes points_sampler "
            "roi_align scatter_points sparse_conv sparse_modules sparse_pool sparse_structure "
            "three_interpolate three_nn voxelize"
        )
        _add_with_submodules("mmcv.ops", ours, *submodules.split())
        return

    # mmcv's own Python stays, for the operators that need no kernel.
    version = importlib.import_module("mmcv").__version__
    if version.startswith(("0.", "1.")):
        raise ImportError(f"install needs mmcv or mmcv-lite 2, but found {version}")
    add_stand_in("mmcv._ext", _members("._extensions.mmcv"))
    importlib.import_module("mmcv.ops")
    for module in [x for key, x in list(sys.modules.items()) if f"{key}.".startswith("mmcv.ops.")]:
        vars(module).update({key: ours[key] for key in ours.keys() & vars(module).keys()})
    registry = importlib.import_module("mmengine.registry").MODELS
    for key, layer in list(registry.module_dict.items()):
        if layer.__module__.startswith("mmcv.ops.") and layer.__name__ in ours:
            registry.register_module(key, force=True, module=ours[layer.__name__])


def _spconv(name: str) -> None:
    layers = _members(".spconv")
    submodules = "conv", "core", "modules", "pool", "utils"
    add_stand_in("spconv", {"__version__": "2.3.8", "ConvAlgo": layers["ConvAlgo"]})
    add_stand_in("spconv.core", _members(".spconv", "ConvAlgo"))
    add_stand_in("spconv.pytorch", {key: x for key, x in layers.items() if key not in submodules})
    for submodule in submodules:
        add_stand_in(f"spconv.pytorch.{submodule}", _members(f".spconv.{submodule}"))


def _pointnet2(name: str) -> None:
    members = _members(".pointnet2") | {"__version__": "3.0.0"}
    _add_with_submodules(name, members, "pointnet2_utils", "pointnet2_modules")
    add_stand_in(f"{name}._ext", _members("._extensions.pointnet2"))


def _correlation_sampler(name: str) -> None:
    members = _members("sceneops", "SpatialCorrelationSampler", "spatial_correlation_sample")
    _add_with_submodules(name, members, name)


def _chamfer_package(name: str) -> None:
    dims = name.removeprefix("chamfer")
    members = _members("sceneops", f"chamfer_{dims}Dist")
    function = type(f"chamfer_{dims}Function", (), {"apply": members[f"chamfer_{dims}Dist"]()})
    _add_with_submodules(name, members | {function.__name__: function}, f"dist_chamfer_{dims}")


def _ash(name: str) -> None:
    maps = "ASHEngine", "ASHModule", "HashEmbedding", "HashMap", "HashSet"
    grids = "BoundedSparseDenseGrid", "SparseDenseGrid", "UnBoundedSparseDenseGrid"
    members = _members("sceneops", *maps, *grids, "DotDict", "enumerate_neighbor_coord_offsets")
    _add_with_submodules(name, members, "common", "core", "grid", "hashmap")


def _extension(module: str, name: str) -> None:
    add_stand_in(name, _members(module))


_INSTALLERS: dict[str, Callable[[str], None]] = {
    "mmcv": _mmcv,
    "spconv": _spconv,
    "pointnet2_ops": _pointnet2,
    "spatial_correlation_sampler": _correlation_sampler,
    **{f"chamfer{dims}D": _chamfer_package for dims in (2, 3, 5, 6)},
    **dict.fromkeys(
        ("chamfer", "chamfer_2D", "chamfer_3D", "chamfer_5D", "chamfer_6D"),
        functools.partial(_extension, "._extensions.chamfer"),
    ),
    "ash": _ash,
    "alt_cuda_corr": functools.partial(_extension, "._extensions.alt_cuda_corr"),
    "corr_sampler": functools.partial(_extension, "._extensions.corr_sampler"),
    "MultiScaleDeformableAttention": functools.partial(_extension, ".deformable_detr"),
}


def install(*names: str) -> None:
    """Makes sceneops answer to other libraries' imports, for the rest of this process.

    Call it before importing the code that uses them. A name that sceneops lacks can still be
    imported, and raises `NotImplementedError` when it is called. A second call changes nothing.

    Args:
        *names: Top-level modules: "mmcv", "spconv", "pointnet2_ops", "spatial_correlation_sampler",
            "ash", "alt_cuda_corr", "corr_sampler", "MultiScaleDeformableAttention", "chamfer", and
            "chamfer3D" or "chamfer_3D" with 2, 3, 5 or 6 dimensions.

    Raises:
        ValueError: A name is unknown.
        ImportError: An original is imported already. Nothing is installed then.
    """
    if not names or not all(isinstance(name, str) and name in _INSTALLERS for name in names):
        raise ValueError(f"install takes some of {', '.join(_INSTALLERS)}, but got {list(names)}")
    replaced = {name: "mmcv._ext" if name == "mmcv" else name for name in names}
    for module in replaced.values():
        if not isinstance(found := sys.modules.get(module), StandIn | None):
            raise ImportError(
                f"install will not shadow {found!r}, which is imported already. Call it earlier."
            )
    for name, module in replaced.items():
        if sys.modules.get(module) is None:
            _INSTALLERS[name](name)
