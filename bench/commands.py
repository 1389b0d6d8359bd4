"""Sends a synthetic 1080p video through `sceneops flow` and `sceneops detect`, and times them.

    python -m bench.commands --json commands.json

Each command runs in a process of its own. The row "codecs" decodes and encodes the same video with
no model, which is about the most that a command could reach.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import av
import cv2
import skimage.data
import torch

from sceneops.media import Profile, choose_device, find_frames, open_video

_TOTAL = re.compile(r"^(\d+) frames? in (\S+) s \((\S+) a second\), after (\S+) s", re.MULTILINE)
_STAGE = re.compile(r"^  ([a-z ]+?) +\S+ s +(\S+) ms a frame$", re.MULTILINE)
_WARM_UP_FRAMES = 3


def write_scene(path: Path, frames: int, height: int, width: int) -> None:
    """Writes H.264 at 30 frames a second, of a pan over a photo that two others cross."""
    background = cv2.resize(skimage.data.coffee(), (width * 3 // 2, height * 3 // 2))
    side = min(height, width) * 2 // 5
    photos = [
        cv2.resize(x, (side, side)) for x in (skimage.data.astronaut(), skimage.data.chelsea())
    ]
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "crf": "20"})
        stream.height, stream.width, stream.thread_type = height, width, "AUTO"
        for index in range(frames):
            share = index / frames
            top, left = int(share * height / 2), int(share * width / 2)
            picture = background[top : top + height, left : left + width].copy()
            for photo, y, x in zip(photos, (0.1, 0.9), (share, 1 - share), strict=True):
                top, left = int(y * (height - side)), int(x * (width - side))
                picture[top : top + side, left : left + side] = photo
            container.mux(stream.encode(av.VideoFrame.from_numpy_buffer(picture, "rgb24")))
        container.mux(stream.encode())


def parse_profile(report: str) -> dict[str, Any]:
    """Returns the figures in the output of --profile."""
    total = _TOTAL.search(report)
    if total is None:
        raise ValueError(f"found no profile in: {report}")
    return {
        "frames": int(total[1]),
        "seconds": float(total[2]),
        "frames_per_second": float(total[3]),
        "seconds_to_open_model": float(total[4]),
        "ms_per_frame": {stage: float(ms) for stage, ms in _STAGE.findall(report)},
    }


def time_codecs(video: Path, output: Path) -> dict[str, Any]:
    """Copies the video through the commands' own reader and writer."""
    source, profile, count = find_frames([video]), Profile(), 0
    with source.read(profile) as frames, open_video(output, source, profile) as writer:
        for frame in frames:
            writer.write(frame.pixels, frame)
            count += 1
    return parse_profile(profile.report(count))


def time_command(name: str, video: Path, output: Path, options: list[str]) -> dict[str, Any]:
    """Runs a command, and returns its profile and the whole life of its process."""
    command = [sys.executable, "-m", "sceneops", name, str(video), f"--output={output}", *options]
    start = time.perf_counter()
    run = subprocess.run([*command, "--quiet", "--profile"], capture_output=True, text=True)
    seconds = round(time.perf_counter() - start, 2)
    if run.returncode != 0:
        raise RuntimeError(run.stderr.strip() or f"exit status {run.returncode}")
    return parse_profile(run.stderr + run.stdout) | {"seconds_of_process": seconds}


def main() -> None:
    """Prints the results as JSON. A command that fails has an "error" in place of its figures."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    names = ["flow", "detect"]
    parser.add_argument("--commands", nargs="+", choices=names, default=names)
    parser.add_argument("--model", help="the detector (default: that of sceneops detect)")
    parser.add_argument("--device", choices=("cpu", "cuda"))
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--size", nargs=2, type=int, default=(1080, 1920), metavar=("H", "W"))
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    options = parser.parse_args()

    device = choose_device(options.device)
    results: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if device == "cuda" else "cpu",
        "cores": len(os.sched_getaffinity(0)),
        "versions": {"torch": str(torch.__version__), "av": av.__version__},
        "size": options.size,
        "detector": options.model,
    }
    with tempfile.TemporaryDirectory() as folder:
        video, short, output = (Path(folder, f"{x}.mp4") for x in ("video", "short", "output"))
        write_scene(video, options.frames, *options.size)
        write_scene(short, _WARM_UP_FRAMES, *options.size)
        results["codecs"] = time_codecs(video, output)
        print(f"codecs: {results['codecs']['frames_per_second']} frames a second", file=sys.stderr)
        for name in options.commands:
            model = ["--model", options.model] if name == "detect" and options.model else []
            arguments = ["--device", device, *model]
            try:
                time_command(name, short, output, arguments)  # First use exports a named model.
                results[name] = time_command(name, video, output, arguments)
            except RuntimeError as error:
                results[name] = {"error": str(error)}
            print(f"{name}: {results[name]}", file=sys.stderr)
    text = json.dumps(results, indent=2)
    print(text)
    if options.json:
        options.json.write_text(text + "\n")
    if any("error" in results[name] for name in options.commands):
        sys.exit(1)


if __name__ == "__main__":
    main()
