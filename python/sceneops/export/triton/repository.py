"""Puts a model and its configuration into a repository, and keeps what users have put there."""

import os
import shutil
import zlib
from pathlib import Path

from sceneops._files import open_whole, would_replace, write_whole

from .config import config_text, file_name
from .model import read_model

_HEADER = "# Written by sceneops. It knows by this checksum whether the file was edited: {:08x}\n"


def write_repository(
    model_file: str | os.PathLike[str], directory: str | os.PathLike[str], name: str
) -> Path:
    """Copies a saved model into a Triton model repository, and writes its config.pbtxt.

    The model becomes version 1, and replaces an earlier one from this function. If the model's
    folder has other versions, it becomes the next one. An edited configuration is kept for as long
    as it suits the model. Nothing else in `directory` changes.

    Args:
        model_file: A .pt or .pt2 file from `save_model` or `sceneops export`.
        directory: The repository. It is created if missing.
        name: The model's name in Triton, which is also that of its folder.

    Returns:
        The model's folder.

    Raises:
        ValueError: Triton cannot serve the model, `name` is no folder's name, or the folder holds
            something of the user's that would be lost. Nothing was written.
        OSError: A file cannot be read or written.
    """
    if not name or name.startswith(".") or "/" in name or not name.isprintable():
        raise ValueError(
            f"expected a printable model name with no slash or leading dot, got {name!r}"
        )
    model = read_model(model_file)
    body = config_text(model, name).encode()
    folder = Path(directory, name)
    config = folder / "config.pbtxt"
    old = config.read_bytes() if config.exists() else None
    keeps_config = old is not None and old.startswith(_header(body))
    if not keeps_config and old is not None and not _is_unedited(old):
        raise ValueError(f"{config}: was edited or written for another model; move it away first")

    versions = [path for path in folder.glob("*") if path.name.isdecimal()]
    if old is None:
        for path in (path for version in versions for path in version.glob("[!.]*")):
            if not would_replace(path, model_file):
                raise ValueError(f"{path}: was not written by sceneops; move it away first")
    latest = max((int(path.name) for path in versions), default=1)
    target = folder / str(1 if latest <= 1 else latest + 1) / file_name(model)

    target.parent.mkdir(parents=True, exist_ok=True)
    with open(model_file, "rb") as source, open_whole(target) as copy:
        shutil.copyfileobj(source, copy)
        copy.flush()  # A full disk must show before the configuration changes.
        if not keeps_config:
            write_whole(config, _header(body) + body)
    return folder


def _header(body: bytes) -> bytes:
    return _HEADER.format(zlib.crc32(body)).encode()


def _is_unedited(config: bytes) -> bool:
    return config.startswith(_header(config.partition(b"\n")[2]))
