"""Finds and loads libsceneops.so."""

from pathlib import Path

import torch

_PACKAGE = Path(__file__).parent


def library_path() -> str:
    """The shared library, for `torch.ops.load_library`, `dlopen` or `LD_PRELOAD`."""
    return str(_PACKAGE / "lib" / "libsceneops.so")


def runner_path() -> str:
    """The `sceneops-run` program."""
    return str(_PACKAGE / "bin" / "sceneops-run")


def built_with_cuda() -> bool:
    """Whether the library holds CUDA kernels."""
    return bool(torch.ops.sceneops._built_with_cuda())


if not Path(library_path()).is_file():
    raise ImportError(f"{library_path()} is missing: build sceneops with scripts/build")
torch.ops.load_library(library_path())
