"""Loads a detector from a folder of transformers, or from the Hugging Face Hub."""

import errno
import importlib.util
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from .hf import TransformersDetector

MODEL_TYPES = (
    "conditional_detr",
    "d_fine",
    "dab-detr",
    "deformable_detr",
    "detr",
    "rt_detr",
    "rt_detr_v2",
    "table-transformer",
    "yolos",
)


def find_folder(name: str) -> tuple[Path, bool]:
    """Returns a model's folder, and whether it is local or else the cache of the Hub's last commit.

    It fetches at most config.json, and does not import transformers, which takes seconds.

    Raises:
        OSError: There is no such model, or it cannot be downloaded.
    """
    if os.path.isdir(folder := os.path.expanduser(name)):
        return Path(folder), True
    if os.path.exists(folder):
        raise NotADirectoryError(errno.ENOTDIR, "expected a model's folder, not a file", name)
    if importlib.util.find_spec("transformers") is None:  # It brings the Hub's client.
        raise ModuleNotFoundError("No module named 'transformers'", name="transformers")
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, "config.json")).parent, False
    except huggingface_hub.errors.HFValidationError:
        raise FileNotFoundError(errno.ENOENT, "no such folder", name) from None
    except Exception as error:  # Those of the HTTP library have no common base with the Hub's.
        reason = _first_line(error)
        raise OSError(f"{name}: is no folder, and cannot be downloaded: {reason}") from error


def load_detector(name: str, progress: bool = True) -> TransformersDetector:
    """Loads a folder's or a Hub repository's model and image processor. None of its code is run.

    Raises:
        ValueError: The model cannot be served exactly, or its weights are incomplete.
        OSError: Its files are missing, or cannot be downloaded.
    """
    folder, is_local = find_folder(name)
    import transformers

    source = str(folder) if is_local else name
    with _reporting(name, progress):
        kind = transformers.PretrainedConfig.get_config_dict(source)[0].get("model_type")
        if kind not in MODEL_TYPES:
            raise ValueError(f"expected a model of type {', '.join(MODEL_TYPES)}, got {kind!r}")
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        network, report = transformers.AutoModelForObjectDetection.from_pretrained(
            source,
            trust_remote_code=False,
            attn_implementation="eager",  # The configuration could name a kernel to download.
            dtype=torch.float32,
            ignore_mismatched_sizes=True,  # For the message below.
            output_loading_info=True,
        )
        # transformers fills such gaps with random numbers.
        if gaps := sorted([*report["missing_keys"], *(x[0] for x in report["mismatched_keys"])]):
            more = f" and {len(gaps) - 1} more" if len(gaps) > 1 else ""
            raise ValueError(f"it has no weights that fit {gaps[0]}{more}")
        return TransformersDetector(network, processor)


@contextmanager
def _reporting(name: str, progress: bool) -> Iterator[None]:
    """Drops the notes that transformers prints, and gives an error one line with the name."""
    from transformers.utils import logging

    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    if not progress:
        logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except ModuleNotFoundError:
        raise
    except Exception as error:  # A damaged file can raise nearly anything.
        kind = OSError if isinstance(error, OSError) else ValueError
        raise kind(f"{name}: cannot be served: {_first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if has_bars and not progress:
            logging.enable_progress_bar()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
