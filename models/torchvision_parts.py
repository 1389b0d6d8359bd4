"""Imports torchvision, and fetches its weights, with errors that say what to do."""

import contextlib
import io
import sys
from pathlib import Path
from typing import Any

import torch


def import_torchvision(name: str) -> Any:
    """Returns torchvision, or raises an error that says how to install it for the named model."""
    try:
        import torchvision
    except ModuleNotFoundError as error:
        if error.name != "torchvision":
            raise
        # Unless torch is held, pip replaces it to suit the newest torchvision.
        command = f"pip install torchvision torch=={torch.__version__.partition('+')[0]}"
        raise ModuleNotFoundError(
            f"{name}: building one needs torchvision: {command}", name=error.name
        ) from None
    return torchvision


def fetched_files(name: str) -> list[Path]:
    """Returns the files that may hold the named builder's default weights, without torchvision."""
    return sorted(Path(torch.hub.get_dir(), "checkpoints").glob(f"{name}[-_]*.pth"))


def fetch_network(name: str, progress: bool) -> Any:
    """Builds the named network with torchvision's default weights.

    Raises:
        ValueError: The file that was fetched earlier is damaged.
        OSError: The download failed.
    """
    models = import_torchvision(name).models
    weights = models.get_model_weights(name).DEFAULT
    # torch announces a download on standard output, which may be carrying results.
    notes = sys.stderr if progress and sys.stderr.isatty() else io.StringIO()
    file = Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
    try:
        with contextlib.redirect_stdout(notes):
            network = models.get_model(name, weights=weights, progress=progress)
    except Exception as error:  # A broken connection or a damaged file can raise nearly anything.
        reason = str(getattr(error, "reason", error)).strip().partition("\n")[0]
        if file.exists():
            raise ValueError(f"{file}: is damaged; delete it to download it again") from error
        raise OSError(
            f"cannot download {weights.url}: {reason}; fetch it by hand, and give it to --weights"
        ) from error
    return network
