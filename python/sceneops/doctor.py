"""`sceneops doctor`: compares the build with this machine, tests it, and suggests fixes.

This file also runs on its own when `import sceneops` fails, so it imports sceneops and torch only
inside functions.
"""

from __future__ import annotations

import importlib
import json
import re
import subprocess
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

_PACKAGE = Path(__file__).parent
_COOPERATIVE_CAPABILITY = (6, 0)
# Jetson GPUs run no other GPU's machine code, and no other GPU runs theirs.
_TEGRA_CAPABILITIES = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}


class Probe(NamedTuple):
    """A smoke test of one operator family: a small call with a known result."""

    # Takes the sceneops package, and a function that makes a tensor on the device.
    call: Callable[[Any, Callable[..., Tensor]], Tensor]
    expected: list[float]  # Flattened, and exact in float32.


def _convolve(_: Any, tensor: Callable[..., Tensor]) -> Tensor:
    import torch

    x, weight, bias = tensor([[[[1.0, -3.0]]]]), tensor([[[[2.0]]]]), tensor([2.0])
    result: Tensor = torch.ops.sceneops._fused_conv2d(
        [x], weight, bias, 1, 1, [1, 1], [0, 0], [1, 1], 1, 0.5
    )
    return result


def _convolve_sites(ops: Any, tensor: Callable[..., Tensor]) -> Tensor:
    sites = tensor([[0, 0, 0], [0, 0, 1], [0, 0, 4]]).int()
    neighbors = ops.submanifold_neighbors(sites, [1, 6], 1, [1, 3], [1, 1])
    weight = tensor([1.0, 10, 100]).view(1, 1, 3, 1)
    features: Tensor = ops.sparse_conv(tensor([[1.0], [2], [3]]), weight, neighbors)
    return features


def _number_keys(ops: Any, tensor: Callable[..., Tensor]) -> Tensor:
    keys = tensor([[5], [2], [5]]).int()
    indices: Tensor = ops.ASHEngine(1, 2, keys.device).assign(keys)[0]
    return indices


def _interpolate(ops: Any, tensor: Callable[..., Tensor]) -> Tensor:
    x = tensor([[0.25, 0, 0]])
    grid = ops.SparseDenseGrid(3, 1, 1, 2, x.device)
    grid.spatial_init_(x, dilation=0)
    grid.embeddings.data[0, 1] = 1
    features: Tensor = grid(x, "linear")[0]
    return features


def _pick_best(_: Any, tensor: Callable[..., Tensor]) -> Tensor:
    import torch

    picks: Tensor = torch.ops.sceneops._topk_map(tensor([[[[0.5, 0.1, 0.9]]]]), 2)
    return picks


def _check_range(_: Any, tensor: Callable[..., Tensor]) -> Tensor:
    import torch

    is_in_range: Tensor = torch.ops.sceneops._has_unit_range("image", tensor([[[[0.5]]]]))
    return is_in_range


PROBES = {
    "correlation": Probe(
        lambda ops, tensor: ops.correlation(tensor([[[[1.0, 2.0]]]]), tensor([[[[3.0, 4.0]]]])),
        [3, 8],
    ),
    "convolution": Probe(_convolve, [4, -2]),
    "nms": Probe(
        lambda ops, tensor: ops.nms(
            tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [8, 8, 9, 9]]), tensor([0.5, 0.9, 0.7]), 0.5
        ),
        [1, 2],
    ),
    "detection": Probe(_pick_best, [0, 2]),
    "roi_align": Probe(
        lambda ops, tensor: ops.roi_align(
            tensor([[[[1.0, 2], [3, 4]]]]), tensor([[0.0, 0, 0, 1, 1]]), 1.0, 1, 1, 1, False
        ),
        [2.5],
    ),
    "deform_conv": Probe(
        lambda ops, tensor: ops.deform_conv2d(
            *map(tensor, ([[[[1.0, 3]]]], [[[[2.0]]]], [[[[0.0]], [[0.5]]]], [[[[0.5]]]], [1.0])),
            *(2, 2, 0, 0, 1, 1, 1, 1, True),
        ),
        [3],
    ),
    "voxel": Probe(
        lambda ops, tensor: ops.voxelize(
            tensor([[1.5, 0, 0], [0.5, 0, 0], [1.0, 0, 0]]), [1, 1, 1], [0, 0, 0, 2, 1, 1], 4, 4
        )[3],
        [0, 1, 0],
    ),
    "sparse": Probe(_convolve_sites, [210, 21, 30]),
    "attention": Probe(
        lambda ops, tensor: ops.deformable_attention(
            tensor([[[[1.0]], [[3.0]]]]),
            [(1, 2)],
            tensor([[[[[[0.5, 0.5]]]]]]),
            tensor([[[[[2.0]]]]]),
        ),
        [4],
    ),
    "lookup": Probe(
        lambda ops, tensor: ops.pyramid_lookup(
            ops.correlation_pyramid(tensor([[[[2.0]]]]), tensor([[[[1.0, 3.0]]]]), 1, True),
            tensor([[[[0.5]]]]),
            *([2], 1, 1),
        ),
        [1, 4, 3],
    ),
    "chamfer": Probe(
        lambda ops, tensor: ops.chamfer(tensor([[[0.0, 0], [3, 5]]]), tensor([[[0.0, 1]]]))[0],
        [1, 25],
    ),
    "sampling": Probe(
        lambda ops, tensor: ops.farthest_points(tensor([[[0.0], [1], [5]]]), 3), [0, 2, 1]
    ),
    "hash": Probe(_number_keys, [0, 1, 0]),
    "grid": Probe(_interpolate, [0.25]),
    "image": Probe(_check_range, [1]),
}


class Build(NamedTuple):
    """What the build recorded. Without CUDA, `cuda` and `architectures` are empty."""

    torch: str = "unknown"
    cuda: str = ""
    architectures: str = ""
    why_no_cuda: str = "unknown"


class Gpu(NamedTuple):
    """A GPU of this machine: its torch device, its product name and its compute capability."""

    device: str
    name: str
    capability: tuple[int, int]

    @property
    def architecture(self) -> str:
        """The compute capability as `TORCH_CUDA_ARCH_LIST` spells it, such as "9.0"."""
        return "{}.{}".format(*self.capability)


class Machine(NamedTuple):
    """The installed torch, its CUDA version, and the GPUs that it sees or why it sees none."""

    torch: str = "none"
    cuda: str = ""
    gpus: Sequence[Gpu] = ()
    why_no_gpu: str = ""


def run_doctor() -> int:
    """Prints the report. Returns 0 if every device can run every family, and otherwise 1."""
    build, machine = _read_build(), _inspect_machine()
    _print_comparison(build, machine)
    try:
        package = importlib.import_module("sceneops")
    except (ImportError, OSError) as error:
        advice = ". Install torch first." if machine.torch == "none" else ""
        problems = [f"{error}{advice}"]
    else:
        rebuild = package._library.rebuild_command()
        problems = _check_device(package, "cpu", rebuild)
        problems += _check_gpus(package, build, machine.gpus, rebuild)
        problems += _check_runner(package.runner_path(), rebuild)
        print()
    for problem in problems:
        print(f"Problem: {problem}")
    if not problems:
        print("No problems found.")
    return 1 if problems else 0


def has_code_for(architectures: str, capability: tuple[int, int]) -> bool:
    """Whether a build for this TORCH_CUDA_ARCH_LIST runs on a GPU."""
    for entry in architectures.split():
        match = re.fullmatch(r"(compute_)?(\d+)\.?(\d)([af]?)(\+PTX)?", entry)
        if match is None:
            continue
        only_ptx, major, minor, variant, also_ptx = match.groups()
        built = int(major), int(minor)
        if variant == "a":
            serves = capability == built
        elif (only_ptx or also_ptx) and not variant:
            serves = capability >= built
        elif _TEGRA_CAPABILITIES & {built, capability}:
            serves = capability == built
        else:
            serves = capability >= built and capability[0] == built[0]
        if serves:
            return True
    return False


def _read_build() -> Build:
    try:
        return Build(**json.loads((_PACKAGE / "lib" / "sceneops-build.json").read_text()))
    except FileNotFoundError:  # The import reports it.
        return Build()


def _inspect_machine() -> Machine:
    try:
        import torch
    except (ImportError, OSError):
        return Machine()
    # torch reports a driver that is too old only with a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gpus, why_no_gpu = [], ""
        try:
            for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
                found = torch.cuda.get_device_properties(index)
                gpus.append(Gpu(f"cuda:{index}", found.name, (found.major, found.minor)))
        except RuntimeError as error:
            why_no_gpu = _first_line(error)
    if caught and not gpus and not why_no_gpu:
        why_no_gpu = _first_line(caught[0].message)
    return Machine(str(torch.__version__), torch.version.cuda or "", gpus, why_no_gpu)


def _print_comparison(build: Build, machine: Machine) -> None:
    gpus = ", ".join(f"{gpu.architecture} ({gpu.device}, {gpu.name})" for gpu in machine.gpus)
    no_gpu = f"no GPU ({machine.why_no_gpu})" if machine.why_no_gpu else "no GPU"
    rows = [
        ("", "built for", "found"),
        ("torch", build.torch, machine.torch),
        ("CUDA", build.cuda or f"none ({build.why_no_cuda})", machine.cuda or "none"),
        ("architectures", build.architectures or "none", gpus or no_gpu),
    ]
    width = max(len(built) for _, built, _ in rows)
    print(f"sceneops in {_PACKAGE}\n")
    for subject, built, found in rows:
        print(f"{subject:15}{built:{width}}  {found}")
    print(flush=True)


def _check_gpus(package: Any, build: Build, gpus: Sequence[Gpu], rebuild: str) -> list[str]:
    problems = []
    needed = " ".join(dict.fromkeys(gpu.architecture for gpu in gpus))
    for gpu in gpus:
        if not build.cuda:
            problems.append(
                f"{gpu.name} cannot be used: sceneops was built for the CPU only "
                f"({build.why_no_cuda}). With a toolkit on PATH that has torch's CUDA major "
                f"version and is 12.5 or later, run: CMAKE_ARGS=-DSCENEOPS_CUDA=ON {rebuild}"
            )
        elif not has_code_for(build.architectures, gpu.capability):
            problems.append(
                f"sceneops has no code for {gpu.name} (compute capability {gpu.architecture}): "
                f"it was built for {build.architectures}. Build it again with: "
                f'TORCH_CUDA_ARCH_LIST="{needed}" {rebuild}'
            )
        else:
            # No build would help an operator that needs cooperative launch.
            is_old = gpu.capability < _COOPERATIVE_CAPABILITY
            problems += _check_device(package, gpu.device, None if is_old else rebuild)
            continue
        print(f"{gpu.device:15}not run: no code for it")
    return problems


def _check_device(package: Any, device: str, rebuild: str | None) -> list[str]:
    faults = {family: _run_probe(probe, package, device) for family, probe in PROBES.items()}
    verdicts = (f"{family} {'FAILED' if fault else 'ok'}" for family, fault in faults.items())
    print(f"{device:15}{', '.join(verdicts)}", flush=True)
    problems = [f"{family} on {device}: {fault}" for family, fault in faults.items() if fault]
    if problems and rebuild:
        problems[-1] += f"\nIf torch itself works on {device}, build sceneops again with: {rebuild}"
    return problems


def _run_probe(probe: Probe, package: Any, device: str) -> str | None:
    """Returns what went wrong, or None if the probe gave the expected result."""
    import torch

    try:
        result = probe.call(package, partial(torch.tensor, device=device)).cpu().flatten().tolist()
    except Exception as error:  # Whatever it is, it belongs in the report.
        return _first_line(error)
    return None if result == probe.expected else f"expected {probe.expected}, got {result}"


def _check_runner(path: str, rebuild: str) -> list[str]:
    """Starts `sceneops-run`, which can fail alone since it finds torch's libraries by itself."""
    try:
        process = subprocess.run([path, "--help"], capture_output=True, text=True, errors="replace")
        status = process.returncode
        fault = (process.stderr.strip() or f"exit status {status}") if status else None
    except OSError as error:
        fault = str(error)
    print(f"{'sceneops-run':15}{'FAILED' if fault else 'ok'}")
    if fault:
        return [f"sceneops-run does not start: {fault}. Build sceneops again with: {rebuild}"]
    return []


def _first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
