"""Finds and loads libsceneops.so."""

import importlib.util
import json
import shlex
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

import torch

_PACKAGE = Path(__file__).parent
_RECORD = "lib/sceneops-build.json"

cmake_prefix_path = str(_PACKAGE)
"""For `CMAKE_PREFIX_PATH`, so that `find_package(sceneops)` finds this build."""


def library_path() -> str:
    """Returns the path of libsceneops.so, for `torch.ops.load_library`, dlopen or LD_PRELOAD."""
    return str(_PACKAGE / "lib" / "libsceneops.so")


def runner_path() -> str:
    """Returns the path of `sceneops-run`, the program that runs a saved model without Python."""
    return str(_PACKAGE / "bin" / "sceneops-run")


def built_with_cuda() -> bool:
    """Returns whether the library has CUDA kernels. It does not check that there is a GPU."""
    return bool(torch.ops.sceneops._built_with_cuda())


def build_record() -> dict[str, str]:
    """What the library was built for: its "torch", "cuda" and "architectures"."""
    return json.loads((_PACKAGE / _RECORD).read_text())


def check_device(device: str) -> None:
    """Raises `ValueError` unless `device` is "cpu", or "cuda" with a GPU that sceneops can use."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"expected the device cpu or cuda, got {device!r}")
    if device == "cuda" and not built_with_cuda():
        raise ValueError("cannot use CUDA: sceneops was built without it")
    if device == "cuda" and not torch.cuda.is_available():
        raise ValueError("cannot use CUDA: there is no GPU")


def rebuild_command() -> str:
    """The shell command that builds this copy of sceneops again, for this interpreter's torch."""
    script = Path(__file__).resolve().parents[2] / "scripts" / "build"
    if script.is_file():
        return f"PYTHON={shlex.quote(sys.executable)} {shlex.quote(str(script))}"
    # From its cache pip would install the wheel that it built for the old torch.
    options = "--no-build-isolation --no-deps --force-reinstall --no-cache-dir"
    source = _installed_from()
    notes = [] if source else ["in a checkout of sceneops"]
    if importlib.util.find_spec("scikit_build_core") is None:
        notes.append("after: pip install scikit-build-core cmake ninja")
    command = f"{shlex.quote(sys.executable)} -m pip install {options} {shlex.quote(source or '.')}"
    return f"{command}  # {', '.join(notes)}" if notes else command


def _installed_from() -> str | None:
    """The repository or folder that pip recorded; None for a ready-made wheel."""
    try:
        origin = json.loads(metadata.distribution("sceneops").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None
    if "vcs_info" in origin:
        return f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
    if "dir_info" in origin:
        return unquote(urlsplit(origin["url"]).path)
    return None


def _needs_rebuilding(reason: str) -> ImportError:
    return ImportError(f"{reason}. Build sceneops again with: {rebuild_command()}")


def _check_build() -> None:
    """Says what is wrong where loading would only report a missing file or symbol."""
    for path in (Path(library_path()), _PACKAGE / _RECORD):
        if not path.is_file():
            raise _needs_rebuilding(f"{path} is missing")
    build = build_record()
    mismatch = (
        f"sceneops was built for torch {build['torch']}, but torch {torch.__version__} is installed"
    )
    if build["torch"].partition("+")[0] != str(torch.__version__).partition("+")[0]:
        raise _needs_rebuilding(mismatch)
    found_cuda = torch.version.cuda or ""
    if build["cuda"] and build["cuda"].partition(".")[0] != found_cuda.partition(".")[0]:
        has = f"CUDA {found_cuda}" if found_cuda else "no CUDA"
        raise _needs_rebuilding(f"{mismatch}, which has {has} in place of CUDA {build['cuda']}")


def _load() -> None:
    _check_build()
    try:
        torch.ops.load_library(library_path())
    except OSError as error:
        # Only the cause names the missing symbol or file.
        reason = f"sceneops does not load under torch {torch.__version__}"
        raise _needs_rebuilding(f"{reason}: {error.__cause__ or error}") from None


_load()
