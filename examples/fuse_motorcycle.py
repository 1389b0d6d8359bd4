"""Fuses the measured depth of scikit-image's motorcycle, and draws the mesh from another side.

The pair is from the Middlebury 2014 stereo benchmark, by Scharstein and others.
"""

import argparse
import math
import sys
from pathlib import Path

import skimage.data
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

import sceneops

# The calibration that scikit-image gives, in pixels and metres.
FOCAL, CENTRE_X, CENTRE_Y, DISPARITY_OFFSET, BASELINE = 994.978, 311.193, 254.877, 31.086, 0.193001
INTRINSICS = torch.tensor([[FOCAL, 0, CENTRE_X], [0, FOCAL, CENTRE_Y], [0, 0, 1]])
CELL, TRUNCATION = 0.004, 0.02
# A point counts as matched within this distance.
TOLERANCE = 0.01
# The drawing's camera circles a point this far ahead of the measuring one.
TURN, PIVOT = math.radians(18), 2.7


def measurements(device: str) -> tuple[Tensor, Tensor]:
    """Returns the (H, W) depth in metres, 0 where it is unknown, and the (H, W, 3) uint8 colour."""
    left, _, disparity = map(torch.from_numpy, skimage.data.stereo_motorcycle())
    return (FOCAL * BASELINE / (disparity + DISPARITY_OFFSET)).to(device), left.to(device)


def reconstruct(depth: Tensor, color: Tensor) -> sceneops.Mesh:
    """Fuses the depth image into a TSDF grid, and extracts a coloured mesh by marching cubes."""
    grid = sceneops.UnBoundedSparseDenseGrid(3, 1, 5, 8, CELL, depth.device, grow=True)
    grid.requires_grad_(False)
    pose = torch.eye(4)
    grid.depth_init_(depth, INTRINSICS, pose, TRUNCATION)
    grid.integrate_(depth, INTRINSICS, pose, TRUNCATION, color)
    tsdfs, weights = grid.embeddings[..., 0], grid.embeddings[..., 1]
    # A truncated cell lies beside a surface only at its outline, where it would raise a false wall.
    return grid.marching_cubes(tsdfs, weights * (tsdfs < 1), lambda x: grid(x, "linear")[0][:, 2:])


def measured_points(depth: Tensor) -> Tensor:
    """Back-projects the pixels of known depth to (N, 3) points in the camera's frame."""
    rows, columns = (depth > 0).nonzero().unbind(1)
    rays = [(columns - CENTRE_X) / FOCAL, (rows - CENTRE_Y) / FOCAL, torch.ones_like(rows)]
    return torch.stack(rays, 1) * depth[rows, columns, None]


def draw(mesh: sceneops.Mesh, height: int, width: int) -> Image.Image:
    """Renders the mesh from another side, in colour on the left and shaded on the right.

    Triangles are about a pixel wide, so each is drawn as three points with a depth test.
    """
    assert mesh.colors is not None
    cos, sin = math.cos(TURN), math.sin(TURN)
    turn, pivot = (
        torch.tensor([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]),
        torch.tensor([0, 0, PIVOT]),
    )
    triangles = mesh.triangles.cpu()
    corners = ((mesh.vertices.cpu() - pivot) @ turn.T + pivot)[triangles]
    normals = torch.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    smooth = torch.zeros(len(mesh.vertices), 3).index_add(0, triangles[:, 0], normals)
    smooth = smooth.index_add(0, triangles[:, 1], normals).index_add(0, triangles[:, 2], normals)
    light = F.normalize(torch.tensor([[-0.3, -0.5, -1]]))
    shades = 0.15 + 0.8 * (F.normalize(smooth[triangles].sum(1)) @ light.T).abs()
    paints = torch.cat([mesh.colors.cpu()[triangles].mean(1), shades.expand(-1, 3)], 1)

    dots = ((torch.eye(3) * 3 + 1) / 6 @ corners).flatten(0, 1) @ INTRINSICS.T
    columns, rows = (dots[:, :2] / dots[:, 2:]).round().long().unbind(1)
    is_shown = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    pixels = torch.where(is_shown, rows * width + columns, height * width)
    nearest = torch.full((height * width + 1,), math.inf).scatter_reduce(
        0, pixels, dots[:, 2], "amin"
    )
    is_front = dots[:, 2] == nearest[pixels]
    picture = torch.ones(height * width + 1, 6)
    picture[pixels[is_front]] = paints[is_front.nonzero()[:, 0] // 3]
    panels = torch.cat(picture[:-1].view(height, width, 6).split(3, 2), 1)
    return Image.fromarray((panels.clamp(0, 1) * 255).round().byte().numpy())


def run(folder: Path) -> None:
    """Writes the mesh and its picture to `folder`, and prints the mesh's error."""
    folder.mkdir(parents=True, exist_ok=True)
    device = "cuda" if sceneops.built_with_cuda() and torch.cuda.is_available() else "cpu"
    depth, color = measurements(device)
    mesh = reconstruct(depth, color)
    mesh.save_ply(folder / "motorcycle.ply")
    draw(mesh, *depth.shape).save(folder / "motorcycle.png")

    points = measured_points(depth)
    to_points, to_mesh, _, _ = sceneops.chamfer(mesh.vertices[None], points[None])
    score = sceneops.fscore(to_points, to_mesh, TOLERANCE**2)[0].item()
    distance = (to_points.sqrt().mean() + to_mesh.sqrt().mean()).item() / 2
    print(f"{len(points):,} measured points gave {len(mesh.triangles):,} triangles, in {folder}")
    print(f"Chamfer distance {distance * 1000:.2f} mm, the mean of both directions")
    print(f"F-score {score:.3f} at {TOLERANCE * 1000:.0f} mm")


def main() -> None:
    """Parses the command line, and reports a file error in one line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("demo-output"), help="the folder")
    try:
        run(parser.parse_args().output)
    except OSError as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
