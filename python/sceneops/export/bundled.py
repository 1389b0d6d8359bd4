"""`sceneops export`: writes a bundled model, or a detector of torchvision or transformers."""

import math
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from sceneops._files import would_replace
from sceneops._library import check_device
from sceneops.models import read_checkpoint
from sceneops.models.detectors import hf_loading, tv_loading
from sceneops.models.raft.network import NAMES as RAFT_NAMES

from .formats import check_target, find_compilers
from .samples import street, street_with_ages, texture
from .saving import check_precision, save_model
from .triton import write_repository
from .weights import (
    build_pointpillars,
    build_pwcnet,
    build_raft,
    build_retinanet,
    build_voxel_detector,
)

_LIDAR_MODELS = ("pointpillars", "second", "centerpoint")
FLOW_MODELS = ("pwcnet", *RAFT_NAMES)
MODELS = (*FLOW_MODELS, "retinanet", *_LIDAR_MODELS)
HF = "hf:"  # Starts the name of a detector in transformers.

# The examples' sizes. A GPU's kernels are chosen for them. The CPU's are not, and there the check
# is slow, so they are small: a detector scales a wide image to fewer pixels.
_TYPICAL_SIZES = {
    "cuda": {"flow": (448, 1024), "retinanet": (800, 1216), "detector": (800, 1216)},
    "cpu": {"flow": (128, 192), "retinanet": (128, 640), "detector": (128, 1280)},
}


def export_model(
    name: str,
    path: str | os.PathLike[str] | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    size: tuple[int, int] | None = None,
    batch: int | None = None,
    resize: tuple[int, int] | None = None,
    epsilon: float | None = None,
    classes: Sequence[str] | None = None,
    precision: str = "float32",
    triton: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> None:
    """Writes a named model as TorchScript or as an AOTInductor package, like `sceneops export`.

    The file is optimised and checked as in `save_model`. A failure leaves any earlier file at
    `path` as it was.

    Args:
        name: "pwcnet", "raft_large", "raft_small", "retinanet", "pointpillars", "second",
            "centerpoint", the name of a torchvision detector's builder, or "hf:" and the folder or
            the Hub's name of a detector in transformers.
        path: The file to write. Its suffix selects TorchScript (.pt) or a package (.pt2). With
            None, only the `triton` repository is written, and it holds TorchScript.
        weights: A checkpoint file. With None, PWC-Net has the shipped weights, and torchvision's
            networks their default ones. "retinanet" and the LiDAR models have random ones, as the
            record says.
        device: "cpu" or "cuda". A package runs only there.
        size: The only (height, width) that a package takes. With None it takes any, as TorchScript
            always does. A package of an R-CNN, FCOS, SSD or a detector in transformers needs one.
        batch: The only number of images or clouds that a package takes, or None likewise. For
            those four, None means 1.
        resize: For torchvision's detectors but SSD, the length to which an image's shorter side is
            scaled, and the limit on its longer side. The default is torchvision's.
        epsilon: For torchvision's detectors, that of the batch norms. By default it follows the
            weights.
        classes: A detector's class names, indexed by label, in place of its own.
        precision: "float32", "half" or "bfloat16". Inputs and results are float32 in any case.
        triton: A folder in which to write a model repository for Triton, with this model in it.
        progress: Whether to show the stages and the elapsed time on stderr.

    Raises:
        ValueError: An option or the checkpoint does not suit the model, the device or a compiler
            is missing, or the file fails the check.
        OSError: A file cannot be read, downloaded or written.
        ModuleNotFoundError: The model needs a library that is not installed.
    """
    _check_options(name, weights, size, batch, resize, epsilon, classes is not None)
    check_precision(precision)
    _check_output(path, weights, triton)
    check_device(device)
    is_package = path is not None and Path(path).suffix == ".pt2"
    if is_package and name not in MODELS and _family(name) != "retinanet":
        if size is None:  # Their code branches on sizes, and a package would keep one branch.
            raise ValueError(f"a package of {name} needs --size; a .pt file takes any size")
        batch = batch or 1
    if is_package:
        find_compilers(for_cuda=device == "cuda")
    else:
        size = batch = None

    model = build_model(name, weights, resize, epsilon, progress).to(device)
    if classes is not None and len(classes) != (count := len(getattr(model, "CLASSES", ()))):
        raise ValueError(
            f"expected {count} class names, one for each label from 0, got {len(classes)}"
        )
    kind = _kind(name)
    inputs = _examples(kind, size or _TYPICAL_SIZES[device].get(kind), batch or 1)
    axes = [0] * (batch is None) + ([1] if name in _LIDAR_MODELS else [2, 3] * (size is None))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{short_name(name)}.pt") if path is None else path
        save_model(
            model,
            tuple(x.to(device) for x in inputs.values()),
            file,
            precision,
            dynamic=dict.fromkeys(inputs, axes),
            classes=classes,
            untrained=weights is None and not has_weights(name),
            progress=progress,
        )
        if triton is not None:
            write_repository(file, triton, short_name(name))


def build_model(
    name: str,
    weights: str | os.PathLike[str] | None,
    resize: tuple[int, int] | None = None,
    epsilon: float | None = None,
    progress: bool = True,
) -> nn.Module:
    """Builds the eager model that `export_model` writes for these arguments, on the CPU."""
    state = None if weights is None else read_checkpoint(weights)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            if name.startswith(HF):
                return hf_loading.load_detector(name.removeprefix(HF), progress)
            if name in tv_loading.NAMES:
                return tv_loading.build_detector(name, state, resize, epsilon, progress)
            if name in RAFT_NAMES:
                return build_raft(name, state, progress)
            if name == "retinanet":
                return build_retinanet(state, resize, epsilon)
            if name in ("second", "centerpoint"):
                return build_voxel_detector(name, state)
            return build_pwcnet(state) if name == "pwcnet" else build_pointpillars(state)
    except ValueError as error:
        if weights is None:
            raise
        raise ValueError(f"{weights}: {error}") from error


def is_name(name: str) -> bool:
    """Returns whether `export_model` takes this as a model's name."""
    return name in MODELS or name in tv_loading.NAMES or (name.startswith(HF) and name != HF)


def check_name(name: str) -> None:
    """Raises `ValueError` unless `is_name(name)`."""
    if not is_name(name):
        names = ", ".join([*MODELS, *tv_loading.NAMES])
        raise ValueError(f"expected {HF}NAME or one of {names}, got {name!r}")


def has_weights(name: str) -> bool:
    """Returns whether the named model is trained even without a checkpoint."""
    return name not in ("retinanet", *_LIDAR_MODELS)


def short_name(name: str) -> str:
    """Returns a name for a file or a folder: "detr-resnet-50" for "hf:facebook/detr-resnet-50"."""
    last = os.path.basename(os.path.abspath(name.removeprefix(HF)))
    return re.sub(r"[^\w-]", "_", last[-60:], flags=re.ASCII) or "model"


def _kind(name: str) -> str:
    """What decides a model's example inputs."""
    if name in FLOW_MODELS:
        return "flow"
    return name if name in MODELS else "retinanet" if _family(name) == "retinanet" else "detector"


def _family(name: str) -> str | None:
    """The family of a torchvision detector, or None for any other model."""
    return tv_loading.family(name) if name in (*tv_loading.NAMES, "retinanet") else None


def _check_options(
    name: str,
    weights: str | os.PathLike[str] | None,
    size: tuple[int, int] | None,
    batch: int | None,
    resize: tuple[int, int] | None,
    epsilon: float | None,
    has_classes: bool,
) -> None:
    check_name(name)
    if size is not None and name in _LIDAR_MODELS:
        raise ValueError(f"{name} has no size: it takes any number of points")
    for option, value in (("resize", resize), ("epsilon", epsilon)):
        if value is not None and _family(name) is None:
            raise ValueError(f"{option} is an option of torchvision's detectors, not of {name}")
    if resize is not None and name.startswith("ssd"):
        raise ValueError(f"{name} has no resize option: it scales every image to one size")
    if weights is not None and name.startswith(HF):
        raise ValueError(f"{name} brings its own weights; for others, give {HF}FOLDER")
    if epsilon is not None and not 0 <= epsilon < math.inf:
        raise ValueError(f"expected epsilon to be 0 or more, got {epsilon}")
    for option, pair in (("size", size), ("resize", resize)):
        if pair is not None and (len(pair) != 2 or min(pair) < 1):
            raise ValueError(f"expected {option} to be two positive integers, got {pair}")
    if resize is not None and resize[0] > resize[1]:
        raise ValueError(f"expected resize to give the short side first, got {resize}")
    if has_classes and (name in FLOW_MODELS or (name == "retinanet" and weights is None)):
        raise ValueError(f"classes is an option of trained detectors, not of {name}")
    if batch is not None and batch < 1:
        raise ValueError(f"expected batch to be positive, got {batch}")


def _check_output(
    path: str | os.PathLike[str] | None,
    weights: str | os.PathLike[str] | None,
    triton: str | os.PathLike[str] | None,
) -> None:
    """Finds the common mistakes before minutes of compilation."""
    if triton is not None and os.path.exists(triton) and not os.path.isdir(triton):
        raise ValueError(f"{triton}: is a file, but a repository for Triton is a folder")
    if path is None and triton is None:
        raise ValueError("expected a file to write, or a folder for Triton")
    if path is not None:
        check_target(path)
        if weights is not None and would_replace(path, weights):
            raise ValueError(f"{path}: is the file of weights; choose another name")


def _examples(kind: str, size: tuple[int, int] | None, batch: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    if size is None:
        sweep = street_with_ages if kind == "centerpoint" else street
        return {"points": torch.stack([sweep(generator) for _ in range(batch)])}
    images = torch.cat([texture(size, generator) for _ in range(batch)])
    if kind != "flow":
        return {"images": images}
    return {"frame1": images, "frame2": images.roll((3, -5), dims=(2, 3))}
