"""`sceneops export`: writes PWC-Net, RetinaNet or PointPillars."""

import errno
import os
from pathlib import Path

import torch
from torch import nn

import sceneops
from sceneops._files import would_replace
from sceneops.models import read_checkpoint

from .formats import find_compilers, save_package, save_torchscript
from .weights import build_pointpillars, build_pwcnet, build_retinanet

MODELS = ("pwcnet", "retinanet", "pointpillars")
SUFFIXES = (".pt", ".pt2")
DEFAULT_SIZE = (480, 640)

# The kernels are tuned for this many points, and take any number.
_TYPICAL_POINTS = 100_000
_DETECTOR_OPTIONS = {
    # torch.export assumes two points or more, but nothing in the graph depends on that.
    "aot_inductor.check_lowerbound": False,
    # This leaves short sorts to torch. Triton takes most of a minute to compile one.
    "triton.persistent_reductions": False,
}


def export_model(
    name: str,
    path: str | os.PathLike[str],
    *,
    weights: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    size: tuple[int, int] | None = None,
    batch: int | None = None,
    resize: tuple[int, int] | None = None,
    epsilon: float | None = None,
) -> None:
    """Writes a bundled model as TorchScript or as an AOTInductor package, like `sceneops export`.

    A failure leaves any earlier file at `path` as it was.

    Args:
        name: "pwcnet", "retinanet" or "pointpillars".
        path: The file to write. Its suffix selects TorchScript (.pt) or a package (.pt2).
        weights: A checkpoint file. With None, PWC-Net has the shipped weights, and the other models
            have random ones from a fixed seed.
        device: "cpu" or "cuda". A package runs only there.
        size: The (height, width) of a package's images, by default (480, 640). TorchScript takes
            any size.
        batch: The number of images or clouds that a package takes. With None it takes one image, or
            one cloud with no batch dimension. TorchScript takes any number.
        resize: For RetinaNet, the length to which an image's shorter side is scaled, and the limit
            on its longer side. The default is (800, 1333).
        epsilon: For RetinaNet, the epsilon of the batch norms. By default it follows the weights.

    Raises:
        ValueError: An option or the checkpoint does not suit the model, or the device or a compiler
            is missing.
        OSError: A file cannot be read or written.
        ModuleNotFoundError: The model is RetinaNet, and torchvision is not installed.
    """
    _check_options(name, size, batch, resize, epsilon)
    _check_output(path, weights)
    _check_device(device)
    is_package = Path(path).suffix == ".pt2"
    if is_package:
        find_compilers(for_cuda=device == "cuda")

    model = build_model(name, weights, resize, epsilon).to(device)
    if is_package:
        program = _to_program(name, model, device, size or DEFAULT_SIZE, batch)
        save_package(program, path, None if name == "pwcnet" else _DETECTOR_OPTIONS)
    else:
        save_torchscript(model, path)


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


def _check_options(
    name: str,
    size: tuple[int, int] | None,
    batch: int | None,
    resize: tuple[int, int] | None,
    epsilon: float | None,
) -> None:
    if name not in MODELS:
        raise ValueError(f"expected one of {', '.join(MODELS)}, got {name!r}")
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


def _check_output(path: str | os.PathLike[str], weights: str | os.PathLike[str] | None) -> None:
    """Finds the common mistakes before minutes of compilation."""
    if Path(path).suffix not in SUFFIXES:
        raise ValueError(f"{path}: expected a name that ends in .pt or .pt2")
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if not os.path.isdir(os.path.dirname(path) or os.curdir):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    if weights is not None and would_replace(path, weights):
        raise ValueError(f"{path}: is the file of weights; choose another name")


def _check_device(device: str) -> None:
    if device not in ("cpu", "cuda"):
        raise ValueError(f"expected the device cpu or cuda, got {device!r}")
    if device == "cuda" and not sceneops.built_with_cuda():
        raise ValueError("cannot use CUDA: sceneops was built without it")
    if device == "cuda" and not torch.cuda.is_available():
        raise ValueError("cannot use CUDA: there is no GPU")


def _to_program(
    name: str, model: nn.Module, device: str, size: tuple[int, int], batch: int | None
) -> torch.export.ExportedProgram:
    if name == "pointpillars":
        clouds = () if batch is None else (batch,)
        inputs = [torch.zeros(*clouds, _TYPICAL_POINTS, 4, device=device)]
        dynamic_shapes = [{len(clouds): torch.export.Dim.DYNAMIC}]
    else:
        count = 2 if name == "pwcnet" else 1
        inputs = [torch.zeros(batch or 1, 3, *size, device=device) for _ in range(count)]
        dynamic_shapes = None
    with torch.no_grad():
        return torch.export.export(model, tuple(inputs), dynamic_shapes=dynamic_shapes)
