"""The hardware and versions that a figure belongs to."""

import importlib.metadata
import platform
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

import sceneops
from bench.row import Cost

CPU_THREADS = 2
# The H100's measured copy rate and its float32 peak.
H100_BYTES_PER_MS = 3.04e9
H100_FLOPS_PER_MS = 67e9
H200_BANDWIDTH_GAIN = 1.4
# On a target that is stated for an H200.
H100_ALLOWANCE = 1.25
PEER_PACKAGES = (
    *("torchvision", "scipy", "spatial-correlation-sampler", "mmcv", "pytorch3d"),
    *("spconv", "spconv-triton"),
)


@dataclass(frozen=True)
class Machine:
    gpu: str | None
    cpu: str
    versions: dict[str, str]

    @staticmethod
    def detect(with_gpu: bool) -> "Machine":
        versions = {
            "sceneops": sceneops.__version__,
            "torch": str(torch.__version__),
            "Python": platform.python_version(),
        }
        if with_gpu:
            versions["CUDA"] = str(torch.version.cuda)
        for package in PEER_PACKAGES:
            with suppress(importlib.metadata.PackageNotFoundError):
                versions[package] = importlib.metadata.version(package)
        cpu = f"{_cpu_name()}, {torch.backends.cpu.get_cpu_capability()}, {CPU_THREADS} threads"
        return Machine(torch.cuda.get_device_name() if with_gpu else None, cpu, versions)

    @property
    def is_h200(self) -> bool:
        return "H200" in (self.gpu or "")

    @property
    def label(self) -> str:
        """The hardware that does the work, and the versions."""
        return f"{self.gpu or self.cpu}; {', '.join(map(' '.join, self.versions.items()))}"

    def joined(self, other: "Machine") -> "Machine | None":
        """This machine with the other's further packages, or None if the two differ otherwise."""
        versions = self.versions | other.versions
        is_alike = (self.gpu or self.cpu) == (other.gpu or other.cpu)
        if is_alike and self.versions.items() <= versions.items():
            return replace(self, versions=versions)
        return None

    def floor_ms(self, cost: Cost) -> float:
        bandwidth = H100_BYTES_PER_MS * (H200_BANDWIDTH_GAIN if self.is_h200 else 1)
        return max(cost.traffic_bytes / bandwidth, cost.flops / H100_FLOPS_PER_MS)

    def __str__(self) -> str:
        parts = [self.cpu, ", ".join(map(" ".join, self.versions.items()))]
        if self.gpu:
            card = "H200" if self.is_h200 else "H100"
            parts.insert(0, f"{self.gpu} (floors and targets are an {card}'s)")
        return "; ".join(parts)


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.machine()
