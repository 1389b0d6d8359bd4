"""`sceneops export`: writes PWC-Net, RetinaNet or PointPillars."""

import os
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn

import sceneops
from sceneops._files import would_replace
from sceneops.models import read_checkpoint

from .formats import check_target, find_compilers
from .samples import street, texture
from .saving import check_precision, save_model
from .triton import write_repository
from .weights import build_pointpillars, build_pwcnet, build_retinanet

MODELS = ("pwcnet", "retinanet", "pointpillars")

# The examples' sizes. A GPU's kernels are chosen for them. The CPU's are not, and there the check
# is slow, so they are small: RetinaNet scales a wide image to fewer pixels.
_TYPICAL_SIZES = {
    "cuda": {"pwcnet": (448, 1024), "retinanet": (800, 1216)},
    "cpu": {"pwcnet": (128, 192), "retinanet": (128, 640)},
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
    precision: str = "float32",
    triton: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> None:
    """Writes a bundled model as TorchScript or as an AOTInductor package, like `sceneops export`.

    The file is optimised and checked as in `save_model`. A failure leaves any earlier file at
    `path` as it was.

    Args:
        name: "pwcnet", "retinanet" or "pointpillars".
        path: The file to write. Its suffix selects TorchScript (.pt) or a package (.pt2). With
            None, only the `triton` repository is written, and it holds TorchScript.
        weights: A checkpoint file. With None, PWC-Net has the shipped weights, and the other models
            have random ones from a fixed seed.
        device: "cpu" or "cuda". A package runs only there.
        size: The only (height, width) that a package takes. With None it takes any, as TorchScript
            always does.
        batch: The only number of images or clouds that a package takes, or None likewise.
        resize: For RetinaNet, the length to which an image's shorter side is scaled, and the limit
            on its longer side. The default is (800, 1333).
        epsilon: For RetinaNet, the epsilon of the batch norms. By default it follows the weights.
        precision: "float32", "half" or "bfloat16". Inputs and results are float32 in any case.
        triton: A folder in which to write a model repository for Triton, with this model in it.
        progress: Whether to show the stages and the elapsed time on stderr.

    Raises:
        ValueError: An option or the checkpoint does not suit the model, the device or a compiler
            is missing, or the file fails the check.
        OSError: A file cannot be read or written.
        ModuleNotFoundError: The model is RetinaNet, and torchvision is not installed.
    """
    _check_options(name, size, batch, resize, epsilon)
    check_precision(precision)
    _check_output(path, weights, triton)
    check_device(device)
    is_package = path is not None and Path(path).suffix == ".pt2"
    if is_package:
        find_compilers(for_cuda=device == "cuda")
    else:
        size = batch = None

    model = build_model(name, weights, resize, epsilon).to(device)
    inputs = _examples(name, size or _TYPICAL_SIZES[device].get(name), batch or 1)
    axes = [0] * (batch is None) + ([1] if name == "pointpillars" else [2, 3] * (size is None))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{name}.pt") if path is None else path
        examples = tuple(x.to(device) for x in inputs.values())
        dynamic = dict.fromkeys(inputs, axes)
        untrained = weights is None and not has_weights(name)
        save_model(
            model,
            examples,
            file,
            precision,
            dynamic=dynamic,
            untrained=untrained,
            progress=progress,
        )
        if triton is not None:
            write_repository(file, triton, name)


def build_model(
    name: str,
    weights: str | os.PathLike[str] | None,
    resize: tuple[int, int] | None = None,
    epsilon: float | None = None,
) -> nn.Module:
    """Builds the eager model that `export_model` writes for these arguments, on the CPU."""
    state = None if weights is None else read_checkpoint(weights)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            if name == "retinanet":
                return build_retinanet(state, resize, epsilon)
            return build_pwcnet(state) if name == "pwcnet" else build_pointpillars(state)
    except ValueError as error:
        if weights is None:
            raise
        raise ValueError(f"{weights}: {error}") from error


def is_name(name: str) -> bool:
    """Returns whether `export_model` takes this as a model's name."""
    return name in MODELS


def check_name(name: str) -> None:
    """Raises `ValueError` unless `is_name(name)`."""
    if not is_name(name):
        raise ValueError(f"expected one of {', '.join(MODELS)}, got {name!r}")


def has_weights(name: str) -> bool:
    """Returns whether the named model is trained even without a checkpoint."""
    return name not in ("retinanet", "pointpillars")


def _check_options(
    name: str,
    size: tuple[int, int] | None,
    batch: int | None,
    resize: tuple[int, int] | None,
    epsilon: float | None,
) -> None:
    check_name(name)
    if size is not None and name == "pointpillars":
        raise ValueError("pointpillars has no size: it takes any number of points")
    for option, value in (("resize", resize), ("epsilon", epsilon)):
        if value is not None and name != "retinanet":
            raise ValueError(f"{option} is an option of retinanet, not of {name}")
    for option, pair in (("size", size), ("resize", resize)):
        if pair is not None and (len(pair) != 2 or min(pair) < 1):
            raise ValueError(f"expected {option} to be two positive integers, got {pair}")
    if resize is not None and resize[0] > resize[1]:
        raise ValueError(f"expected resize to give the short side first, got {resize}")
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


def check_device(device: str) -> None:
    """Raises `ValueError` unless `device` is "cpu", or "cuda" with a GPU that sceneops can use."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"expected the device cpu or cuda, got {device!r}")
    if device == "cuda" and not sceneops.built_with_cuda():
        raise ValueError("cannot use CUDA: sceneops was built without it")
    if device == "cuda" and not torch.cuda.is_available():
        raise ValueError("cannot use CUDA: there is no GPU")


def _examples(name: str, size: tuple[int, int] | None, batch: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    if size is None:
        return {"points": torch.stack([street(generator) for _ in range(batch)])}
    images = torch.cat([texture(size, generator) for _ in range(batch)])
    if name == "retinanet":
        return {"images": images}
    return {"frame1": images, "frame2": images.roll((3, -5), dims=(2, 3))}
