"""`sceneops demo`: traces PWC-Net, runs it from C++, and draws the flow."""

import io
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

import sceneops
from sceneops import jit
from sceneops._files import write_whole
from sceneops.flow import end_point_error, to_colour, write_flo
from sceneops.flow.frames import Array, motorcycle_pair, read_pair
from sceneops.media import check_output, choose_device, write_picture
from sceneops.models import PWCNet

_TIMED_CALLS = {"cpu": 2, "cuda": 20}


def run_demo(frame_paths: Sequence[Path], output: Path, device: str | None) -> None:
    """Estimates the optical flow between two images, and writes it with a picture and the model.

    Args:
        frame_paths: Two image files of one size, or none for scikit-image's motorcycle pair.
        output: The folder for `flow.flo`, `flow.png` and `pwcnet.pt`. It is created if needed.
        device: "cpu", "cuda", or None for CUDA where it is available.
    """
    device = choose_device(device)
    truth = None
    if frame_paths:
        frame1, frame2 = read_pair(*frame_paths)
    else:
        frame1, frame2, truth = motorcycle_pair()
    model_path, flo_path, picture_path = (output / x for x in ("pwcnet.pt", "flow.flo", "flow.png"))
    output.mkdir(parents=True, exist_ok=True)
    check_output([model_path, flo_path, picture_path], frame_paths)

    print("Tracing the narrow PWC-Net", flush=True)
    _save_traced_network(model_path)
    print(f"Running it in sceneops-run on two {_size(frame1)} frames", flush=True)
    flow = _run_from_cpp(model_path, frame1, frame2, device)
    if truth is not None:
        error, at_rest = (end_point_error(x, truth) for x in (flow, np.zeros_like(flow)))
        print(f"mean end-point error: {error:.2f} px (zero flow: {at_rest:.2f} px)")

    write_flo(flo_path, flow)
    panels = [np.rint(255 * frame).astype(np.uint8) for frame in (frame1, frame2)]
    write_picture(picture_path, np.hstack([*panels, to_colour(flow)]))
    print(f"Wrote {picture_path}, {flo_path} and {model_path}")


def _save(path: Path, encode: Callable[[io.BytesIO], object]) -> None:
    # The libraries' own writers leave a cut-off file on a full disk, and do not say which.
    content = io.BytesIO()
    encode(content)
    write_whole(path, content.getvalue())


def _size(frame: Array) -> str:
    return f"{frame.shape[1]}x{frame.shape[0]}"


def _save_traced_network(path: Path) -> None:
    # The example fixes neither the size nor the device that the file can be run with.
    example = torch.zeros(1, 3, 128, 128)
    with torch.no_grad(), jit.without_deprecation_warnings():
        traced = jit.trace(PWCNet.pretrained(), (example, example), check_trace=False)
        _save(path, partial(jit.save, traced))


def _run_from_cpp(model: Path, frame1: Array, frame2: Array, device: str) -> Array:
    """Returns the (H, W, 2) flow, and prints the runner's report of its latency."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs = [Path(scratch, name) for name in ("frame1.npy", "frame2.npy")]
        for path, frame in zip(inputs, (frame1, frame2), strict=True):
            _save(path, partial(np.save, arr=frame.transpose(2, 0, 1)[None]))
        options = ["--output", scratch, "--device", device, "--repeat", str(_TIMED_CALLS[device])]
        runner = subprocess.run(
            [sceneops.runner_path(), model.resolve(), *inputs, *options],
            capture_output=True,
            text=True,
            errors="replace",
        )
        if runner.returncode != 0:
            status = f"sceneops-run ended with status {runner.returncode}"
            raise ChildProcessError(runner.stderr.strip() or status)
        print(runner.stdout, end="")
        return np.load(Path(scratch, "0.npy"))[0].transpose(1, 2, 0)
