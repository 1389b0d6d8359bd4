"""Aligns one scan to another by ICP, with one NeighborIndex for all its steps."""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from clouds import FIT_COLOUR, TARGET_COLOUR, default_device, draw_clouds, read_cloud, run_command
from PIL import Image
from torch import Tensor

import sceneops
from sceneops._files import would_replace

SAMPLES = 4096
STEPS = 150
# Scans overlap only in part, so the pairs that are farthest apart are left out.
KEPT_SHARE = 0.8
# A point counts as matched within this distance. The target is scaled to a radius of 1.
TOLERANCE = 0.015


def rigid_fit(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the rotation and shift that bring (N, 3) `source @ rotation + shift` to `target`."""
    u, _, vh = torch.linalg.svd((source - source.mean(0)).T @ (target - target.mean(0)))
    u[:, 2] *= torch.linalg.det(u @ vh)  # A reflection is no motion.
    rotation = u @ vh
    return rotation, target.mean(0) - source.mean(0) @ rotation


def align(source: Tensor, target: Tensor, index: sceneops.NeighborIndex) -> tuple[Tensor, Tensor]:
    """Returns the motion of `source`, as `rigid_fit` does. `index` is that of `target`."""
    samples = source[sceneops.farthest_points(source[None], min(SAMPLES, len(source)))[0]]
    rotation, shift = torch.eye(3).to(source), target.mean(0) - source.mean(0)
    for _ in range(STEPS):
        dist, idx = index.knn(samples @ rotation + shift, 1)
        kept = dist[:, 0].argsort()[: math.ceil(KEPT_SHARE * len(dist))]
        rotation, shift = rigid_fit(samples[kept], target[idx[kept, 0]])
    return rotation, shift


def run(options: argparse.Namespace) -> None:
    """Aligns the scans, and saves the picture."""
    if any(would_replace(options.output, scan) for scan in (options.source, options.target)):
        raise ValueError(f"{options.output}: is a scan; name another file for the picture")
    scans = read_cloud(options.source), read_cloud(options.target)
    centre = scans[1].mean(0)
    radius = (scans[1] - centre).norm(dim=1).max()
    source, target = (((scan - centre) / radius).float().to(default_device()) for scan in scans)

    index = sceneops.NeighborIndex(target)
    rotation, shift = align(source, target, index)
    panels, shares = [], []
    for title, points in {"Before": source, "After": source @ rotation + shift}.items():
        shares.append((index.knn(points, 1)[0] < TOLERANCE**2).float().mean().item())
        clouds = {TARGET_COLOUR: target, FIT_COLOUR: points}
        panels.append(draw_clouds(clouds, f"{title}: {shares[-1]:.0%} matched"))
    Image.fromarray(np.hstack([np.asarray(panel) for panel in panels])).save(options.output)
    angle = ((rotation.trace() - 1) / 2).clamp(-1, 1).acos().rad2deg()
    print(
        f"{shares[0]:.1%} matched before and {shares[1]:.1%} after a turn of {angle:.1f} degrees: "
        f"{options.output}"
    )


def main() -> None:
    """Parses the command line, and reports bad input in one line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the (N, 3) .npy file of the scan to move")
    parser.add_argument("target", type=Path, help="that of the scan that stays")
    parser.add_argument("--output", type=Path, default=Path("aligned.png"), help="the picture")
    run_command(parser, run)


if __name__ == "__main__":
    main()
