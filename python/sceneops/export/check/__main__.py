"""Exports each model in each format, and checks the file in sceneops-run.

Many threads call it, with no wrong result and no growth in memory.
"""

import argparse
import os
import sys
import tempfile
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch

import sceneops

from ..bundled import MODELS
from ..formats import SUFFIXES
from .specimens import make_specimen
from .steps import Settings, check_file, say

_CALLS = {"cpu": 5, "cuda": 1000}
_SIZES = {"cpu": (128, 192), "cuda": (384, 512)}


def main(words: list[str] | None = None) -> int:
    """Runs the check with these command-line arguments, and returns 0 if every file passes."""
    options = _parser().parse_args(words)
    if options.keep is None:
        with tempfile.TemporaryDirectory() as folder:
            return _check_all(options, Path(folder))
    options.keep.mkdir(parents=True, exist_ok=True)
    # A new folder, so that no file of the user's is replaced.
    kept = Path(tempfile.mkdtemp(prefix="serving-", dir=options.keep)).resolve()
    say(f"The files go to {kept}")
    return _check_all(options, kept)


def _check_all(options: argparse.Namespace, folder: Path) -> int:
    device = options.device
    settings = Settings(device, options.threads, options.repeat or _CALLS[device])
    formats = sorted(set(options.formats), reverse=True)  # The slow one first.
    checks: dict[str, Future[bool] | None] = {}
    with ThreadPoolExecutor(options.jobs) as pool:
        for name in dict.fromkeys(options.models):
            try:
                specimen = make_specimen(name, _SIZES[device], device, folder)
            except Exception:  # The other models may still pass.
                say(f"{name}: FAILED in eager Python\n{traceback.format_exc()}")
                checks[name] = None
                continue
            for suffix in formats:
                path = folder / f"{name}.{suffix}"
                checks[path.name] = pool.submit(check_file, specimen, path, settings)

    failed = [name for name, check in checks.items() if check is None or not check.result()]
    say(f"FAILED: {', '.join(failed)}" if failed else f"Passed on {device}: {', '.join(checks)}")
    return 1 if failed else 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    formats = [suffix.removeprefix(".") for suffix in SUFFIXES]
    devices = ["cpu"]
    if sceneops.built_with_cuda() and torch.cuda.is_available():
        devices.append("cuda")

    parser = argparse.ArgumentParser(prog="check-serving", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--formats", nargs="+", choices=formats, default=formats)
    add("--device", choices=devices, default=devices[-1], help="default: %(default)s")
    add("--threads", type=_positive, default=8, metavar="N", help="default: %(default)s")
    add(
        "--repeat",
        type=_positive,
        metavar="N",
        help=f"calls from each thread (default: {_CALLS['cuda']} on CUDA, {_CALLS['cpu']} on CPU)",
    )
    add(
        "--jobs",
        type=_positive,
        default=max(len(os.sched_getaffinity(0)) // 2, 1),
        metavar="N",
        help="files checked at once; only 1 gives undisturbed timings (default: %(default)s)",
    )
    add("--keep", type=Path, metavar="DIR", help="keep the files, in a new folder inside DIR")
    return parser


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"check-serving: {error}")
