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


def _check_build() -> None:
    """Says what is wrong where loading would only report a missing file or symbol."""
    remedy = "run scripts/build, or `pip install --no-build-isolation --force-reinstall --no-deps`"
    if not Path(library_path()).is_file():
        raise ImportError(f"{library_path()} is missing: in the sceneops checkout, {remedy}")
    built_for = (_PACKAGE / "lib" / "torch-version.txt").read_text().strip()
    if built_for.partition("+")[0] != str(torch.__version__).partition("+")[0]:
        raise ImportError(
            f"sceneops was built for torch {built_for}, but torch {torch.__version__} is "
            f"installed: in the sceneops checkout, {remedy}"
        )


_check_build()
torch.ops.load_library(library_path())
