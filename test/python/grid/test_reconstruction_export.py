"""The reconstruction operators in saved and compiled modules, and in CUDA graphs."""

import copy
import math

import pytest
import torch
from torch import nn

from grid.dense import CELL, camera, holed_grid
from sceneops import SparseDenseGrid
from support.compare import assert_exact, assert_identical
from support.cuda import (
    capture,
    require_free_memory,
)
from support.running import saved_and_loaded

ops = torch.ops.sceneops


class Scanner(nn.Module):
    def __init__(self, grid):
        super().__init__()
        self.grid = grid.requires_grad_(False)

    def forward(self, depth, intrinsics, pose, rays):
        grid = self.grid
        grid.integrate_(depth, intrinsics, pose, 0.6)
        grid.gaussian_filter_(3, 2.0)
        field = grid.convolution(
            grid.embeddings, torch.ones_like(grid.embeddings[:3, :9]).view(3, 3, 3, 2)
        )
        vertices, triangles = grid.extract_surface(field[..., 0], field[..., 1], 0.0, -9.0)
        near, far = grid.ray_find_near_far(rays, -rays, 0.0, 4.0)
        indices, starts, ends, prefix = grid.ray_sample(rays, -rays, near, far, 8)
        is_found = grid(grid.uniform_sample(9), "nearest")[1]
        return vertices, triangles, indices, starts, ends, prefix, is_found


def scan(device, height=30, rays=20):
    return (
        5 + torch.randn(height, 40, device=device),
        *camera(),
        torch.randn(rays, 3, device=device),
    )


DYNAMIC = {0: torch.export.Dim.DYNAMIC}
WAYS = {
    "script": lambda module, _: saved_and_loaded(torch.jit.script(module)),
    "trace": lambda module, x: saved_and_loaded(torch.jit.trace(module, x, check_trace=False)),
    "compile": lambda module, _: torch.compile(module, fullgraph=True, dynamic=True),
    "export": lambda module, x: torch.export.export(
        module, x, dynamic_shapes=[DYNAMIC, None, None, DYNAMIC]
    ).module(),
}


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("way", WAYS)
def test_results_at_another_size(device, way):
    original = Scanner(holed_grid(device, 3, 2))
    module = WAYS[way](original, scan(device, 7, 5))
    eager, inputs = copy.deepcopy(original), scan(device)
    for _ in range(4):
        assert_identical(module(*inputs), eager(*inputs))


def test_the_runner_scans(device, runner):
    scanner, inputs = Scanner(holed_grid(device, 3, 2)), scan("cpu")
    results = runner(torch.jit.script(scanner), *inputs, "--device", device)
    assert_identical(map(torch.from_numpy, results), scanner(*inputs))


def test_a_saved_grid_allocates_and_fuses_colour(device):
    eager = SparseDenseGrid(3, 1, 5, 2, device, grow=True)
    saved = saved_and_loaded(torch.jit.script(eager))
    frame, color = scan(device)[:3], torch.rand(30, 40, 3)
    for grid in (eager, saved):
        grid.depth_init_(*frame, 2.0, 1.0, 6.0)
        grid.integrate_(*frame, 2.0, color)
    assert eager.embeddings[..., 4].any()
    assert_exact(saved.embeddings, eager.embeddings)


# The next two operators skip their checks in a graph. So they are tagged as unsafe for a compiler's
# graphs, and the shared test of graphs leaves them out.


@pytest.mark.cuda
def test_a_graph_captures_the_placing_of_samples():
    state, picks = holed_grid("cuda", 3, 5)._map(), torch.arange(20, device="cuda")
    fractions = torch.rand(20, 3, device="cuda")
    arguments = picks, fractions, *state, CELL, []
    graph, samples = capture(ops._grid_place_samples, *arguments)
    fractions[:3] *= 0.9
    graph.replay()
    assert_exact(samples, ops._grid_place_samples(*arguments))


@pytest.mark.cuda
def test_a_graph_captures_fusion_and_ignores_a_pose_that_is_not_finite():
    grid = holed_grid("cuda", 3, 5)
    field, state = grid.embeddings.detach(), grid._map()
    depth, intrinsics, pose, _ = (tensor.cuda() for tensor in scan("cuda"))

    def fuse():
        fused = field.clone()
        ops.grid_integrate_(fused, depth, intrinsics, pose, *state, 0.6, None, 1.0, CELL)
        return fused

    graph, fused = capture(fuse)
    pose[:3] *= 0.9
    graph.replay()
    assert_exact(fused, fuse())
    pose[2, 3] = math.inf
    graph.replay()
    assert_exact(fused, field)


@pytest.mark.cuda
@pytest.mark.large
def test_more_than_two_to_the_31_cells():
    require_free_memory(56)
    count = 2**22 + 200
    small, large = (SparseDenseGrid(3, size, 2, 8, "cuda") for size in (200, count))
    large.engine.insert_keys(-9 - torch.arange(count - 200).int()[:, None].repeat(1, 3))
    depth, results = torch.full((30, 40), 20.0), []
    for grid in (small, large):
        indices = grid.depth_init_(depth, *camera(), 2.0)[2]
        grid.integrate_(depth, *camera(), 2.0)
        grid.gaussian_filter_(3, 1.0)
        sums = grid.convolution(grid.embeddings, torch.ones(3, 3, 3, 2))[indices]
        results.append((*grid.extract_surface(*grid.embeddings.unbind(2), 0.0, 0.9), sums))
    assert len(results[0][1]) > 100
    assert_identical(*results)
