"""`open_model`: a Predictor for a saved file, or for a name that `sceneops export` takes."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import sceneops
import sceneops.models
from sceneops._files import open_whole
from sceneops._library import check_device
from sceneops.models.detectors import hf_loading, tv_loading
from sceneops.models.torchvision_parts import fetched_files

from .bundled import HF, RAFT_NAMES, check_name, export_model, has_weights, is_name, short_name
from .record import read_record

Record = dict[str, Any]

_MOST_CACHED_FILES = 8
_KEY_DIGITS = 16
_HF_SUFFIXES = (".json", ".safetensors", ".bin")
_LIBRARIES = ("torch", "torchvision", "transformers", "timm")


def open_model(
    model: str | os.PathLike[str],
    *,
    weights: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    precision: str | None = None,
    progress: bool = True,
    **options: Any,
) -> tuple[sceneops.Predictor, Record | None]:
    """Opens a trained model, and returns its Predictor and its record.

    A name is exported as TorchScript on first use. The file is kept under `torch.hub.get_dir()`,
    and serves until the weights, sceneops or a library that built it changes.

    Args:
        model: A .pt or .pt2 file, or any name that `export_model` takes.
        weights: A checkpoint for the named model.
        device: "cpu", "cuda" or "cuda:INDEX".
        precision: That of the named model: by default "half" on a GPU, and "float32" on the CPU.
        progress: Whether an export shows its stages on stderr.
        **options: Further arguments of `Predictor`, such as `results_on_host`.

    Raises:
        ValueError: The model has random weights, or cannot be exported or run.
        OSError: A file cannot be read or downloaded.
        ModuleNotFoundError: The name needs a library that is not installed.
    """
    if not isinstance(model, str) or not is_name(model):
        record = _check_file(model, weights, precision)
        return sceneops.Predictor(model, device, **options), record
    if weights is None and not has_weights(model):
        raise ValueError(f"{model} comes with no trained weights; give a checkpoint with --weights")
    kind = device.partition(":")[0]
    check_device(kind)
    precision = precision or ("half" if kind == "cuda" else "float32")

    def export(path: Path) -> None:
        with torch.cuda.device(device if kind == "cuda" else -1):
            export_model(
                model, path, weights=weights, device=kind, precision=precision, progress=progress
            )

    def load(path: Path) -> tuple[sceneops.Predictor, Record | None]:
        return sceneops.Predictor(path, device, **options), read_record(path)

    sources = _describe_sources(model, weights)  # Now, since training may overwrite a checkpoint.

    def cached() -> Path:
        fetched = fetched_files(model) if model in (*tv_loading.NAMES, *RAFT_NAMES) else []
        facts = model, precision, sources, _stamps(fetched if weights is None else [])
        key = hashlib.sha256(ascii(facts).encode()).hexdigest()[:_KEY_DIGITS]
        return Path(torch.hub.get_dir(), "sceneops", f"{short_name(model)}-{key}.pt")

    with contextlib.suppress(OSError, ValueError):  # It is absent, or damaged.
        opened = load(path := cached())
        with contextlib.suppress(OSError):
            os.utime(path)
        return opened
    with tempfile.TemporaryDirectory() as folder:
        export(path := Path(folder, f"{short_name(model)}.pt"))
        with contextlib.suppress(OSError):  # A full or read-only cache only costs time.
            _store(path, cached())
        return load(path)


def _check_file(
    path: str | os.PathLike[str], weights: str | os.PathLike[str] | None, precision: str | None
) -> Record | None:
    """Returns the file's record, unless the file or the options that come with it are unfit."""
    if isinstance(path, str) and not (os.path.exists(path) or Path(path).suffix):
        check_name(path)  # It is more likely a misspelt name.
    record = read_record(path)
    known = record or {}
    if known.get("untrained"):
        raise ValueError(f"{path}: was exported with random weights; export it with --weights")
    if weights is not None:
        raise ValueError(f"{path}: holds its own weights; --weights goes with a model's name")
    if precision is not None and precision != known.get("precision", "float32"):
        raise ValueError(f"{path}: was not saved in {precision}; export it with that --precision")
    return record


def _describe_sources(name: str, weights: str | os.PathLike[str] | None) -> list[object]:
    """What an exported file depends on, but for the weights that torchvision fetches."""
    facts: list[object] = [sceneops.__version__, *map(_version, _LIBRARIES)]
    files = [] if weights is None else [Path(weights)]
    if name.startswith(HF):
        folder, is_local = hf_loading.find_folder(name.removeprefix(HF))
        facts.append(folder.resolve())  # The Hub's is named after its commit.
        files += sorted(x for x in folder.iterdir() if x.suffix in _HF_SUFFIXES and is_local)
    # A checkout changes without a new version.
    files += sorted(Path(sceneops.__path__[0]).glob("*.py"))
    for module in (__file__, sceneops.models.__file__):
        files += sorted(x for x in Path(module).parent.rglob("*") if x.suffix in (".py", ".pt"))
    return [*facts, *_stamps(files)]


def _stamps(files: list[Path]) -> list[tuple[int, ...]]:
    """Numbers that change when a file does, and are far quicker to get than a hash."""
    return [(x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for x in map(os.stat, files)]


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def _store(file: Path, cached: Path) -> None:
    """Copies a file into the cache, in place of those that have gone unused for longest."""
    cached.parent.mkdir(parents=True, exist_ok=True)
    ours = cached.parent.glob(f"*-{'[0-9a-f]' * _KEY_DIGITS}.pt")
    for old in sorted(ours, key=os.path.getmtime, reverse=True)[_MOST_CACHED_FILES - 1 :]:
        old.unlink()
    with open(file, "rb") as source, open_whole(cached) as copy:
        shutil.copyfileobj(source, copy)
