"""The models that are timed, with their weights, inputs and expected results."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sceneops.models import PWCNet
from torch import Tensor

from bench import workloads
from sceneops.export.bundled import build_model
from sceneops.export.check.specimens import make_specimen

RCNN = "fasterrcnn_resnet50_fpn"


@dataclass(frozen=True)
class Case:
    """A row of the table. `model` is its name for `sceneops export`."""

    title: str
    model: str
    size: tuple[int, int] | None
    # An H200's, by the file's suffix.
    targets: dict[str, float]
    has_peer: bool = True


CASES = {
    "pwcnet": Case("Shipped PWC-Net", "pwcnet", (448, 1024), {".pt": 2.27, ".pt2": 1.47}),
    "pwcnet-full": Case("Full PWC-Net", "pwcnet", (448, 1024), {".pt": 1.7, ".pt2": 1.25}),
    "raft": Case("RAFT large", "raft_large", (440, 1024), {".pt": 8, ".pt2": 8}),
    "raft-1080": Case("RAFT large", "raft_large", (1080, 1920), {".pt": 30, ".pt2": 30}),
    "retinanet": Case("RetinaNet", "retinanet", (800, 1216), {".pt": 2.9, ".pt2": 2.2}),
    "fasterrcnn": Case("Faster R-CNN", RCNN, (800, 1216), {".pt": 3.2, ".pt2": 3.2}),
    "pointpillars": Case("PointPillars", "pointpillars", None, {".pt": 0.8, ".pt2": 0.65}),
    "second": Case("SECOND", "second", None, {}, has_peer=False),
    "centerpoint": Case("CenterPoint", "centerpoint", None, {".pt": 2.8, ".pt2": 2.8}, False),
}


@dataclass(frozen=True)
class Workload:
    """A case made concrete. The paths are those of files in one folder."""

    title: str
    model: str
    # Whether the inputs are those for which the case's targets are stated.
    is_standard: bool
    weights: str | None
    resize: tuple[int, int] | None
    inputs: list[str]
    # The same inputs as a camera or a lidar gives them: uint8 (N, H, W, 3) RGB frames, or points.
    host_inputs: list[str]
    # The eager model's results in float32, without TF32.
    expected: list[Tensor]

    def export_options(self) -> list[str]:
        """The options of `sceneops export` that select this model."""
        options = ["--weights", self.weights] if self.weights else []
        if self.model == RCNN:  # Its package takes one size.
            options += ["--size", *map(str, np.load(self.inputs[0], mmap_mode="r").shape[2:])]
        return options + (["--resize", *map(str, self.resize)] if self.resize else [])


@torch.no_grad()
def make_workload(name: str, size: tuple[int, int] | None, device: str, folder: Path) -> Workload:
    """Writes a case's seeded weights and inputs to `folder`. `size` overrides that of images."""
    case = CASES[name]
    sides = size or case.size or (0, 0)
    sweep, what, is_standard = _sweep(name) if case.size is None else (None, "", False)
    (own := folder / name).mkdir(exist_ok=True)  # Two cases may have one model.
    # Its detectors have weights with which they find objects.
    specimen = make_specimen(case.model, sides, device, own, sweep)
    options = specimen.export_options
    weights = options[options.index("--weights") + 1] if "--weights" in options else None
    if name == "pwcnet-full":
        weights = str(folder / f"{name}-weights.pth")
        torch.save(PWCNet().state_dict(), weights)

    arrays = [torch.from_numpy(np.load(path)) for path in specimen.inputs]
    if case.size is None:
        inputs = host_inputs = arrays
    else:
        what, is_standard = "x".join(map(str, sides)), sides == case.size
        frames = [(255 * x).round().byte() for x in arrays]
        host_inputs = [x.permute(0, 2, 3, 1) for x in frames]
        # The full network takes BGR, as its published weights do.
        inputs = [(x.flip(1) if name == "pwcnet-full" else x) / 255 for x in frames]

    resize = sides if case.model in ("retinanet", RCNN) and not is_standard else None
    model = build_model(case.model, weights, resize).to(device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        results = model(*(x.to(device) for x in inputs))
    return Workload(
        title=f"{case.title}, {what}",
        model=case.model,
        is_standard=is_standard,
        weights=weights,
        resize=resize,
        inputs=_save(inputs, folder / f"{name}-device"),
        host_inputs=_save(host_inputs, folder / f"{name}-host"),
        expected=[x.cpu() for x in ([results] if isinstance(results, Tensor) else results)],
    )


def _sweep(name: str) -> tuple[Tensor | None, str, bool]:
    """A LiDAR model's points or None for synthetic ones, their name, and whether they are real."""
    if name == "centerpoint":
        is_real = workloads.data_file(workloads.NUSCENES) is not None
        return workloads.lidar_sweeps(), "10 sweeps" if is_real else "10 synthetic sweeps", is_real
    if workloads.data_file(workloads.KITTI):
        return workloads.kitti_sweep(), "KITTI front view", True
    return None, "synthetic sweep", False


def _save(tensors: list[Tensor], stem: Path) -> list[str]:
    paths = [f"{stem}{index}.npy" for index in range(len(tensors))]
    for path, tensor in zip(paths, tensors, strict=True):
        np.save(path, tensor.contiguous().numpy())
    return paths
