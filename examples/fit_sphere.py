"""Fits a sphere of points to a target cloud by gradient descent on the Chamfer distance."""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from clouds import (
    FIT_COLOUR,
    MARGIN,
    PANEL,
    TARGET_COLOUR,
    default_device,
    draw_clouds,
    read_cloud,
    run_command,
)
from PIL import Image, ImageDraw
from torch import Tensor

import sceneops
from sceneops._files import would_replace

POINTS = 8000
# A point counts as matched within this distance. The target is scaled to a radius of 1.
TOLERANCE = 0.03


def knot(count: int) -> Tensor:
    """Returns (count, 3) random points on a tube around a trefoil knot."""
    t = 2 * math.pi * torch.rand(count)
    curve = [t.sin() + 2 * (2 * t).sin(), t.cos() - 2 * (2 * t).cos(), -(3 * t).sin()]
    tangent = [t.cos() + 4 * (2 * t).cos(), 4 * (2 * t).sin() - t.sin(), -3 * (3 * t).cos()]
    across = torch.linalg.cross(torch.stack(tangent, 1), torch.randn(count, 3))
    return torch.stack(curve, 1) + 0.35 * F.normalize(across)


def fit(points: Tensor, target: Tensor, steps: int) -> tuple[Tensor, list[float]]:
    """Moves `points` onto `target` with Adam on the Chamfer loss.

    Returns the moved points, and their F-score before each step and after the last.
    """
    points = points.clone().requires_grad_()
    optimizer = torch.optim.Adam([points], lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    scores = []
    for step in range(steps + 1):
        dist1, dist2, _, _ = sceneops.chamfer(points[None], target[None])
        scores.append(sceneops.fscore(dist1, dist2, TOLERANCE**2)[0].item())
        if step < steps:
            optimizer.zero_grad()
            (dist1.mean() + dist2.mean()).backward()
            optimizer.step()
            schedule.step()
    return points.detach(), scores


def draw_scores(scores: list[float]) -> Image.Image:
    """Plots the F-score against the step."""
    panel = Image.new("RGB", (PANEL, PANEL), "white")
    pen, side, steps = ImageDraw.Draw(panel), PANEL - 2 * MARGIN, len(scores) - 1

    def pixel(step: float, score: float) -> tuple[float, float]:
        return MARGIN + side * step / steps, MARGIN + side * (1 - score)

    for level in (0, 0.5, 1):
        pen.line([pixel(0, level), pixel(steps, level)], "lightgray")
        pen.text(pixel(0, level), f"{level}  ", "black", anchor="rm", font_size=16)
    pen.line([pixel(*point) for point in enumerate(scores)], FIT_COLOUR, width=3)
    pen.text(pixel(steps, -0.04), f"step {steps}", "black", anchor="rt", font_size=16)
    pen.text((PANEL / 2, MARGIN / 2), f"F-score at {TOLERANCE}", "black", anchor="mm", font_size=20)
    return panel


def run(options: argparse.Namespace) -> None:
    """Fits the sphere to the target, and saves the picture."""
    if options.steps < 1:
        raise ValueError(f"--steps must be positive, but got {options.steps}")
    if options.target and would_replace(options.output, options.target):
        raise ValueError(f"{options.output}: is the target; name another file for the picture")
    torch.manual_seed(0)
    device = default_device()
    target = read_cloud(options.target) if options.target else knot(POINTS)
    target = target - target.mean(0)
    target = (target / target.norm(dim=1).max()).float().to(device)
    sphere = F.normalize(torch.randn(POINTS, 3)).to(device)
    fitted, scores = fit(sphere, target, options.steps)

    panels = [
        draw_clouds({TARGET_COLOUR: target}, "Target"),
        draw_clouds({FIT_COLOUR: sphere}, f"Before: F-score {scores[0]:.2f}"),
        draw_clouds({FIT_COLOUR: fitted}, f"After: F-score {scores[-1]:.2f}"),
        draw_scores(scores),
    ]
    Image.fromarray(np.hstack([np.asarray(panel) for panel in panels])).save(options.output)
    print(f"F-score {scores[0]:.3f} before and {scores[-1]:.3f} after: {options.output}")


def main() -> None:
    """Parses the command line, and reports bad input in one line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, nargs="?", help="an (N, 3) .npy file; default: a knot")
    parser.add_argument("--steps", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default=Path("fit.png"), help="the picture")
    run_command(parser, run)


if __name__ == "__main__":
    main()
